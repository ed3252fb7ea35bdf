import polars as pl

from primafacie.audits.artworks.scoring import build_score_table, join_work_labels
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    scores = build_score_table(study, snakemake.wildcards.model, pl.read_parquet(snakemake.input.collection))
    join_work_labels(pl.read_parquet(snakemake.input.works), scores).write_parquet(snakemake.output[0])
