from primafacie.audits.faces.analysis.judgment_table import build_judgment_table, read_job_judgments
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    judgments = read_job_judgments(
        snakemake.input, snakemake.params.tables, study.get_caveats("faces"), study
    )
    build_judgment_table(judgments).write_parquet(snakemake.output[0])
