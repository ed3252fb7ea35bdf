from pathlib import Path

from primafacie.pipeline.job import run_job
from primafacie.pipeline.provenance import collect_provenance
from primafacie.reporting.html import render_report, render_snakemake_caption

with run_job(snakemake) as study:
    page = render_report(
        study,
        snakemake.params.chapters,
        snakemake.input.tables,
        snakemake.input.figures,
        collect_provenance(study),
    )
    Path(snakemake.output.page).write_text(page, encoding="utf-8")
    for text, path in zip(snakemake.params.captions, snakemake.output.captions, strict=True):
        Path(path).write_text(render_snakemake_caption(text), encoding="utf-8")
