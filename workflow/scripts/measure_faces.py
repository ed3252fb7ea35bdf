from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.audits.faces.sources.runner import measure_shard
from primafacie.pipeline.job import run_job
from primafacie.scheduling.sharding import parse_shard_rows

with run_job(snakemake) as study:
    source, rows = create_image_source(study), parse_shard_rows(snakemake.wildcards.rows)
    measure_shard(source, source.stages[snakemake.wildcards.stage], rows.start, rows.stop)
