"""Works downloaded from the Met's API: those in `met.ids`, or a sample of the Met's bulk file."""

from dataclasses import replace
from functools import cached_property
from typing import Any, override

import httpx
import polars as pl

from primafacie.audits.artworks.attribution.gender import attribute_works, get_attribution_settings
from primafacie.audits.artworks.counts import COUNTS_SCHEMA, NOT_DRAWN, count_works
from primafacie.audits.artworks.records import read_frame
from primafacie.audits.artworks.sampling import build_ineligibility_reason, draw_sample
from primafacie.audits.artworks.sources.base import OBJECT_ID, Collection
from primafacie.audits.artworks.sources.met_api import MetApi
from primafacie.audits.artworks.works import add_medium_and_century
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.http_client import TransientError
from primafacie.store.file_hashes import compute_content_digest
from primafacie.store.http_cache import HttpCache
from primafacie.store.keys import StoreDirectory
from primafacie.store.store import CacheTable
from primafacie.tables.reader import read_table
from primafacie.tables.schema import TableSchema
from primafacie.urls import redact_url

VERSION = 1  # Increment it when a code change alters the sample or the population counts.
PUBLIC_DOMAIN_WORK_COUNT = 250_000
"""The approximate size of `met.sample.method: all`. It fixes the shard count before the frame is read."""
_ID_TABLE = TableSchema((OBJECT_ID,), unique=("object_id",), extra="ignore")
_SAMPLE_SCHEMA = {"object_id": pl.Int64, "stratum": pl.String, "weight": pl.Float64}


def _check_frame_response(response: httpx.Response) -> dict[str, Any]:
    if response.is_error:
        raise UserError(
            f"{redact_url(response.url)} returned HTTP {response.status_code}. Download MetObjects.csv from "
            "github.com/metmuseum/openaccess, and set met.frame to its path."
        )
    if b"Object ID" not in response.content[:2000].partition(b"\n")[0]:
        raise TransientError("the response is not the Met's bulk file")
    return {}


def sample_and_count_frame(study: StudyConfig, frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `draw_sample` of the eligible works of `frame`, and `count_works` of all its works."""
    ineligibility_reason = build_ineligibility_reason(frame, study.met.sample)
    works = add_medium_and_century(attribute_works(study, frame), study.met)
    works = works.with_columns(excluded=ineligibility_reason)
    sample = draw_sample(works.filter(pl.col("excluded").is_null()), study.met.sample)
    not_drawn = pl.when(~pl.col("object_id").is_in(sample["object_id"].implode())).then(pl.lit(NOT_DRAWN))
    return sample, count_works(works.with_columns(excluded=pl.coalesce("excluded", not_drawn)))


class ApiCollection(Collection):
    """The collection of `met.source: api`."""

    def __init__(self, study: StudyConfig) -> None:
        self.study, self.config, self.api = study, study.met, MetApi(study)
        self.frame_cache = HttpCache(study.store, "frame", {})

    @cached_property
    def _listed_ids(self) -> pl.DataFrame | None:
        if self.config.ids is None:
            return None
        return read_table(self.config.ids, _ID_TABLE, self.study.encoding).get_valid_rows().sort("object_id")

    @cached_property
    def _cache_namespace(self) -> dict[str, Any]:
        return {
            "frame": compute_content_digest(self.study.store, self.config.frame)
            or self.config.services.frame,
            "sample": self.config.sample.model_dump(mode="json"),
            "attribution": digest(get_attribution_settings(self.config, self.study.encoding)),
            "version": VERSION,
        } | ({"encoding": self.study.encoding} if self.config.frame and self.study.encoding else {})

    def _get_table(self, kind: StoreDirectory, keys: list[str], schema: dict) -> CacheTable:
        # The directory is named by the full URL's digest, but recipe.json must not hold the URL.
        namespace = self._cache_namespace
        table = self.study.store.get_table(kind, namespace, keys, schema)
        return replace(table, namespace=namespace | {"frame": redact_url(namespace["frame"])})

    @cached_property
    def _sample_table(self) -> CacheTable:
        return self._get_table(StoreDirectory.SAMPLES, ["object_id"], _SAMPLE_SCHEMA)

    @cached_property
    def _population_counts_table(self) -> CacheTable:
        keys = ["dimension", "level", "group"]
        return self._get_table(StoreDirectory.POPULATION_COUNTS, keys, COUNTS_SCHEMA)

    @property
    def fingerprint_data(self) -> Any:
        """The listed IDs or the sampling settings, the service URLs and `met.leave_out`."""
        selection = self._cache_namespace if self._listed_ids is None else self._listed_ids
        services = self.config.services
        return [selection, services.api, services.images, sorted(self.config.leave_out)]

    @property
    def planned_work_count(self) -> int:
        """The number of listed IDs, or the requested sample size."""
        if self._listed_ids is not None:
            return self._listed_ids.height
        return PUBLIC_DOMAIN_WORK_COUNT if self.config.sample.method == "all" else self.config.sample.size

    @override
    def get_cache_tables(self) -> list[CacheTable]:
        tables = [self.api.record_cache.table, self.api.image_cache.table]
        if self._listed_ids is None:
            tables += [self.frame_cache.table, self._sample_table, self._population_counts_table]
        return tables

    def _read_selected_works(self) -> pl.DataFrame | None:
        """Return the listed IDs or the cached sample, or None if the sample is not drawn yet."""
        if self._listed_ids is not None:
            return self._listed_ids
        is_cached = self._sample_table.list_batches() and self._population_counts_table.list_batches()
        return self._sample_table.read() if is_cached else None

    @override
    def get_images(self) -> pl.DataFrame | None:
        if (works := self._read_selected_works()) is None:
            return None
        images = self.api.find_images(works["object_id"]).drop("url")
        return works.join(images, on="object_id").sort("object_id")

    @override
    def read_records(self, object_ids: pl.Series) -> pl.DataFrame:
        return self.api.read_records(object_ids)

    @override
    def get_population_counts(self) -> pl.DataFrame:
        if self._listed_ids is None:
            return self._population_counts_table.read()
        return super().get_population_counts()

    def _load_frame(self) -> pl.DataFrame:
        if path := self.config.frame:
            return read_frame(path, str(path), self.study.encoding)
        url = self.config.services.frame
        body = self.frame_cache.fetch_body(self.api.client, url, _check_frame_response)
        return read_frame(body, redact_url(url))

    @override
    def fetch_missing(self) -> None:
        if (works := self._read_selected_works()) is None:
            works, population_counts = sample_and_count_frame(self.study, self._load_frame())
            self._population_counts_table.commit(population_counts)
            self._sample_table.commit(works)
        self.api.fetch_objects(works["object_id"], include_images=True)
