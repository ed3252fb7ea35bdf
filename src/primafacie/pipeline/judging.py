"""Splits any table of trials into judging jobs, and supplies the rules that run them."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from primafacie.config.study import StudyConfig
from primafacie.judging.cache import describe_decoding, describe_search, list_cache_tables
from primafacie.judging.plan import JUDGE_TASK, JudgingPlan
from primafacie.judging.trials import Trials
from primafacie.models import weights
from primafacie.models.judges.base import JudgeContext
from primafacie.models.judges.dual_encoder import open_embeddings
from primafacie.models.registry import get_backend
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.store_references import StoreReference, hash_keys
from primafacie.scheduling.cost_model import CostModel
from primafacie.scheduling.sharding import REVALIDATION_PROBABILITY, ShardPlan, Workload
from primafacie.scheduling.throughput import JobCost


class JudgingSchedule:
    """The jobs that compute what one judge's `plan` is missing. A job is a shard and a range of images."""

    def __init__(self, study: StudyConfig, context: JudgeContext, trials: Trials) -> None:
        self.study, self.plan = study, JudgingPlan(context, trials)

    @cached_property
    def _planned_rows(self) -> np.ndarray:
        return self.plan.trials.find_planned_rows()

    def _expand_to_planned_rows(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, which has one item for each image, with a zero for each other planned image."""
        expanded = np.zeros(self.plan.trials.planned_row_count, dtype=values.dtype)
        expanded[self._planned_rows] = values
        return expanded

    @cached_property
    def _cost(self) -> JobCost:
        cost_model = CostModel.from_study(self.study, JUDGE_TASK, self.plan.context.name)
        return cost_model.estimate(self.plan.missing_work.work_per_pass)

    @property
    def workload(self) -> Workload:
        """The required and the missing work, and the expected time of the latter."""
        work = self.plan.missing_work
        load_count = sum(shard_plan.count_expected_loads() for shard_plan in self.shard_plans)
        return Workload(
            JUDGE_TASK,
            self.plan.context.name,
            self.plan.trials.images.height,
            int(np.any(list(work.missing_rows.values()), axis=0).sum()),
            self._cost.get_total_seconds(work.pass_count, load_count),
            work.entry_count,
            work.missing_entry_count,
            self._cost.is_measured,
        )

    @cached_property
    def shard_plans(self) -> list[ShardPlan]:
        """For each shard, how its images are split among jobs."""
        plan, shards = self.plan, self.study.shards
        # A hosted judge's job has no time limit, and only a single job can keep to the server's rate limit.
        is_single_job = shards.finest or not get_backend(plan.context.model).runs_locally
        probabilities = (
            np.where(plan.missing_work.missing_rows[index], 1, REVALIDATION_PROBABILITY * ~plan.is_available)
            for index in range(plan.shard_count)
        )
        return [
            ShardPlan.from_costs(
                shards,
                self.study.cluster.time_factor,
                self._expand_to_planned_rows(values),
                [self._cost],
                is_single_job=is_single_job,
            )
            for values in probabilities
        ]

    def get_job_ids(self, scenario: str | None) -> list[str]:
        """Return the job IDs (`{shard}/{start}-{stop}`) that `scenario` depends on; for None, the checks."""
        awaited_rows = self.plan.missing_work.awaited_rows[scenario]
        return [
            f"{index}/{rows}"
            for index in sorted(awaited_rows)
            for rows in self.shard_plans[index].list_shards(self._expand_to_planned_rows(awaited_rows[index]))
        ]


class JudgingJobs:
    """Input, parameter and resource functions for rules with the wildcards `model`, `shard` and `rows`.

    Args:
        judges: Each judge's context, by name.
        build_trials: Returns a judge's trials. It is called at most once for each, when they are needed.
        marker_name: The directory of the jobs' completion markers. Each experiment needs its own.
    """

    def __init__(
        self,
        context: WorkflowContext,
        judges: Mapping[str, JudgeContext],
        build_trials: Callable[[str], Trials],
        marker_name: str,
    ) -> None:
        self.context, self.judges, self.marker_name = context, judges, marker_name
        self.get_schedule = cache(
            lambda name: JudgingSchedule(context.study, judges[name], build_trials(name))
        )
        self.describe_judge = cache(self._describe_judge)
        context.workload_listers.append(lambda: [self.get_schedule(name).workload for name in judges])

    def _describe_judge(self, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the settings that decide the judge's outputs, for the fingerprints of collecting rules."""
        judge = self.judges[name]
        requested = weights.get_requested_settings(judge.store, judge.model)
        return requested, describe_decoding(judge) | describe_search(judge)

    def build_judge_pattern(self, *, runs_locally: bool) -> str:
        """Return a wildcard constraint for the local or the hosted judges. With none it matches nothing."""
        backends = {name: get_backend(judge.model) for name, judge in self.judges.items()}
        names = (name for name, backend in backends.items() if backend.runs_locally == runs_locally)
        return "|".join(map(re.escape, names)) or "(?!)"

    def get_environment(self, wildcards: Any) -> str:
        """Return the job's conda environment file, relative to `workflow/rules/`."""
        return f"../envs/{get_backend(self.judges[wildcards.model].model).conda_environment}.yaml"

    def get_max_seconds(self, wildcards: Any) -> float:
        """Return the job's worst-case runtime, excluding the standard allowance for loading."""
        shard_plan = self.get_schedule(wildcards.model).shard_plans[int(wildcards.shard)]
        return shard_plan.get_max_seconds(wildcards.rows)

    def list_markers(self, judge: str, scenario: str | None) -> list[Path]:
        """Return the completion markers of the jobs that `scenario` depends on; for None, the checks."""
        job_ids = self.get_schedule(judge).get_job_ids(scenario)
        return [self.context.get_marker_path(self.marker_name, judge, job_id) for job_id in job_ids]


def list_trial_references(context: JudgeContext, trials: Trials) -> Iterator[StoreReference]:
    """Yield the store entries that one judge's `trials` use, which `prune` must keep."""
    pixels = trials.images["pixels"]
    # An image that does not exist yet may turn out to be any that has been judged.
    image_keys = {} if pixels.has_nulls() else {"pixels": hash_keys(pixels)}
    questions = hash_keys(group.question.key for group in trials.groups)
    for table in list_cache_tables(context):
        yield StoreReference.from_cache_table(
            table, is_exact=bool(image_keys), question=questions, **image_keys
        )
    if get_backend(context.model).uses_captions:
        embeddings = open_embeddings(context)
        yield from map(StoreReference.from_cache_table, (embeddings.images, embeddings.texts))
