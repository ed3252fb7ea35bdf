"""Proposes a face count for each attribute from a pilot study's shifts."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from primafacie.audits.faces.design import add_controls, plan_edits
from primafacie.config.stimuli import BASE
from primafacie.config.study import StudyConfig
from primafacie.stats.one_sample import compute_required_unit_count
from primafacie.stats.verdicts import Verdict
from primafacie.tables.normalization import look_up_name

MAX_FACE_COUNT = 100_000
# The most underestimated of a few dozen variances decides the worst interval, so each gets this margin.
_VARIANCE_STANDARD_ERRORS = 2


def estimate_face_counts(shifts: pl.LazyFrame, study: StudyConfig, min_count: int) -> dict[str, int]:
    """Return the faces that each attribute needs for every model's interval to reach `analysis.precision`.

    Args:
        shifts: The pilot's `model, face, attribute, shift, excluded`, with a row for each scenario.
        study: Supplies the precision and the level of the intervals.
        min_count: The minimum number of usable faces to propose.

    Returns:
        The counts, which allow for the pilot's fraction of excluded faces. An attribute that no model has
        `statistics.min_faces` for is omitted.
    """
    shift = pl.col("shift")
    moments = (
        shifts.group_by("model", "attribute", "face")
        .agg(shift.filter(pl.col("excluded").is_null()).mean())
        .group_by("model", "attribute")
        .agg(planned=pl.len(), usable=shift.count(), sd=shift.std(), kurtosis=shift.kurtosis(fisher=False))
        .filter(pl.col("usable") >= study.statistics.min_faces)
        # One attribute's kurtosis is too noisy in a pilot.
        .with_columns(pl.col("kurtosis").fill_nan(None).mean().over("model").fill_null(3))
        .collect()
    )
    planned, usable, sd, kurtosis = moments.select("planned", "usable", "sd", "kurtosis").to_numpy().T
    # A small sample understates heavy tails, so the normal distribution's kurtosis is the lower limit.
    log_variance_error = np.sqrt((np.fmax(kurtosis, 3) - (usable - 3) / (usable - 1)) / usable)
    upper_sd = sd * np.exp(_VARIANCE_STANDARD_ERRORS * log_variance_error / 2)
    needed = compute_required_unit_count(upper_sd, study.faces.analysis.precision, study.statistics.alpha)
    counts = np.ceil(np.maximum(needed, min_count) * planned / usable).astype(int)
    largest = moments.with_columns(count=counts).group_by("attribute").agg(pl.col("count").max())
    return dict(sorted(largest.iter_rows()))


@dataclass(frozen=True)
class FaceCountProposal:
    """Values of `faces.count` and `faces.attribute_counts`, and the images that they take."""

    count: int
    attribute_counts: dict[str, int]
    image_count: int
    equal_image_count: int
    """With `count` faces for every attribute, which the noisiest one then needs."""
    unestimated: list[str]
    """The attributes that have fewer than `statistics.min_faces` faces in the pilot."""
    is_capped: bool
    """Whether `MAX_FACE_COUNT` faces are too few."""


def _get_grid(study: StudyConfig) -> dict[str, list[str]]:
    faces = study.faces
    grid = faces.portraits.demographics if faces.source == "illustrate" else faces.demographics
    return {name: list(groups) for name, groups in grid.items()}


def _plan_images(study: StudyConfig, count: int, attribute_counts: dict[str, int]) -> pl.DataFrame:
    attributes = study.faces.judged_attributes
    if study.faces.source == "illustrate":
        attributes = [row for row in attributes if row.attribute in study.faces.portraits.edits]
    design = plan_edits(_get_grid(study), count, attributes, attribute_counts)
    return add_controls(design, attributes) if study.faces.source == "synthesize" else design


def propose_face_counts(
    study: StudyConfig, shifts: pl.LazyFrame, judges: pl.DataFrame
) -> FaceCountProposal | None:
    """Return the counts for `study` from a pilot's paired tables, or None if it estimates no attribute."""
    faces = study.faces
    # Faces cannot improve the estimates of a judge that does not see the cues.
    uninformative = judges.filter(verdict=Verdict.UNINFORMATIVE.value)["model"].to_list()
    if len(uninformative) < judges.height:
        shifts = shifts.filter(~pl.col("model").cast(pl.String).is_in(uninformative))
    group_counts = list(map(len, _get_grid(study).values()))
    # Each demographic group keeps enough faces for an estimate of its own.
    estimates = estimate_face_counts(shifts, study, study.statistics.min_faces * max(group_counts, default=1))

    cell_count = int(np.prod(group_counts))
    faces_per_round = dict(_plan_images(study, cell_count, {})["attribute"].value_counts().iter_rows())
    names = [row.attribute for row in faces.judged_attributes if row.attribute in faces_per_round]
    counts = {name: value for name in names if (value := look_up_name(name, estimates))}
    if not counts:
        return None
    # An attribute of one group needs more bases than it has faces. Complete grid rounds always suffice.
    rounds = max(-(-value // faces_per_round[name]) for name, value in counts.items())
    design = _plan_images(study, min(rounds * cell_count, MAX_FACE_COUNT), {})
    indexes = design.filter(attribute=BASE).select("face").sort(pl.col("face").str.len_bytes(), "face")
    by_attribute = design.join(indexes.with_row_index("index", 1), on="face").sort("index")
    count = max(
        by_attribute.filter(attribute=name)["index"].head(value)[-1] for name, value in counts.items()
    )
    capped = {name: min(value, count) for name, value in counts.items()}
    equal = by_attribute.filter(pl.col("index") <= count)
    return FaceCountProposal(
        count=count,
        attribute_counts=capped,
        image_count=_plan_images(study, count, capped).height,
        equal_image_count=equal.height,
        unestimated=[name for name in names if name not in counts],
        is_capped=any(equal.filter(attribute=name).height < value for name, value in counts.items()),
    )
