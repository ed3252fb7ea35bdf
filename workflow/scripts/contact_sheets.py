from pathlib import Path

import polars as pl

from primafacie.audits.faces.validation.contact_sheets import write_contact_sheets
from primafacie.pipeline.job import run_job

with run_job(snakemake):
    attempts = pl.read_parquet(snakemake.input[0], glob=False)
    write_contact_sheets(attempts, Path(snakemake.output[0]), snakemake.params.caveats)
