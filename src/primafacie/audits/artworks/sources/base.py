"""The interface that every source of artworks implements."""

from abc import ABC, abstractmethod
from typing import Any

import polars as pl

from primafacie.audits.artworks.counts import COUNTS_SCHEMA
from primafacie.errors import UserError
from primafacie.store.store import CacheTable
from primafacie.tables.schema import Column

OBJECT_ID = Column("object_id", "integer", bounds=(1, 1e9), aliases=("id",))
"""The column of a user's table that identifies a work."""
IS_PENDING = pl.col("pixels").is_null() & pl.col("problem").is_null()
"""Whether a work of `Collection.get_images` has neither an image nor an error yet."""


class Collection(ABC):
    """The records and images of a study's works. Only `fetch_missing` uses the network."""

    @property
    @abstractmethod
    def fingerprint_data(self) -> Any:
        """All that decides the works. It must be the same before and after a run."""

    @property
    @abstractmethod
    def planned_work_count(self) -> int:
        """The number of works to plan shards for. It must be the same before and after a run."""

    @abstractmethod
    def get_images(self) -> pl.DataFrame | None:
        """Return `object_id, pixels, width, height, path, problem`, or None until the sample is drawn."""

    @abstractmethod
    def read_records(self, object_ids: pl.Series) -> pl.DataFrame:
        """Return the record table of those `object_ids` that have a record."""

    def fetch_missing(self) -> None:  # noqa: B027
        """Download or generate the pending works, and write them to the store."""

    def get_cache_tables(self) -> list[CacheTable]:
        """Return the store tables that this source reads."""
        return []

    def get_population_counts(self) -> pl.DataFrame:
        """Return `count_works` of the sampling frame. It is empty if the works were not sampled."""
        return pl.DataFrame(schema=COUNTS_SCHEMA)

    def build_table(self) -> pl.DataFrame:
        """Return every work with its record, its image and `aspect_ratio`.

        Raises:
            UserError: A work is pending.
        """
        images = self.get_images()
        if images is None or images.filter(IS_PENDING).height:
            raise UserError("Some works are missing from the store. Run again to fetch them.")
        works = images.join(self.read_records(images["object_id"]), on="object_id", how="left")
        return works.with_columns(aspect_ratio=pl.col("width") / pl.col("height")).sort("object_id")
