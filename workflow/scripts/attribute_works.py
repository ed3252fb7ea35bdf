import polars as pl

from primafacie.audits.artworks.attribution.gender import warn_about_unused_overrides
from primafacie.audits.artworks.works import build_work_table
from primafacie.pipeline.job import run_job
from primafacie.tables.writer import add_caveats

with run_job(snakemake) as study:
    works = build_work_table(study, pl.read_parquet(snakemake.input.collection))
    warn_about_unused_overrides(study.met, works, study.encoding)
    add_caveats(works, study.get_caveats("met")).write_parquet(snakemake.output.works)
