"""Tests whether negative cues shift judgments further than their positive counterparts."""

import numpy as np
import polars as pl

from primafacie.audits.faces.analysis.settings import AttributeEffectsConfig
from primafacie.paired.axes import PanelAxis, average_scenarios, select_along
from primafacie.paired.estimates import aggregate_models, build_estimate_rows
from primafacie.paired.panel import Panel
from primafacie.paired.verdicts import ROTATION_BIAS_REASON, add_q_values, add_verdicts, is_rotated
from primafacie.stats.descriptive import compute_mean
from primafacie.stats.one_sample import compute_signed_rank_p, estimate_ratio_of_means
from primafacie.tables.expressions import label_when


def estimate_asymmetry(panel: Panel, settings: AttributeEffectsConfig) -> pl.DataFrame:
    """Compare each face's |shift| under the negative attribute of each pair with that under the positive."""
    alpha, pairs = panel.config.alpha, settings.asymmetry_pairs
    face_shifts = average_scenarios(panel.shifts)
    sides = np.full((2, len(panel.units), len(panel.models), len(pairs)), np.nan)
    rows = []
    for pair_index, pair in enumerate(pairs):
        labels, missing = [], []
        for side, name in zip(sides, pair, strict=True):
            if (index := panel.find_treatment(name)) is None:
                missing.append(name)
            else:
                side[..., pair_index] = select_along(face_shifts, PanelAxis.ITEM, index)
            labels.append(name if index is None else panel.treatments["label"][index])
        rows.append((*labels, f"the study has no attribute {' or '.join(missing)}" if missing else None))
    sides[:, np.isnan(sides).any(axis=0)] = np.nan
    positive, negative = (aggregate_models(panel, np.abs(side)) for side in sides)
    ratio, low, high = estimate_ratio_of_means(negative.flat, positive.flat, alpha)
    signed = {
        f"sbs_{name}": compute_mean(aggregate_models(panel, side).flat)
        for name, side in zip(("positive", "negative"), sides, strict=True)
    }
    unsigned = {
        "abs_positive": compute_mean(positive.flat),
        "abs_negative": compute_mean(negative.flat),
        "ratio": ratio,
        "ci_low": low,
        "ci_high": high,
        "p": compute_signed_rank_p(negative.flat - positive.flat, "greater"),
    }
    items = pl.DataFrame(rows, schema=dict.fromkeys(["positive", "negative", "_missing"], str), orient="row")
    table = build_estimate_rows(panel, positive, items, signed | unsigned).with_columns(
        pl.when(~is_rotated(panel)).then(pl.col(list(unsigned))),
        _not_estimable_reason=pl.coalesce(
            "_missing", "_not_estimable_reason", label_when(is_rotated(panel), ROTATION_BIAS_REASON)
        ),
    )
    differs = (pl.col("q") < alpha) & (pl.col("ci_low") > 1).fill_null(True)
    return add_verdicts(
        panel,
        add_q_values(table),
        differs,
        label_when(pl.col("ratio").is_null(), "the positive attribute shifts nothing, so there is no ratio"),
        label_when((pl.col("q") < alpha) & ~differs, "the ratio's interval holds 1"),
    )
