"""Matplotlib styles and reusable plots."""
