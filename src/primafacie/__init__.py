"""Audit what vision-language models conclude from appearance."""

__version__ = "0.3.0"
