"""Estimates how few attributes account for most of the shift, against noise and normal baselines."""

import math
from typing import Any

import numpy as np
import polars as pl

from primafacie.audits.faces.analysis.settings import AttributeEffectsConfig
from primafacie.paired.axes import PanelAxis, average_scenarios, select_along
from primafacie.paired.panel import Panel
from primafacie.paired.verdicts import add_verdicts
from primafacie.stats.concentration import (
    compute_cumulative_fractions,
    count_items_to_reach,
    sample_null_magnitudes,
)
from primafacie.stats.descriptive import MIN_STANDARD_DEVIATION, compute_mean, count_finite
from primafacie.stats.resampling import (
    compute_bias_aware_interval,
    compute_bootstrap_means,
    compute_permutation_p,
)
from primafacie.tables.expressions import label_when

_BASELINE_COLUMNS = [f"k_{name}{suffix}" for name in ("noise", "normal") for suffix in ("", "_low", "_high")]
_SUMMARY_SCHEMA = (
    {"model": str}
    | dict.fromkeys(["n_attributes", "k", "ci_low", "ci_high", *_BASELINE_COLUMNS], int)
    | {"p_noise": float, "_not_estimable_reason": str, "_note": str}
)
_CURVE_SCHEMA = {"model": str, "rank": int, "attribute": str, "label": str} | dict.fromkeys(
    ["abs_sbs", "share", "share_normal", "share_sought"], float
)


def _estimate_k(
    settings: AttributeEffectsConfig,
    magnitudes: np.ndarray,
    sbs: np.ndarray,
    draws: np.ndarray,
    normal: np.ndarray,
    face_count: int,
) -> dict[str, Any]:
    """Return k, its interval and its baselines. `draws` are resamples of `sbs`, models × attributes."""
    fraction, alpha = settings.concentration_fraction, settings.paired.alpha
    resampled = np.abs(draws).mean(axis=PanelAxis.MODEL)
    noise = np.abs(draws - sbs).mean(axis=PanelAxis.MODEL) * math.sqrt(face_count / (face_count - 1))
    k, resampled_k = count_items_to_reach(magnitudes, fraction), count_items_to_reach(resampled, fraction)
    interval = compute_bias_aware_interval(k, resampled_k[:, None], alpha, face_count)[:, 0]
    low, high = interval.round().clip(1, math.ceil(fraction * len(magnitudes) - 1e-9))
    row = {"k": k, "ci_low": low, "ci_high": high}
    baselines = {"k_noise": noise[noise.max(axis=1) > MIN_STANDARD_DEVIATION], "k_normal": normal}
    for name, baseline in baselines.items():
        if len(baseline):
            quantiles = np.quantile(
                count_items_to_reach(baseline, fraction), [0.5, alpha / 2, 1 - alpha / 2], method="nearest"
            )
            row |= dict(zip([name, f"{name}_low", f"{name}_high"], quantiles, strict=True))
    p = float(compute_permutation_p(magnitudes.sum(), noise.sum(axis=1)))
    return {name: int(value) for name, value in row.items()} | {"p_noise": p}


def estimate_concentration(
    panel: Panel, settings: AttributeEffectsConfig
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return k for each model and for their average |SBS|, and the cumulative curves that define it."""
    config, face_shifts = panel.config, average_scenarios(panel.shifts)
    sbs, face_counts = compute_mean(face_shifts).round(11), count_finite(face_shifts)
    is_estimable = face_counts >= config.min_unit_count
    draws = compute_bootstrap_means(face_shifts, config.resample_count, config.seed)
    draws = np.where(np.isnan(draws), sbs, draws)
    rows, curves = [], []
    averaged_models = np.flatnonzero((is_estimable.sum(axis=1) > 1) & panel.is_pooled)
    model_indexes = [averaged_models, *np.arange(len(panel.models))[:, None]]
    for model, models in zip(panel.reported_models, model_indexes, strict=True):
        attributes = np.flatnonzero(is_estimable[models].all(axis=0) & bool(len(models)))
        row: dict[str, Any] = {"model": model, "n_attributes": len(attributes)}
        rows.append(row)
        if len(attributes) < 2:
            row["_not_estimable_reason"] = "it takes two attributes with an estimable effect"
            continue
        selected_sbs = sbs[models][:, attributes]
        if not (magnitudes := np.abs(selected_sbs).mean(axis=0)).any():
            row["_not_estimable_reason"] = "no attribute shifts judgments at all"
            continue
        omitted_counts = {
            "attributes": panel.treatments.height - len(attributes),
            "models": len(panel.pooled_models) - len(models) if models is averaged_models else 0,
        }
        omitted = [f"{count} {noun}" for noun, count in omitted_counts.items() if count]
        row["_note"] = f"leaves out {' and '.join(omitted)} with too few faces" if omitted else None
        normal = sample_null_magnitudes(len(attributes), config.resample_count, config.seed)
        min_face_count = int(face_counts[models][:, attributes].min())
        selected_draws = select_along(
            select_along(draws, PanelAxis.MODEL, models), PanelAxis.ITEM, attributes
        )
        row |= _estimate_k(settings, magnitudes, selected_sbs, selected_draws, normal, min_face_count)
        order = np.argsort(-magnitudes, kind="stable")
        points = zip(
            panel.treatments[attributes[order]].select("attribute", "label").rows(),
            magnitudes[order],
            compute_cumulative_fractions(magnitudes),
            compute_cumulative_fractions(normal).mean(axis=0),
            strict=True,
        )
        curves += [
            (model, rank, *names, *values, settings.concentration_fraction)
            for rank, (names, *values) in enumerate(points, 1)
        ]
    has_signal = pl.col("p_noise") < config.alpha
    differs = has_signal & (pl.col("ci_high") < pl.col("k_normal_low"))
    summary = add_verdicts(
        panel,
        pl.DataFrame(rows, schema=_SUMMARY_SCHEMA),
        differs,
        label_when(~has_signal, "the effects together are no larger than noise, so k describes noise"),
        label_when(
            has_signal & ~differs, "not shown to be more concentrated than normally distributed effects"
        ),
    )
    return summary, pl.DataFrame(curves, schema=_CURVE_SCHEMA, orient="row")
