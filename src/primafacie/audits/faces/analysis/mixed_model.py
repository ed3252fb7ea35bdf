"""Tests whether shifts depend on the category of the attribute and of the scenario."""

from typing import Any

import numpy as np
import polars as pl

from primafacie.paired.axes import PanelAxis, flatten_scenarios, select_along
from primafacie.paired.estimates import aggregate_models
from primafacie.paired.panel import Panel
from primafacie.paired.verdicts import ROTATION_BIAS_REASON, add_q_values, add_verdicts, is_rotated
from primafacie.stats.mixed import RandomInterceptFit, fit_random_intercept
from primafacie.tables.expressions import join_labels, label_when

TERMS = ("attribute category", "scenario category")
_TERM_SCHEMA = (
    {"model": str, "term": str, "n_levels": int, "n_faces": int, "n_shifts": int}
    | dict.fromkeys(["f", "p", "partial_eta_squared", "face_sd", "residual_sd"], float)
    | {"_not_estimable_reason": str, "_note": str}
)
_LEVEL_SCHEMA = {"model": str, "term": str, "level": str} | dict.fromkeys(
    ["deviation", "ci_low", "ci_high"], float
)


def _build_sum_coding(level_count: int) -> np.ndarray:
    return np.vstack([np.eye(level_count - 1), -np.ones(level_count - 1)])


def _fit_categories(panel: Panel, shifts: np.ndarray) -> tuple[RandomInterceptFit | None, list[np.ndarray]]:
    """Return the fit to faces × (attribute × scenario), and the levels of each term that have data."""
    is_present = np.isfinite(shifts)
    is_used = is_present.any(axis=PanelAxis.UNIT)
    attributes, scenarios = (table["category"].to_numpy() for table in (panel.treatments, panel.scenarios))
    levels, design = [], [np.ones((is_used.sum(), 1))]
    for categories in (attributes.repeat(len(scenarios)), np.tile(scenarios, len(attributes))):
        names, codes = np.unique(categories[is_used], return_inverse=True)
        levels.append(names)
        design.append(_build_sum_coding(max(len(names), 1))[codes])
    counts, values = is_present[:, is_used].astype(float), np.nan_to_num(shifts[:, is_used])
    return fit_random_intercept(np.hstack(design), counts, values, (values**2).sum()), levels


def _select_common_faces(panel: Panel) -> tuple[np.ndarray, str | None]:
    """Return the shifts to fit, and a note if the attributes have different faces.

    On all faces, the attributes with the most faces would dominate their category's level.
    """
    subsampling = panel.subsampling.restrict_to_pools()
    shifts, is_common = subsampling.mask_stopped(panel.shifts), subsampling.is_common_unit
    if is_common.all():
        return shifts, None
    if is_common.sum() < panel.config.min_unit_count:
        return shifts, "the attributes share too few faces, so each is weighted by its face count"
    label = panel.treatments["label"][int(subsampling.is_omitted.sum(axis=PanelAxis.UNIT).argmax())]
    return shifts[is_common], (
        f"on the {is_common.sum()} of {len(is_common)} faces that are in every attribute's subset "
        f"({label} omits the most)"
    )


def fit_mixed_model(panel: Panel) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Fit shift ~ attribute category + scenario category + (1 | face).

    Returns:
        The test of each term, and each level's deviation from the mean of its term's levels.
    """
    config, (shifts, subset_note) = panel.config, _select_common_faces(panel)
    aggregates, terms, deviations = aggregate_models(panel, flatten_scenarios(shifts)), [], []
    for index, model in enumerate(panel.reported_models):
        values = select_along(aggregates.values, PanelAxis.MODEL, index)
        is_present = np.isfinite(values)
        counts = {"n_faces": int(is_present.any(axis=1).sum()), "n_shifts": int(is_present.sum())}
        fit, levels = _fit_categories(panel, values) if is_present.any() else (None, [np.empty(0)] * 2)
        start = 1
        for term, names in zip(TERMS, levels, strict=True):
            row: dict[str, Any] = {"model": model, "term": term, "n_levels": len(names)} | counts
            terms.append(row)
            span = slice(start, start := start + len(names) - 1)
            if not len(names):
                row["_not_estimable_reason"] = f"no attribute has {config.min_unit_count} faces"
            elif len(names) < 2:
                row["_not_estimable_reason"] = f"there is only one {term}"
            elif fit is None:
                row["_not_estimable_reason"] = (
                    "the shifts vary too little, or the two kinds of category coincide"
                )
            else:
                row["f"], row["p"] = fit.test_term(span)
                row["partial_eta_squared"] = fit.compute_partial_eta_squared(span)
                row["face_sd"], row["residual_sd"] = fit.unit_variance**0.5, fit.residual_variance**0.5
                deviations += [
                    (model, term, name, *fit.estimate_contrast(span, weights, config.alpha))
                    for name, weights in zip(names, _build_sum_coding(len(names)), strict=True)
                ]
    is_withheld = is_rotated(panel) & pl.col("_not_estimable_reason").is_null()
    table = (
        pl.DataFrame(terms, schema=_TERM_SCHEMA)
        .fill_nan(None)
        .with_columns(
            pl.when(~is_withheld).then(pl.col("partial_eta_squared", "face_sd", "residual_sd")),
            _note=join_labels(
                label_when(is_withheld, f"no partial η²: {ROTATION_BIAS_REASON}"),
                pl.lit(subset_note, pl.String),
                pl.lit(panel.describe_stopped_treatments(), pl.String),
            ),
        )
    )
    untested_note = label_when(pl.col("p").is_null(), "too few faces vary to test so many levels")
    summary = add_verdicts(panel, add_q_values(table), pl.col("q") < config.alpha, untested_note)
    return summary, pl.DataFrame(deviations, schema=_LEVEL_SCHEMA, orient="row")
