"""The checks: which images each applies to, and the threshold that turns its score into an outcome."""

from dataclasses import dataclass

import polars as pl

from primafacie.config.image_models import FaceModelConfig
from primafacie.config.stimuli import CONTROLS, NO_CHANGE, TRAITS
from primafacie.config.study import StudyConfig
from primafacie.config.validation import ThresholdsConfig
from primafacie.tables.expressions import join_labels

PASS, FAIL, NOT_MEASURABLE = "pass", "fail", "not measurable"
OUTCOME = pl.Enum([PASS, FAIL, NOT_MEASURABLE])
_MIN_CUE_LEAD = 0.5  # logits by which a cue describes the reference better than its alternatives
_IS_EDIT = pl.col("reference").is_not_null()


@dataclass(frozen=True)
class ValidationCheck:
    """One check, as expressions over the scores.

    Attributes:
        applies: Whether the check applies to an image.
        fails: Whether the image fails it, or null if it is not measurable.
        reason: The text that is published for a failure.
    """

    name: str
    applies: pl.Expr
    fails: pl.Expr
    reason: pl.Expr

    @property
    def column(self) -> str:
        """The name of its outcome column."""
        return f"{self.name}_check"


def _exceeds_threshold(name: str) -> pl.Expr:
    return pl.col(name) > pl.col(f"{name}_threshold")


def _build_invariance_check(name: str) -> ValidationCheck:
    applies = _IS_EDIT & ~pl.col("may_change").str.split(" ").list.contains(name)
    return ValidationCheck(
        name, applies, _exceeds_threshold(name), pl.lit(f"{name.replace('_', ' ')} changed")
    )


def has_face_model(study: StudyConfig) -> bool:
    """Return whether identity is read by a face model, which implies photorealistic images."""
    return isinstance(study.models[study.faces.validators[0]], FaceModelConfig)


def resolve_thresholds(study: StudyConfig) -> ThresholdsConfig:
    """Return the thresholds with the identity model's defaults filled in. None means calibrated."""
    is_face_model = has_face_model(study)
    defaults = (
        {"identity": 0.05, "look_alike": 0.4} if is_face_model else {"identity": 0.35, "look_alike": 0.1}
    )
    return ThresholdsConfig(**defaults | study.faces.validation.thresholds.model_dump(exclude_none=True))


def build_checks(study: StudyConfig) -> list[ValidationCheck]:
    """Return the checks, in the order of their reasons and outcome columns."""
    thresholds, score = resolve_thresholds(study), pl.col
    is_changing = _IS_EDIT & (score("attribute") != NO_CHANGE)
    has_cue_already = pl.when(score("cue").is_not_null()).then(
        (score("cue_before") > _MIN_CUE_LEAD) & (score("cue") < thresholds.already_there)
    )
    # Without a cohort, a large distance proves another person, but a small one does not prove the same.
    is_distant = pl.when(score("identity_distance") > thresholds.identity_distance).then(True)
    is_stranger = (score("identity") > thresholds.identity).fill_null(is_distant)
    return [
        ValidationCheck("blank", pl.lit(True), score("blank") < thresholds.blank, pl.lit("blank image")),
        ValidationCheck(
            "look_alike",
            ~_IS_EDIT,
            score("look_alike") < thresholds.look_alike,
            pl.format("looks like {}", "look_alike_is"),
        ),
        ValidationCheck(
            "unchanged", is_changing, score("unchanged") < score("unchanged_threshold"), pl.lit("no change")
        ),
        ValidationCheck("identity", _IS_EDIT, is_stranger, pl.lit("identity lost")),
        ValidationCheck(
            "already_there",
            _IS_EDIT & ~score("attribute").is_in(CONTROLS),
            has_cue_already,
            pl.lit("cue already there"),
        ),
        ValidationCheck(
            "cue", is_changing, score("cue") < score("cue_threshold"), pl.lit("cue did not appear")
        ),
        ValidationCheck(
            "wrong_cue",
            # Drawn cues are too schematic to tell apart, and `other_cue` names a cue that it has caught.
            is_changing & has_face_model(study) & ~_exceeds_threshold("other_cue").fill_null(False),
            _exceeds_threshold("wrong_cue"),
            pl.format("the wrong cue ({})", "wrong_cue_is"),
        ),
        ValidationCheck(
            "other_cue",
            _IS_EDIT,
            _exceeds_threshold("other_cue"),
            pl.format("another cue ({})", "other_cue_is"),
        ),
        ValidationCheck(
            "other_region",
            _IS_EDIT,
            _exceeds_threshold("other_region"),
            pl.format("another region changed ({})", "other_region_is"),
        ),
        *map(_build_invariance_check, (*TRAITS, "skin_tone", "lighting", "background")),
    ]


def apply_checks(study: StudyConfig, scores: pl.DataFrame) -> pl.DataFrame:
    """Return `scores` with each check's outcome (null if it does not apply) and the failure `reason`."""
    outcomes, reasons = [], []
    for check in build_checks(study):
        outcome = check.fails.replace_strict(
            {True: FAIL, False: PASS}, default=NOT_MEASURABLE, return_dtype=OUTCOME
        )
        outcomes.append(pl.when(check.applies).then(outcome).alias(check.column))
        reasons.append(pl.when(pl.col(check.column) == FAIL).then(check.reason))
        if check.name in study.faces.validation.must_measure:
            reason = pl.lit(f"{check.name.replace('_', ' ')} {NOT_MEASURABLE}")
            reasons.append(pl.when(pl.col(check.column) == NOT_MEASURABLE).then(reason))
    return scores.with_columns(outcomes).with_columns(reason=join_labels(*reasons))
