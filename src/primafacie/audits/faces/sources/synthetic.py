"""The image source of faces that a diffusion model generates and edits."""

from functools import cache, cached_property
from typing import override

import polars as pl

from primafacie.audits.faces.design import KEY
from primafacie.audits.faces.sources.base import ImageSource, Stage
from primafacie.audits.faces.sources.requests import IS_BASE, RequestBuilder
from primafacie.config.stimuli import BASE, CONTROLS
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.store.store import CacheTable

BASES, PILOT, EDITS = "bases", "pilot", "edits"
_FILE_COLUMNS = ("pixels", "width", "height", "path")


class SyntheticSource(ImageSource):
    """The source `synthesize`. Its stages are the bases, the pilot, the other edits and each retry."""

    def __init__(self, study: StudyConfig) -> None:
        self.study, self.request_builder = study, RequestBuilder(study)
        self.retry_count = study.faces.synthesis.retries if study.faces.is_validated else 0
        self.has_pilot = study.faces.is_validated
        self._design = self.request_builder.design
        self._get_edit_requests = cache(self._build_edit_requests)

    @cached_property
    def _base_requests(self) -> pl.DataFrame:
        return self.request_builder.build_base_requests()

    def _build_edit_requests(self, attempt: int) -> pl.DataFrame:
        edits = self._design.filter(~IS_BASE)
        return self.request_builder.build_edit_requests(edits, self._base_requests, attempt)

    @cached_property
    @override
    def planned(self) -> pl.DataFrame:
        return self._design.with_columns(self.request_builder.compute_request_digests())

    def describe_design(self) -> str:
        """Return one sentence with the numbers of bases, edits and controls."""
        attributes = self._design["attribute"]
        base_count, control_count = int((attributes == BASE).sum()), int(attributes.is_in(CONTROLS).sum())
        edit_count = len(attributes) - base_count - control_count
        return f"Faces: {base_count:,} bases, {edit_count:,} edits and {control_count:,} controls."

    @cached_property
    @override
    def stages(self) -> dict[str, Stage]:
        bases, edits = (self._design.filter(rows)[KEY] for rows in (IS_BASE, ~IS_BASE))
        retries = [Stage(f"retry{index}", edits, index) for index in range(1, self.retry_count + 1)]
        first_attempts = [Stage(EDITS, edits)]
        if self.has_pilot and (pilot := self.assessment.pilot_images).height:
            remaining = edits.join(pilot, on=KEY, how="anti", maintain_order="left")
            first_attempts = [Stage(PILOT, pilot), Stage(EDITS, remaining)]
        return {stage.name: stage for stage in (Stage(BASES, bases), *first_attempts, *retries)}

    def depends_on_verdicts(self, stage: Stage) -> bool:
        """Return whether earlier stages' verdicts decide which images of `stage` are generated."""
        return stage.attempt > 0 or (stage.name == EDITS and PILOT in self.stages)

    def get_model_name(self, stage: Stage) -> str:
        """Return the catalogue name of the model that generates `stage`."""
        config = self.request_builder.config
        return config.generator if stage.name == BASES else config.editor

    def measures_cues(self, stage: Stage) -> bool:
        """Return whether the generation jobs of `stage` also run validation's cue model, on their GPU."""
        return self.study.faces.is_validated and self.study.models[self.get_model_name(stage)].gpus > 0

    @override
    def get_attempts(self, index: int) -> pl.DataFrame:
        edits = self._get_edit_requests(index)
        requests = edits if index else pl.concat([self._base_requests, edits])
        return requests.join(self._design.select(*KEY, "reference"), on=KEY, maintain_order="left")

    def get_stage_requests(self, stage: Stage) -> pl.DataFrame:
        """Return the generation requests of `stage`, with `is_pending` and each cached image's file."""
        requests = self._base_requests if stage.name == BASES else self._get_edit_requests(stage.attempt)
        requests = requests.join(stage.images, on=KEY, how="semi", maintain_order="left")
        if not self.depends_on_verdicts(stage):
            return requests.with_columns(is_pending=False)
        attempts = self.assessment.get_round(stage.attempt).select(*KEY, "is_pending")
        return requests.join(attempts, on=KEY, maintain_order="left")

    def select_requests(self, stage: Stage, images: pl.DataFrame) -> pl.DataFrame:
        """Return the generation requests of `stage` for `images`.

        Raises:
            UserError: A request is pending, because a measurement that decides it is missing.
        """
        requests = self.get_stage_requests(stage).join(images, on=KEY, how="semi", maintain_order="left")
        if pending_count := requests["is_pending"].sum():
            raise UserError(
                f"The store is missing the measurements that decide {pending_count} edits of stage "
                f"'{stage.name}'. Run the workflow again to compute them."
            )
        return requests

    def get_default_stage(self, attribute: str) -> Stage:
        """Return the stage whose model generates the first attempt at `attribute`."""
        return self.stages[BASES if attribute == BASE else EDITS]

    def get_first_request(self, face: str, attribute: str) -> pl.DataFrame:
        """Return the generation request of one image's first attempt, as one row."""
        requests = self._base_requests if attribute == BASE else self._get_edit_requests(0)
        return requests.filter(face=face, attribute=attribute)

    @cached_property
    def _best_attempts(self) -> pl.DataFrame:
        if self.retry_count:
            best = self.assessment.get_best_attempts()
        else:
            best = self.get_attempts(0).with_columns(is_pending=False)
            if PILOT in self.stages:
                best = best.update(self.assessment.undecided_images.with_columns(is_pending=True), on=KEY)
        best = best.select(
            *KEY, *_FILE_COLUMNS, _attempt="attempt", _is_pending=pl.col("is_pending") & ~IS_BASE
        )
        return self.planned.join(best, on=KEY, how="left", maintain_order="left")

    @override
    def get_stored_images(self) -> pl.DataFrame:
        images = self._best_attempts.with_columns(pl.when(~pl.col("_is_pending")).then(pl.col(_FILE_COLUMNS)))
        if PILOT in self.stages:
            images = images.join(self.assessment.skipped_images, on=KEY, how="anti", maintain_order="left")
        return images.drop("_attempt", "_is_pending")

    @override
    def get_provisional_images(self) -> pl.DataFrame:
        images = self._best_attempts.with_columns(recipe=pl.format("{}-{}", "recipe", "_attempt"))
        return images.drop("_attempt", "_is_pending")

    @override
    def list_generator_names(self) -> list[str]:
        return list(dict.fromkeys(map(self.get_model_name, self.stages.values())))

    @override
    def list_generation_keys(self) -> list[str] | None:
        keys = pl.concat(self.get_attempts(index)["recipe"] for index in range(self.retry_count + 1))
        return None if keys.has_nulls() else keys.to_list()

    @override
    def list_cache_tables(self) -> list[CacheTable]:
        image_caches = map(self.request_builder.get_image_cache, self.list_generator_names())
        return [image_cache.table for image_cache in image_caches] + super().list_cache_tables()
