"""Input functions and fingerprints of the target `face_dataset`, which includes the unjudged edits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, override
from urllib.parse import unquote

from primafacie.audits.faces.rules.images import ImageJobs
from primafacie.audits.faces.sources.dataset import build_unjudged_study
from primafacie.config.study import StudyConfig
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.fingerprint import compute_fingerprint


def _list_final_markers(images: ImageJobs) -> list[Path]:
    plan = images.plan
    return images.get_markers(
        plan.list_validation_jobs() if plan.study.faces.is_validated else plan.list_jobs()
    )


class _UnjudgedContext(WorkflowContext):
    """Puts the unjudged study's markers under `unjudged/`, and excludes its workloads from `plan`."""

    def __init__(self, study: StudyConfig, judged: ImageJobs) -> None:
        super().__init__(study)
        self.marker_directory, self._judged = self.marker_directory / "unjudged", judged

    @override
    def join_markers(self, name: str, list_markers: Callable[[], list[Path]]) -> list[Path]:
        """Also wait for the judged images, so that no base or control is generated twice."""
        return self._judged.context.join_markers(
            f"unjudged_{name}", lambda: _list_final_markers(self._judged) + list_markers()
        )

    @override
    def get_weight_inputs(self, *model_names: str) -> list[Path]:
        return self._judged.context.get_weight_inputs(*model_names)

    @override
    def get_revision_pins(self, *model_names: str) -> list[Path]:
        return self._judged.context.get_revision_pins(*model_names)


class FaceDataset:
    """The jobs of a study's `judged` images, and of its `unjudged` ones if it has any."""

    def __init__(self, judged: ImageJobs) -> None:
        study = build_unjudged_study(judged.context.study)
        self.judged, self.unjudged = judged, ImageJobs(_UnjudgedContext(study, judged)) if study else None
        self._parts = [judged, self.unjudged] if self.unjudged else [judged]

    def list_table_inputs(self, wildcards: Any) -> list[Path]:
        """Return the inputs of `faces/dataset.parquet`."""
        context = self.judged.context
        markers = [path for images in self._parts for path in _list_final_markers(images)]
        validators = context.study.faces.validators if context.study.faces.is_validated else ()
        return markers + context.get_revision_pins(*self.judged.source.list_generator_names(), *validators)

    def compute_table_fingerprint(self, wildcards: Any) -> str:
        """Return the fingerprint of `faces/dataset.parquet`."""
        source = self.judged.source
        validation = source.get_validation_settings() if source.study.faces.is_validated else None
        return compute_fingerprint(
            [images.compute_table_fingerprint(wildcards) for images in self._parts], validation
        )

    def find_image_jobs(self, wildcards: Any) -> ImageJobs:
        """Return the part that has the image that `wildcards` names; `judged` if both have it or neither."""
        if self.unjudged:
            key = {name: unquote(wildcards[name]) for name in ("face", "attribute")}
            if self.judged.source.planned.filter(**key).is_empty() and (
                key["attribute"] in self.unjudged.source.planned["attribute"]
            ):
                return self.unjudged
        return self.judged
