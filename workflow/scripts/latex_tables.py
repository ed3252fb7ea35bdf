from pathlib import Path

from primafacie.pipeline.job import run_job
from primafacie.reporting.latex import render_latex_table
from primafacie.tables.writer import read_output_table

with run_job(snakemake):
    for spec, source, target in zip(snakemake.params.specs, snakemake.input, snakemake.output, strict=True):
        Path(target).write_text(render_latex_table(spec, read_output_table(source)), encoding="utf-8")
