"""The pydantic models of the config, which define its defaults, its schema and its reference page."""
