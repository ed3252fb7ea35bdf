from primafacie.audits.faces.sources.runner import synthesize_shard
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.pipeline.job import run_job
from primafacie.scheduling.sharding import parse_shard_rows

with run_job(snakemake) as study:
    source, rows = SyntheticSource(study), parse_shard_rows(snakemake.wildcards.rows)
    synthesize_shard(source, source.stages[snakemake.wildcards.stage], rows)
