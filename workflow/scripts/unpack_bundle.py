import shutil

from primafacie.pipeline.job import run_job

with run_job(snakemake):
    for source, target in zip(snakemake.input, snakemake.output, strict=True):
        shutil.copyfile(source, target)
