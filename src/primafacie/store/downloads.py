"""The cache of downloaded images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import httpx
import polars as pl

from primafacie.errors import UserError
from primafacie.http_client import HttpClient, TransientError
from primafacie.images import DECODING_VERSION, UnreadableImageError
from primafacie.store.images import ImageCache
from primafacie.store.metrics import ProgressRecorder
from primafacie.store.store import Store
from primafacie.urls import get_url_key, list_url_keys, redact_url


@dataclass(frozen=True)
class DownloadCache:
    """Downloaded images, stored under a digest of their URL."""

    store: Store
    locate_url: Callable[[str], str]
    """Returns the file and row that list a URL, for error messages."""

    @property
    def images(self) -> ImageCache:
        """The underlying cache. Version 1 is implicit in its namespace."""
        version = {"version": DECODING_VERSION} if DECODING_VERSION > 1 else {}
        return ImageCache(self.store, {"maker": "download"} | version)

    def find_images(self, urls: pl.Series) -> pl.DataFrame:
        """Return `url`, `key`, `pixels`, `width`, `height` and `path` for those `urls` that are stored."""
        entries = self.images.find(list_url_keys(urls).rename({"key": "recipe"})).rename({"recipe": "key"})
        return entries.drop_nulls("pixels").unique("url", keep="first", maintain_order=True)


def _save_response(images: ImageCache, url: str, response: httpx.Response) -> pl.DataFrame:
    if response.is_error:
        raise UserError(
            f"{redact_url(url)} gives HTTP {response.status_code}. Correct the URL or remove its row."
        )
    try:
        return images.save(get_url_key(url), response.content)
    except UnreadableImageError as error:
        raise TransientError(f"the reply {error}") from None


def download_images(client: HttpClient, cache: DownloadCache, urls: Sequence[str]) -> None:
    """Download `urls` into `cache`, committing each image as it arrives."""
    progress = ProgressRecorder(cache.store, "download", "images", len(urls))
    with cache.images.table.open_writer(batch_size=1) as writer:
        for url in urls:
            try:
                entry = client.request("GET", url, partial(_save_response, cache.images, url))
            except UserError as error:
                raise UserError(f"{cache.locate_url(url)}: {error}") from None
            writer.add(entry)
            progress.record_computed()
