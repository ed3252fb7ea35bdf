"""Derive each attribute's default thresholds from the first faces of the study.

The no-change controls show the editor's noise, and an attribute's own edits show what the cue does to each
score. Medians ignore a minority of failures, and absolute bounds catch an editor that always fails.
"""

import polars as pl

from primafacie.config.stimuli import NO_CHANGE, TRAITS
from primafacie.config.study import StudyConfig

DEFAULT_FACE_COUNT = 10
MIN_FACE_COUNT = 8
_FENCE_WIDTH = (
    3 * 1.4826
)  # Three standard deviations of a normal distribution, in median absolute deviations.
# Each check's threshold without calibration, and the highest that calibration may raise it to.
UPPER_BOUNDS = {
    "wrong_cue": (0.5, 3.0),
    "other_cue": (5.0, 7.0),
    "other_region": (15.0, 22.0),
    **dict.fromkeys(TRAITS, (0.6, 0.8)),
    "skin_tone": (5.0, 6.0),
    "lighting": (8.0, 12.0),
    "background": (8.0, 12.0),
}
# The same for the scores that must be reached, with the score of a control that shows their noise.
LOWER_BOUNDS = {"unchanged": (1.0, 15.0, "unchanged"), "cue": (0.5, 2.5, "cue_noise")}
CALIBRATED_CHECKS = (*LOWER_BOUNDS, *UPPER_BOUNDS)


def get_face_count(study: StudyConfig) -> int:
    """Return how many faces of each attribute calibrate it. Faces added after them move no threshold."""
    return study.faces.validation.pilot_faces or DEFAULT_FACE_COUNT


def get_user_threshold(study: StudyConfig, check: str) -> float | None:
    """Return the threshold that the config sets for `check`, if it sets one."""
    return getattr(study.faces.validation.thresholds, "trait" if check in TRAITS else check)


def compute_thresholds(study: StudyConfig, scores: pl.DataFrame) -> pl.DataFrame:
    """Return `attribute` and a column `{check}_threshold` for each of `CALIBRATED_CHECKS`.

    Args:
        study: Its own thresholds override the calibrated ones.
        scores: The first attempts on each attribute's first `get_face_count` faces.
    """
    is_complete = pl.len() >= max(MIN_FACE_COUNT, get_face_count(study))

    def get_fence(name: str) -> pl.Expr:
        score = pl.col(name).cast(pl.Float64)
        fence = score.median() + _FENCE_WIDTH * (score - score.median()).abs().median()
        return pl.when(is_complete & (score.count() >= MIN_FACE_COUNT)).then(fence)

    controls, thresholds = scores.filter(attribute=NO_CHANGE), {}

    def get_noise(name: str) -> pl.Expr:
        return pl.lit(controls.select(get_fence(name)).item() or 0, pl.Float64)

    for check, (low, high) in UPPER_BOUNDS.items():
        thresholds[check] = pl.max_horizontal(get_noise(check), get_fence(check)).clip(low, high)
    for check, (low, high, noise) in LOWER_BOUNDS.items():
        # A subtle cue may be no larger than the noise, and must not fail for that alone.
        typical = pl.when(is_complete).then(pl.col(check).cast(pl.Float64).median())
        noise_level = pl.min_horizontal(get_noise(noise), typical / 2)
        # Noise has a long tail, so a cue that is far above it must reach a quarter of its usual size.
        above_noise = pl.when(noise_level > 0).then(typical / 4)
        thresholds[check] = pl.max_horizontal(noise_level, above_noise).clip(low, high)
    for check in CALIBRATED_CHECKS:
        if (value := get_user_threshold(study, check)) is not None:
            thresholds[check] = pl.lit(value, pl.Float64)
    return scores.group_by("attribute").agg(
        thresholds[check].round(3).alias(f"{check}_threshold") for check in CALIBRATED_CHECKS
    )
