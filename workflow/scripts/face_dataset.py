from primafacie.audits.faces.sources.dataset import build_dataset_table
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    build_dataset_table(study).write_parquet(snakemake.output[0])
