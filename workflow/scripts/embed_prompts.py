from primafacie.models.embeddings import Embeddings
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    Embeddings.from_study(study, snakemake.wildcards.model).embed_texts(study.met.prompts.texts)
