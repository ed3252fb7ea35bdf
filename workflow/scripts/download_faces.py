import polars as pl

from primafacie.audits.faces.sources.manifest import ManifestSource
from primafacie.http_client import HttpClient
from primafacie.pipeline.job import run_job
from primafacie.store.downloads import download_images

with run_job(snakemake) as study:
    manifest = ManifestSource(study)
    urls = (
        manifest.get_stored_images().filter(pl.col("pixels").is_null())["recipe"].unique(maintain_order=True)
    )
    download_images(HttpClient(**study.network.model_dump()), manifest.downloads, urls.to_list())
