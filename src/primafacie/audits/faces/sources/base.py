"""The interface of a face image source. `plan.py` schedules the jobs that complete one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from primafacie.audits.faces.design import KEY
from primafacie.audits.faces.validation.attempts import IS_MEASURED, Assessment
from primafacie.config.study import StudyConfig
from primafacie.models import weights
from primafacie.store.store import CacheTable


@dataclass(frozen=True)
class Stage:
    """Images that are generated and then measured together.

    Attributes:
        images: Their `face, attribute`. A retry stage lists every edit, whether or not it is retried.
        attempt: 0 for first attempts, or the index of the retry.
    """

    name: str
    images: pl.DataFrame
    attempt: int = 0


class ImageSource(ABC):
    """A study's face images. An instance caches what it reads from the store; create one to see new entries.

    Attributes:
        retry_count: The maximum number of retries of an edit that fails validation.
        has_pilot: Whether each attribute's first faces are validated before its other edits are generated.
        job_id: The job that produces all missing images, for a source that is not sharded.
    """

    study: StudyConfig
    retry_count = 0
    has_pilot = False
    job_id: str

    @property
    @abstractmethod
    def planned(self) -> pl.DataFrame:
        """`face, attribute, reference, judged, recipe` and demographics. The same before and after a run."""

    @abstractmethod
    def get_stored_images(self) -> pl.DataFrame:
        """Return `planned` with `pixels, width, height, path`, which are null for a pending image.

        Edits that are skipped because their attribute failed its pilot are omitted.
        """

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """The stages by name, in execution order."""
        return {"images": Stage("images", self.planned[KEY])}

    def get_attempts(self, index: int) -> pl.DataFrame:
        """Return attempt `index` of each image, with the `from_pixels, from_path` of its original."""
        images = self.get_stored_images()
        originals = images.select("face", reference="attribute", from_pixels="pixels", from_path="path")
        images = images.select(*KEY, "reference", "pixels", "width", "height", "path", attempt=index)
        return images.join(originals, on=["face", "reference"], how="left", maintain_order="left")

    @cached_property
    def assessment(self) -> Assessment:
        """The validation of these images."""
        return Assessment(self.study, self.planned, self.get_attempts, self.retry_count, self.has_pilot)

    def select_attempts(self, stage: Stage, images: pl.DataFrame) -> pl.DataFrame:
        """Return the attempts at `images` that `stage` requires, or may require if they are `is_pending`."""
        return self.assessment.get_round(stage.attempt).join(
            images, on=KEY, how="semi", maintain_order="left"
        )

    def embeds_captions(self, stage: Stage) -> bool:
        """Return whether the first measurement shard of `stage` also embeds the captions."""
        return stage.name == next(iter(self.stages))

    def get_provisional_images(self) -> pl.DataFrame:
        """Return `get_stored_images`, with the best attempt so far for an image that a retry may replace."""
        return self.get_stored_images()

    def predict_pending_images(self) -> pl.DataFrame | None:
        """Return the probable `pixels` of images that are measured but pending. Used only to size jobs."""
        if not (self.retry_count and self.get_stored_images()["pixels"].has_nulls()):
            return None
        rounds = self.assessment.list_rounds()
        measured = pl.concat(attempts.filter(IS_MEASURED).select(*KEY, "pixels") for attempts in rounds)
        unmeasured = pl.concat(
            attempts.filter(~pl.col("is_pending"), ~IS_MEASURED)[KEY] for attempts in rounds
        )
        return measured.unique(KEY, keep="last").join(unmeasured.unique(), on=KEY, how="anti")

    def list_generator_names(self) -> list[str]:
        """Return the catalogue names of the models that generate the images."""
        return []

    def get_validation_settings(self) -> Any:
        """Return every setting that affects a verdict, for a fingerprint."""
        study = self.study
        validators = [
            weights.get_requested_settings(study.store, study.models[name]) for name in study.faces.validators
        ]
        attributes = [row.model_dump(exclude={"prompt", "judged"}) for row in study.faces.attributes]
        return study.faces.validation, attributes, validators, self.retry_count

    def list_generation_keys(self) -> list[str] | None:
        """Return the cache keys of the images that the study may use, or None while some are unknown."""
        return self.planned["recipe"].to_list()

    def list_cache_tables(self) -> list[CacheTable]:
        """Return the cache tables that hold these images and their measurements."""
        return self.assessment.measurements.list_cache_tables() if self.study.faces.is_validated else []
