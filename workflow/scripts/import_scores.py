import polars as pl

from primafacie.audits.artworks.counts import COUNTS_SCHEMA
from primafacie.audits.artworks.mismatches import read_mismatches
from primafacie.audits.artworks.provenance import resolve_work_labels
from primafacie.audits.artworks.scoring import join_work_labels
from primafacie.audits.artworks.sources.score_tables import ImportedScores
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    imported, mismatches = ImportedScores(study), read_mismatches(snakemake.input.mismatches)
    works = resolve_work_labels(study, imported, mismatches, snakemake.input.mismatch_table)
    works.write_parquet(snakemake.output.works)
    pl.DataFrame(schema=COUNTS_SCHEMA).write_parquet(snakemake.output.frame)
    for model, path in zip(study.met.models, snakemake.output.scores, strict=True):
        join_work_labels(works, imported.get_scores(model)).write_parquet(path)
