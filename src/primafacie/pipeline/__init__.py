"""Snakemake integration: sharding, fingerprints, resources and the bundle."""
