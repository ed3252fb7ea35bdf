from primafacie.models import weights
from primafacie.pipeline.job import run_job

with run_job(snakemake, hub=True) as study:
    weights.fetch_model(study.store, study.models[snakemake.wildcards.model])
