"""Schedules and runs the face audit's trials."""

from collections.abc import Iterator

import polars as pl

from primafacie.audits.faces.trials import build_trials, create_judge_context
from primafacie.config.study import StudyConfig
from primafacie.judging.plan import JUDGE_TASK
from primafacie.judging.runner import judge_trials
from primafacie.pipeline.judging import JudgingSchedule, list_trial_references
from primafacie.pipeline.store_references import StoreReference
from primafacie.scheduling.cost_model import CostModel


def create_schedule(
    study: StudyConfig,
    judge: str,
    images: pl.DataFrame,
    likely: pl.DataFrame | None = None,
    planned: pl.DataFrame | None = None,
) -> JudgingSchedule:
    """Return the jobs that `judge` still has to run. The arguments are those of `build_trials`."""
    trials = build_trials(study, judge, images, likely, planned)
    return JudgingSchedule(study, create_judge_context(study, judge), trials)


def judge_faces(
    study: StudyConfig,
    judge: str,
    shard_index: int,
    images: pl.DataFrame,
    rows: slice | None = None,
    planned: pl.DataFrame | None = None,
) -> None:
    """Compute and cache what one shard is missing, for the planned `rows` or else for all images."""
    trials = build_trials(study, judge, images, planned=planned)
    judge_trials(
        create_judge_context(study, judge),
        trials if rows is None else trials.restrict_to_rows(rows),
        shard_index,
        CostModel.from_study(study, JUDGE_TASK, judge),
    )


def list_judge_references(study: StudyConfig, images: pl.DataFrame) -> Iterator[StoreReference]:
    """Yield the store entries that the study's judges use for `images`."""
    for judge in study.faces.judges:
        yield from list_trial_references(
            create_judge_context(study, judge), build_trials(study, judge, images)
        )
