"""Computes and caches each answer option's probability for a table of trials."""
