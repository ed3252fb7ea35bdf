from pathlib import Path

from primafacie.pipeline.job import run_job

with run_job(snakemake):
    Path(snakemake.output[0]).write_bytes(b"".join(Path(path).read_bytes() for path in snakemake.input))
