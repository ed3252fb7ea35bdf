"""The content-addressed store of model outputs and downloads."""
