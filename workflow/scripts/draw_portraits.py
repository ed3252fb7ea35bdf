from primafacie.audits.faces.sources.illustrated import IllustratedSource
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    IllustratedSource(study).draw_missing_images()
