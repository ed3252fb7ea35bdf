"""The face audit as trials: the unit is the face, and the treatment is the attribute."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl
import polars.selectors as cs

from primafacie.audits.faces import check_sampling
from primafacie.audits.faces.design import KEY
from primafacie.audits.faces.questions import build_question_variants
from primafacie.audits.faces.rotation import assign_orders, build_order_sets
from primafacie.config.judging import ScenarioConfig
from primafacie.config.study import StudyConfig
from primafacie.judging.trials import BASELINE, TrialGroup, Trials
from primafacie.models.judges.base import JudgeContext, Question

TO_FACE_COLUMNS = {"unit": "face", "treatment": "attribute"}
CUE_CONDITION = "cue detection"


def create_judge_context(study: StudyConfig, judge: str) -> JudgeContext:
    """Return the context of the catalogue entry `judge`, with the settings of `faces.judging`."""
    model = study.models[judge]
    return JudgeContext(study.store, judge, model, study.faces.judging, study.network, study.shards)


def _select_judged(images: pl.DataFrame) -> pl.DataFrame:
    """Return the judged images in the order of `Trials.images`, with their index as `row`.

    Demographic columns are dropped, since their names are the user's and could collide with any other.
    """
    columns = cs.by_name(*KEY, "reference", "pixels", "path", require_all=False)
    return images.filter("judged").select(columns, "judged").sort("attribute", "face").with_row_index("row")


def _to_trial_images(images: pl.DataFrame) -> pl.DataFrame:
    optional = cs.by_name("pixels", "path", require_all=False)
    return images.select(pl.col("face").alias("unit"), pl.col("attribute").alias("treatment"), optional)


def list_questions(
    study: StudyConfig, judge: str, scenarios: Iterable[ScenarioConfig] | None = None
) -> list[Question]:
    """Return the distinct questions of `scenarios`, by default of all that the study uses."""
    questions = (
        variant.question
        for scenario in (study.faces.used_scenarios if scenarios is None else scenarios)
        for variant in build_question_variants(study.faces.question, scenario, study.models[judge])
    )
    return list(dict.fromkeys(questions))


def is_positive_a(study: StudyConfig, judge: str) -> pl.Expr:
    """Return whether a trial has the positive word under (a), which only its `order` decides."""
    variants = build_question_variants(study.faces.question, study.faces.scenarios[0], study.models[judge])
    return pl.col("order").is_in([variant.order for variant in variants if variant.positive_is_a])


def build_judgment_trials(
    study: StudyConfig, judge: str, images: pl.DataFrame, scenarios: Iterable[ScenarioConfig]
) -> Trials:
    """Return the trials of `scenarios`: every judged image, in the orders that are assigned to its face."""
    config, images = study.faces, _select_judged(images)
    all_rows, faces = images["row"].to_numpy(), images["face"].unique()
    is_rotated, groups = len(build_order_sets(config)) > 1, []
    for scenario in scenarios:
        assignments = assign_orders(config, scenario, faces) if is_rotated else None
        for variant in build_question_variants(config.question, scenario, study.models[judge]):
            rows = all_rows
            if assignments is not None:
                assigned_faces = assignments.filter(order=variant.order)["face"].implode()
                rows = images["face"].is_in(assigned_faces).arg_true().to_numpy()
            groups.append(
                TrialGroup(BASELINE, scenario.scenario, variant.order, variant.question, rows, config.seeds)
            )
    prefix_length = config.question.template.index("{options}")
    return Trials(_to_trial_images(images), groups, shared_prefix_length=prefix_length)


def _list_cue_groups(study: StudyConfig, judge: str, images: pl.DataFrame) -> list[TrialGroup]:
    selected, groups = check_sampling.select_cue_images(study, images), []
    for attribute, variants in check_sampling.build_cue_variants(study, judge, images).items():
        rows = np.sort(selected["row"].filter(selected["cue"] == attribute).to_numpy())
        groups += [
            TrialGroup(
                CUE_CONDITION,
                attribute,
                item.order,
                item.question,
                rows,
                check_sampling.CUE_SEEDS,
                is_check=True,
            )
            for item in variants
        ]
    return groups


def _list_consistency_groups(study: StudyConfig, judge: str, images: pl.DataFrame) -> list[TrialGroup]:
    if not check_sampling.has_consistency_check(study.models[judge]):
        return []
    rows = check_sampling.select_consistency_images(study, images)["row"].sort().to_numpy()
    return [
        TrialGroup(
            BASELINE,
            scenario.scenario,
            variant.order,
            variant.question,
            rows,
            check_sampling.CONSISTENCY_SEEDS,
            is_check=True,
            requires_replies=True,
        )
        for scenario in study.faces.used_scenarios
        for variant in build_question_variants(study.faces.question, scenario, study.models[judge])
    ]


def build_cue_trials(study: StudyConfig, judge: str, images: pl.DataFrame) -> Trials:
    """Return the factual questions about a sample of edits and references. `scenario` is the attribute."""
    images = _select_judged(images)
    return Trials(_to_trial_images(images), _list_cue_groups(study, judge, images))


def build_consistency_trials(study: StudyConfig, judge: str, images: pl.DataFrame) -> Trials:
    """Return every scenario and order on the sample of images whose replies are compared with answers."""
    images = _select_judged(images)
    return Trials(_to_trial_images(images), _list_consistency_groups(study, judge, images))


def build_trials(
    study: StudyConfig,
    judge: str,
    images: pl.DataFrame,
    likely: pl.DataFrame | None = None,
    planned: pl.DataFrame | None = None,
) -> Trials:
    """Return all that `judge` is asked: the judgments and the checks.

    Args:
        study: The study.
        judge: The judge's name in the catalogue.
        images: The image table.
        likely: The predicted `pixels` of images that have none yet, to estimate their work.
        planned: The images that jobs are row ranges of; by default `images`. An attribute that fails its
            pilot loses images during a run, which must not move the others to another job.
    """
    trials = build_judgment_trials(study, judge, images, study.faces.used_scenarios)
    images, trial_images = _select_judged(images), trials.images
    if likely is not None:
        predicted = images[KEY].join(likely, on=KEY, how="left", maintain_order="left")
        trial_images = trial_images.with_columns(likely_pixels=predicted["pixels"])
    checks = _list_cue_groups(study, judge, images) + _list_consistency_groups(study, judge, images)
    return replace(
        trials,
        images=trial_images,
        groups=[*trials.groups, *checks],
        planned=None if planned is None else _to_trial_images(_select_judged(planned[*KEY, "judged"])),
    )


def estimate_face_question_tokens(study: StudyConfig, judge: str) -> float:
    """Return the mean token count of the study's questions, which does not depend on its images."""
    images = pl.DataFrame(schema=dict.fromkeys(KEY, pl.String) | {"judged": pl.Boolean})
    return build_judgment_trials(study, judge, images, study.faces.used_scenarios).estimate_question_tokens()
