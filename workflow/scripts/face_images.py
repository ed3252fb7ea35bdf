from primafacie.audits.faces.sources.collect import build_image_table
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    build_image_table(study).write_parquet(snakemake.output[0])
