"""The only code that uses private APIs of Snakemake. Check it when upgrading Snakemake."""
