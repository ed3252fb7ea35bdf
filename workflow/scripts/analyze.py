from pathlib import Path

from primafacie.pipeline.analysis import write_analysis_tables
from primafacie.pipeline.job import run_job

with run_job(snakemake):
    inputs = {name: list(map(Path, snakemake.input[name])) for name in snakemake.params.inputs}
    output_paths = {name: Path(path) for name, path in snakemake.output.items()}
    write_analysis_tables(snakemake.params.compute, snakemake.params.settings, inputs, output_paths)
