"""The `primafacie` command."""
