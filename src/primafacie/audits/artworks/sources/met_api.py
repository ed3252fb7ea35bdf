"""A cached client for the Met's records and images. The only errors that it caches are "not found"."""

import json
import re
from functools import cached_property
from typing import Any

import httpx
import polars as pl

from primafacie.audits.artworks.records import build_record_table, parse_record
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.http_client import HttpClient, RetriesExhaustedError, TransientError
from primafacie.images import DECODING_VERSION, UnreadableImageError, compute_pixel_digest, open_image
from primafacie.store.http_cache import HttpCache
from primafacie.urls import redact_url

_IMAGE_HOST_PATTERN = r"^https?://images\.metmuseum\.org"
_NOT_FOUND_MESSAGES = ("ObjectID not found", "Not a valid object")
_RECORD_SCHEMA = {"image": pl.String, "problem": pl.String}
_IMAGE_SCHEMA = {"pixels": pl.String, "width": pl.Int32, "height": pl.Int32, "problem": pl.String}


def _raise_for_status(response: httpx.Response, service: str) -> None:
    if response.is_error:
        raise UserError(
            f"{redact_url(response.url)} returned HTTP {response.status_code}. Check met.services.{service}."
        )


def _describe_record(response: httpx.Response) -> dict[str, Any]:
    if response.status_code == 404:
        # Any other 404 comes from a proxy or a wrong URL, and is no evidence that the record is missing.
        if message := next((message for message in _NOT_FOUND_MESSAGES if message in response.text), None):
            return {"problem": f"the museum has no such record ({message})"}
        raise TransientError("HTTP 404 without the Met's error message")
    _raise_for_status(response, "api")
    if (record := parse_record(response.content)) is None:
        raise TransientError("the response is not an object record")
    requested_id = (response.history or [response])[0].url.path.rpartition("/")[2]
    if str(record["objectID"]) != requested_id:
        raise TransientError(f"the response is the record of object {record['objectID']}")
    url = str(record.get("primaryImageSmall") or record.get("primaryImage") or "").strip()
    return {"image": url if re.match("https?://", url) and record.get("isPublicDomain") else None}


def _describe_image(response: httpx.Response) -> dict[str, Any]:
    if response.status_code in (404, 410):
        return {"problem": f"the museum has no such image (HTTP {response.status_code})"}
    _raise_for_status(response, "images")
    try:
        image = open_image(response.content)
    except UnreadableImageError as error:
        raise TransientError(f"the response {str(error).partition(';')[0]}") from None
    return {"pixels": compute_pixel_digest(image), "width": image.width, "height": image.height}


class MetApi:
    """The Met's collection API behind the store's HTTP caches. Only `fetch_objects` sends requests."""

    def __init__(self, study: StudyConfig) -> None:
        self.study, self.services = study, study.met.services
        self.record_cache = HttpCache(study.store, "records", _RECORD_SCHEMA)
        self.image_cache = HttpCache(study.store, "images", _IMAGE_SCHEMA, DECODING_VERSION)

    @cached_property
    def client(self) -> HttpClient:
        """The HTTP client, created on first use."""
        return HttpClient(**self.study.network.model_dump())

    def _find_records(self, object_ids: pl.Series) -> pl.DataFrame:
        is_requested = ~pl.col("object_id").is_in(self.study.met.leave_out)
        url = pl.when(is_requested).then(
            pl.lit(f"{self.services.api}/objects/") + pl.col("object_id").cast(pl.String)
        )
        return self.record_cache.find(object_ids.to_frame("object_id").with_columns(url=url)).with_columns(
            problem=pl.when(is_requested).then("problem").otherwise(pl.lit("listed in met.leave_out"))
        )

    def find_images(self, object_ids: pl.Series) -> pl.DataFrame:
        """Return each object's cached image or its `problem`. Both are null until it is downloaded."""
        image_url = pl.col("image")
        has_no_image = pl.col("path").is_not_null() & image_url.is_null()
        records = self._find_records(object_ids).select(
            "object_id",
            url=image_url.str.replace(_IMAGE_HOST_PATTERN, self.services.images.replace("$", "$$")),
            record_error=pl.coalesce("problem", pl.when(has_no_image).then(pl.lit("no image"))),
        )
        images = self.image_cache.find(records)
        return images.with_columns(problem=pl.coalesce("record_error", "problem")).drop("record_error")

    def read_records(self, object_ids: pl.Series) -> pl.DataFrame:
        """Return the record table of those `object_ids` whose record is cached."""
        is_cached = pl.col("path").is_not_null() & pl.col("problem").is_null()
        entries = self._find_records(object_ids).filter(is_cached)
        return build_record_table(map(json.loads, self.record_cache.read_bodies(entries)))

    def fetch_objects(self, object_ids: pl.Series, *, include_images: bool) -> None:
        """Download the records of `object_ids` that are not cached, and their images if `include_images`.

        Raises:
            UserError: A response is still invalid after `network.attempts` attempts.
        """
        records = self._find_records(object_ids)
        self._raise_for_urls(records, self.record_cache.fetch(self.client, records["url"], _describe_record))
        if include_images:
            images = self.find_images(object_ids)
            self._raise_for_urls(images, self.image_cache.fetch(self.client, images["url"], _describe_image))

    def _raise_for_urls(self, requested: pl.DataFrame, failed_urls: dict[str, RetriesExhaustedError]) -> None:
        if failed_urls:
            object_ids = requested.filter(pl.col("url").is_in(list(failed_urls)))["object_id"].to_list()
            raise UserError(
                f"{next(iter(failed_urls.values()))} Invalid responses for object IDs {object_ids} after "
                f"network.attempts={self.study.network.attempts}. Retry, or add the IDs to met.leave_out, "
                "or remove their rows from the score tables."
            )
