import polars as pl

from primafacie.audits.artworks.plan import ScoringPlan
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    images = pl.read_parquet(snakemake.input.collection)
    plan = ScoringPlan(study, snakemake.wildcards.model, snakemake.params.planned_work_count, images)
    plan.run_shard(int(snakemake.wildcards.shard))
