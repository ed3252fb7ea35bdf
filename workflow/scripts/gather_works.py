from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    create_collection(study).fetch_missing()
