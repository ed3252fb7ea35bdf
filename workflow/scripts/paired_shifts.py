from primafacie.audits.faces.analysis.judgment_table import read_job_judgments
from primafacie.audits.faces.terminology import TERMINOLOGY
from primafacie.paired.shifts import compute_paired_shifts
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    judgments = read_job_judgments(
        snakemake.input, snakemake.params.tables, study.get_caveats("faces"), study
    )
    compute_paired_shifts(judgments, TERMINOLOGY).write(snakemake.output)
