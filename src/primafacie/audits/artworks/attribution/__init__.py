"""Determines each work's artist and that artist's gender."""
