from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.audits.faces.validation.verdicts import select_verdicts
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    attempts = create_image_source(study).assessment.build_attempt_table()
    select_verdicts(attempts).write_parquet(snakemake.output.verdicts)
    attempts.write_parquet(snakemake.output.attempts)
