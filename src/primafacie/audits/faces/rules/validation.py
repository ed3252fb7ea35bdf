"""Input functions, resources and fingerprints of the rules that validate the face images."""

from pathlib import Path
from typing import Any

from primafacie.audits.faces.rules.images import ImageJobs
from primafacie.audits.faces.sources.synthetic import EDITS
from primafacie.pipeline.fingerprint import compute_fingerprint
from primafacie.pipeline.resources import get_model_resources, scale_with_attempt


class ValidationJobs:
    """Maps the measurement jobs of an image plan to workflow paths."""

    def __init__(self, images: ImageJobs) -> None:
        self.images, self.context, self.source, self.plan = images, images.context, images.source, images.plan
        self.study = self.context.study
        # Built eagerly, so that invalid validators or review rows are reported for every target.
        self.assessment = self.source.assessment

    def list_shard_inputs(self, wildcards: Any) -> list[Path]:
        """Return the inputs of one measurement shard: the earlier stages, its images and the weights."""
        stage = self.source.stages[wildcards.stage]
        markers = self.context.join_markers(
            f"before_measuring_{stage.name}",
            lambda: self.images.get_markers(
                self.plan.list_validation_jobs(before=stage) + self.plan.list_generation_jobs(stage)
            ),
        )
        return markers + self.context.get_weight_inputs(*self.study.faces.validators)

    def _get_shard_seconds(self, wildcards: Any) -> float:
        return self.plan.measurement_plans[wildcards.stage].get_max_seconds(wildcards.rows)

    def get_shard_resources(self) -> dict[str, Any]:
        """Return the resources of a measurement shard: the validators' maximum GPUs and total memory."""
        models = {name: self.study.models[name] for name in self.study.faces.validators}
        max_gpu_model = max(models, key=lambda name: models[name].gpus)
        memory = scale_with_attempt(1000 * sum(model.memory_gb for model in models.values()))
        return get_model_resources(self.study, lambda _: max_gpu_model, self._get_shard_seconds) | {
            "mem_mb": memory
        }

    def _list_inputs(self, job_ids: list[str]) -> list[Path]:
        return self.images.get_markers(job_ids) + self.context.get_revision_pins(*self.study.faces.validators)

    def list_verdict_inputs(self, wildcards: Any) -> list[Path]:
        """Return the inputs of `faces/validation.parquet`."""
        return self._list_inputs(self.plan.list_validation_jobs())

    def compute_verdict_fingerprint(self, wildcards: Any) -> str:
        """Return the fingerprint of `faces/validation.parquet`."""
        return compute_fingerprint(self.source.get_validation_settings())

    def list_pilot_inputs(self, wildcards: Any) -> list[Path]:
        """Return the inputs of `faces/pilot`: the stages before the remaining edits."""
        return self._list_inputs(self.plan.list_validation_jobs(before=self.source.stages[EDITS]))

    def compute_pilot_fingerprint(self, wildcards: Any) -> str:
        """Return the fingerprint of `faces/pilot`, which covers the settings and the planned images."""
        return compute_fingerprint(
            self.source.get_validation_settings(), self.source.planned["recipe"].to_list()
        )
