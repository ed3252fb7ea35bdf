import polars as pl

from primafacie.audits.faces.judging import judge_faces
from primafacie.audits.faces.sources.requests import RequestBuilder
from primafacie.pipeline.job import run_job
from primafacie.scheduling.sharding import parse_shard_rows

with run_job(snakemake) as study:
    judge_faces(
        study,
        snakemake.wildcards.model,
        int(snakemake.wildcards.shard),
        pl.read_parquet(snakemake.input.images),
        rows=parse_shard_rows(snakemake.wildcards.rows),
        planned=RequestBuilder(study).design if study.faces.source == "synthesize" else None,
    )
