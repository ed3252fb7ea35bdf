from pathlib import Path

from primafacie.pipeline.bundle import pack_bundle
from primafacie.pipeline.job import run_job
from primafacie.pipeline.provenance import collect_provenance

with run_job(snakemake) as study:
    pack_bundle(
        study,
        snakemake.input.measurements,
        snakemake.input.tables,
        collect_provenance(study),
        Path(snakemake.output[0]),
    )
