from primafacie.audits.faces.judgment_tables import write_judgment_tables
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    write_judgment_tables(
        study, snakemake.wildcards.model, snakemake.params.scenario, snakemake.input.images, snakemake.output
    )
