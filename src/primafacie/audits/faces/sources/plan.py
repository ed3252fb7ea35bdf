"""Schedule the jobs that generate and measure an image source's missing entries, without Snakemake.

A job ID is the path of the job's completion marker, relative to the marker directory.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import override

import numpy as np
import polars as pl

from primafacie.audits.faces.design import KEY
from primafacie.audits.faces.sources.base import ImageSource, Stage
from primafacie.audits.faces.sources.retry_rates import estimate_retry_probabilities
from primafacie.audits.faces.sources.synthetic import BASES, EDITS, PILOT, SyntheticSource
from primafacie.audits.faces.validation.attempts import IS_MEASURED
from primafacie.scheduling.cost_model import CostModel
from primafacie.scheduling.sharding import REVALIDATION_PROBABILITY, ShardPlan, Workload
from primafacie.scheduling.throughput import JobCost
from primafacie.store.files import encode_path_component

_IS_GENERATED = pl.col("pixels").is_not_null()


class ImagePlan:
    """The jobs of a source whose images one job produces, and of their validation."""

    def __init__(self, source: ImageSource) -> None:
        self.source, self.study = source, source.study

    @cached_property
    def estimate_cost(self) -> Callable[[str, str], JobCost]:
        """A memoized function from a task and a model name to their cost, fitted to the metrics log."""
        return cache(lambda task, model_name: CostModel.from_study(self.study, task, model_name).estimate())

    @cached_property
    def _retry_probabilities(self) -> dict[int, pl.DataFrame]:
        rounds = self.source.assessment.list_rounds()
        return {index: estimate_retry_probabilities(rounds[: index + 1]) for index in range(1, len(rounds))}

    def _compute_work_probabilities(self, stage: Stage, missing: pl.DataFrame) -> np.ndarray:
        """Return the probability that each image of `stage` needs work, given the `missing` attempts."""
        probability = pl.lit(1.0)
        if stage.attempt:
            missing = missing.join(self._retry_probabilities[stage.attempt], on=KEY, how="left")
            estimate = pl.col("probability").fill_null(REVALIDATION_PROBABILITY)
            probability = pl.when(~pl.col("is_pending")).then(1.0).otherwise(estimate)
        probabilities = missing.select(*KEY, probability=probability)
        rows = stage.images.join(probabilities, on=KEY, how="left", maintain_order="left")
        return rows["probability"].fill_null(0).to_numpy()

    def _plan_shards(self, task: str, stage: Stage, missing: pl.DataFrame, *model_names: str) -> ShardPlan:
        costs = [self.estimate_cost(task, name) for name in model_names]
        probabilities = self._compute_work_probabilities(stage, missing)
        return ShardPlan.from_costs(self.study.shards, self.study.cluster.time_factor, probabilities, costs)

    def _estimate_workload(
        self,
        task: str,
        stage: Stage,
        model_name: str,
        attempts: pl.DataFrame,
        is_cached: pl.Expr,
        load_count: float,
    ) -> Workload:
        missing_count = round(self._compute_work_probabilities(stage, attempts.filter(~is_cached)).sum())
        cost = self.estimate_cost(task, model_name)
        seconds = cost.get_total_seconds(missing_count, min(missing_count, load_count))
        total_count = attempts.filter(is_cached).height + missing_count
        return Workload(
            f"{task} {stage.name}",
            model_name,
            total_count,
            missing_count,
            seconds,
            is_measured=cost.is_measured,
        )

    @cached_property
    def measurement_plans(self) -> dict[str, ShardPlan]:
        """The shards of each stage's missing measurements, by stage name."""
        return {
            name: self._plan_shards(
                "validate",
                stage,
                self.source.assessment.get_round(stage.attempt).filter(~IS_MEASURED),
                *self.study.faces.validators,
            )
            for name, stage in self.source.stages.items()
        }

    def list_generation_jobs(self, stage: Stage) -> list[str]:
        """Return the IDs of the jobs that produce the missing images of `stage`."""
        return [self.source.job_id] if self.source.get_stored_images()["pixels"].has_nulls() else []

    def list_measurement_jobs(self, stage: Stage) -> list[str]:
        """Return the IDs of the jobs that compute the missing measurements of `stage`."""
        shard_plan, measurements = self.measurement_plans[stage.name], self.source.assessment.measurements
        is_required = shard_plan.probabilities > 0
        is_required[:1] |= self.source.embeds_captions(stage) and bool(measurements.list_missing_captions())
        return [f"measure/{stage.name}/{shard}" for shard in shard_plan.list_shards(is_required)]

    def list_validation_jobs(self, before: Stage | None = None) -> list[str]:
        """Return the generation and measurement job IDs of all stages, or of those preceding `before`."""
        job_ids = []
        for stage in self.source.stages.values():
            if stage is before:
                break
            job_ids += self.list_generation_jobs(stage) + self.list_measurement_jobs(stage)
        return job_ids

    def list_jobs(self) -> list[str]:
        """Return the IDs of the jobs after which `get_stored_images` has no pending image."""
        if self.source.retry_count:
            return self.list_validation_jobs()
        return [
            job_id for stage in self.source.stages.values() for job_id in self.list_generation_jobs(stage)
        ]

    def list_image_jobs(self, face: str, attribute: str) -> list[str]:
        """Return the IDs of the jobs that produce one missing image."""
        return self.list_jobs()

    def list_workloads(self) -> list[Workload]:
        """Return the required and the missing model work of each stage. No model is loaded."""
        if not self.study.faces.is_validated:
            return []
        return [
            self._estimate_workload(
                "validate",
                stage,
                model_name,
                self.source.select_attempts(stage, stage.images),
                pl.col(column),
                self.measurement_plans[stage.name].count_expected_loads(),
            )
            for stage in self.source.stages.values()
            for model_name, column in zip(
                self.study.faces.validators, ("has_identity", "has_cues"), strict=True
            )
        ]


class SynthesisPlan(ImagePlan):
    """The jobs of a synthetic source, whose generation is sharded by stage."""

    source: SyntheticSource

    @cached_property
    def generation_plans(self) -> dict[str, ShardPlan]:
        """The shards of each stage's missing images, by stage name."""
        return {
            name: self._plan_shards(
                "synthesize",
                stage,
                self.source.get_stage_requests(stage).filter(~_IS_GENERATED),
                self.source.get_model_name(stage),
            )
            for name, stage in self.source.stages.items()
        }

    def _has_job_per_image(self, stage: Stage) -> bool:
        return self.study.shards.finest and not stage.attempt

    @override
    def list_generation_jobs(self, stage: Stage) -> list[str]:
        shard_plan = self.generation_plans[stage.name]
        if not self._has_job_per_image(stage):
            return [f"synthesize/{stage.name}/{shard}" for shard in shard_plan.list_shards()]
        if self.source.depends_on_verdicts(stage):  # The rule `synthesize_image` does not wait for the pilot.
            return [
                f"synthesize/{stage.name}/{row}-{row + 1}" for row in shard_plan.probabilities.nonzero()[0]
            ]
        missing = stage.images.filter(shard_plan.probabilities > 0)
        return [job_id for key in missing.iter_rows() for job_id in self.list_image_jobs(*key)]

    @override
    def list_jobs(self) -> list[str]:
        # The pilot's verdicts decide which edits are used, even if all of them are cached.
        pilot_jobs = (
            self.list_validation_jobs(self.source.stages[EDITS]) if PILOT in self.source.stages else []
        )
        return list(dict.fromkeys(pilot_jobs + super().list_jobs()))

    def list_prerequisite_jobs(self, stage: Stage) -> list[str]:
        """Return the IDs of the jobs that must finish before `stage` is generated."""
        if self.source.depends_on_verdicts(stage):
            return self.list_validation_jobs(before=stage)
        return [] if stage.name == BASES else self.list_generation_jobs(self.source.stages[BASES])

    @override
    def list_image_jobs(self, face: str, attribute: str) -> list[str]:
        return [f"synthesize_image/{encode_path_component(face)}/{encode_path_component(attribute)}"]

    def _count_model_loads(self, stage: Stage) -> float:
        if self._has_job_per_image(stage):
            return len(self.list_generation_jobs(stage))
        return self.generation_plans[stage.name].count_expected_loads()

    @override
    def list_workloads(self) -> list[Workload]:
        generation = [
            self._estimate_workload(
                "synthesize",
                stage,
                self.source.get_model_name(stage),
                self.source.get_stage_requests(stage),
                _IS_GENERATED,
                self._count_model_loads(stage),
            )
            for stage in self.source.stages.values()
        ]
        return generation + super().list_workloads()


def create_image_plan(source: ImageSource) -> ImagePlan:
    """Return the plan that schedules the jobs of `source`."""
    return SynthesisPlan(source) if isinstance(source, SyntheticSource) else ImagePlan(source)
