"""Input functions and fingerprints of the rules that list and export the face images."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from primafacie.audits.faces.sources.plan import create_image_plan
from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.errors import UserError, suggest_name
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.fingerprint import compute_fingerprint


class ImageJobs:
    """Maps the jobs of a study's image source to workflow paths."""

    def __init__(self, context: WorkflowContext) -> None:
        self.context, self.source = context, create_image_source(context.study)
        self.plan = create_image_plan(self.source)
        context.workload_listers.append(self.plan.list_workloads)
        context.source_listers.append(lambda: self._user_files["path"].drop_nulls())

    @cached_property
    def stored_images(self) -> pl.DataFrame:
        """The memoized `ImageSource.get_stored_images`."""
        return self.source.get_stored_images()

    @cached_property
    def predicted_images(self) -> pl.DataFrame | None:
        """The memoized `ImageSource.predict_pending_images`."""
        return self.source.predict_pending_images()

    @cached_property
    def _provisional_images(self) -> pl.DataFrame:
        return self.source.get_provisional_images()

    @property
    def _user_files(self) -> pl.DataFrame:
        return self.stored_images.filter(pl.col("recipe") == pl.col("pixels")).select("path")

    @property
    def _depends_on_verdicts(self) -> bool:
        return self.source.retry_count > 0 or self.source.has_pilot

    def get_markers(self, job_ids: Iterable[str]) -> list[Path]:
        """Return the completion marker of each job."""
        return [self.context.get_marker_path(job_id) for job_id in job_ids]

    def list_image_markers(self, wildcards: Any) -> list[Path]:
        """Return the inputs of a rule that opens the images, which can be lost after they are listed."""
        return self.context.join_markers("images", lambda: self.get_markers(self.plan.list_jobs()))

    def list_table_inputs(self, wildcards: Any) -> list[Path]:
        """Return the inputs of `faces/images.parquet`."""
        validators = self.context.study.faces.validators if self._depends_on_verdicts else ()
        markers = self.get_markers(self.plan.list_jobs())
        return markers + self.context.get_revision_pins(*self.source.list_generator_names(), *validators)

    def compute_table_fingerprint(self, wildcards: Any) -> str:
        """Return the fingerprint of `faces/images.parquet`. It covers file paths, which no cache key does."""
        validation = self.source.get_validation_settings() if self._depends_on_verdicts else None
        return compute_fingerprint(
            self.source.planned, validation, self._user_files, self.context.study.store.root
        )

    def _find_image(self, wildcards: Any) -> dict[str, Any]:
        images = self._provisional_images
        for column in ("face", "attribute"):
            name = unquote(wildcards[column])
            if name not in images[column]:
                hint = suggest_name(name, images[column].unique())[:300]
                raise UserError(f"No such image: '{name}' is unknown. {hint}")
            images = images.filter(pl.col(column) == name)
        return images.row(0, named=True)

    def list_image_inputs(self, wildcards: Any) -> list[Path]:
        """Return the inputs of `faces/images/{face}/{attribute}.png`."""
        image = self._find_image(wildcards)
        job_ids = [] if image["pixels"] else self.plan.list_image_jobs(image["face"], image["attribute"])
        return self.get_markers(job_ids) + self.context.get_revision_pins(*self.source.list_generator_names())

    def compute_image_fingerprint(self, wildcards: Any) -> str:
        """Return the fingerprint of `faces/images/{face}/{attribute}.png`."""
        return compute_fingerprint(self._find_image(wildcards)["recipe"])
