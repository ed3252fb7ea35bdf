from urllib.parse import unquote

from primafacie.audits.faces.sources.runner import synthesize_images
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    source = SyntheticSource(study)
    request = source.get_first_request(
        unquote(snakemake.wildcards.face), unquote(snakemake.wildcards.attribute)
    )
    synthesize_images(source.request_builder, snakemake.params.model, request)
