import polars as pl

from primafacie.audits.faces.diagnostics.collect import (
    collect_consistency_replies,
    collect_cue_probabilities,
    count_judgments,
)
from primafacie.pipeline.job import run_job
from primafacie.tables.writer import add_caveats

with run_job(snakemake) as study:
    images = pl.read_parquet(snakemake.input.images)
    tables = (
        collect_cue_probabilities(study, images),
        collect_consistency_replies(study, images),
        count_judgments(snakemake.params.tables, images),
    )
    for table, path in zip(tables, snakemake.output, strict=True):
        add_caveats(table, study.get_caveats("faces")).write_parquet(path)
