from pathlib import Path
from urllib.parse import unquote

from primafacie.audits.faces.sources.collect import export_image
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    export_image(
        study,
        unquote(snakemake.wildcards.face),
        unquote(snakemake.wildcards.attribute),
        Path(snakemake.output[0]),
    )
