from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    collection = create_collection(study)
    collection.build_table().write_parquet(snakemake.output.collection)
    collection.get_population_counts().write_parquet(snakemake.output.frame)
