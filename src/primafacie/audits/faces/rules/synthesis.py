"""Input functions and resources of the rules that synthesize the face images."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from primafacie.audits.faces.rules.images import ImageJobs
from primafacie.audits.faces.sources.plan import SynthesisPlan
from primafacie.config.stimuli import BASE
from primafacie.scheduling.sharding import ShardPlan


class SynthesisJobs:
    """Maps the generation jobs of a `SynthesisPlan` to workflow paths."""

    def __init__(self, images: ImageJobs) -> None:
        assert isinstance(images.plan, SynthesisPlan)
        self.images, self.context, self.plan = images, images.context, images.plan
        self.source, self.study = self.plan.source, self.context.study

    def get_shard_model_name(self, wildcards: Any) -> str:
        """Return the name of the model that a shard loads."""
        return self.source.get_model_name(self.source.stages[wildcards.stage])

    def get_shard_seconds(self, wildcards: Any) -> float:
        """Return the worst-case runtime of a shard in seconds."""
        return self.plan.generation_plans[wildcards.stage].get_max_seconds(wildcards.rows)

    def list_shard_inputs(self, wildcards: Any) -> list[Path]:
        """Return the inputs of a shard: its stage's prerequisite jobs and the weights."""
        stage = self.source.stages[wildcards.stage]
        markers = self.context.join_markers(
            f"before_making_{stage.name}",
            lambda: self.images.get_markers(self.plan.list_prerequisite_jobs(stage)),
        )
        cue_models = [self.study.faces.validation.cue_model] if self.source.measures_cues(stage) else []
        return markers + self.context.get_weight_inputs(self.get_shard_model_name(wildcards), *cue_models)

    def get_image_model_name(self, wildcards: Any) -> str:
        """Return the name of the model that a single-image job loads."""
        return self.source.get_model_name(self.source.get_default_stage(wildcards.attribute))

    def get_image_seconds(self, wildcards: Any) -> float:
        """Return the worst-case runtime of a single-image job in seconds."""
        cost = self.plan.estimate_cost("synthesize", self.get_image_model_name(wildcards))
        shard_plan = ShardPlan.from_costs(
            self.study.shards, self.study.cluster.time_factor, np.ones(1), [cost]
        )
        return shard_plan.get_max_seconds("0-1")

    def list_image_inputs(self, wildcards: Any) -> list[Path]:
        """Return the inputs of a single-image job: its base if that is missing, and the weights."""
        face = unquote(wildcards.face)
        needs_base = (
            wildcards.attribute != BASE and self.source.get_first_request(face, BASE)["pixels"].has_nulls()
        )
        markers = self.images.get_markers(self.plan.list_image_jobs(face, BASE) if needs_base else [])
        return markers + self.context.get_weight_inputs(self.get_image_model_name(wildcards))
