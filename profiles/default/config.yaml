# Snakemake loads this profile automatically. Set no resources here: they would override the SLURM profile's.

# Finished work is in the store, so the outputs of an interrupted job can always be regenerated.
rerun-incomplete: true
# One failed model does not stop the others. The report needs them all, so it is never partial.
keep-going: true
scheduler: greedy
