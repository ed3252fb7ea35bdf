"""Pairs each treatment with its reference within a unit, and estimates the differences."""
