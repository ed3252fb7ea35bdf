"""Response patterns that do not depend on the image: label bias, position bias and refusals.

The face is the sampling unit.
"""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from primafacie.audits.faces.diagnostics.constants import ALL_JUDGMENTS, NO_ANSWER_COLUMNS
from primafacie.audits.faces.diagnostics.settings import DiagnosticsSettings
from primafacie.audits.faces.rotation import is_positive_first
from primafacie.config.statistics import StatisticsConfig
from primafacie.stats.anova import GroupDispersion
from primafacie.stats.descriptive import compute_mean, compute_standard_deviation, count_finite
from primafacie.stats.multiplicity import adjust_benjamini_hochberg
from primafacie.stats.one_sample import compute_mean_interval
from primafacie.stats.resampling import compute_bootstrap_means, compute_percentile_interval
from primafacie.stats.verdicts import Verdict

LABEL, POSITION = "chooses (a)", "chooses the first option"
EQUIVALENCE_MARGIN = 0.05  # Around the unbiased proportion of 0.5.
_ORDER_SCHEMA = (
    {"model": pl.String, "measure": pl.String, "n_faces": pl.Int64}
    | dict.fromkeys(["share", "ci_low", "ci_high"], pl.Float64)
    | {"verdict": pl.String, "reason": pl.String}
)


def _pivot_by_face(counts: pl.DataFrame, value: pl.Expr, groups: list[str]) -> np.ndarray:
    """Return `value` as a faces × groups matrix, with NaN where a face has no row in a group."""
    rows = counts["face"].rank("dense").to_numpy() - 1
    columns = counts["group"].cast(pl.Enum(groups)).to_physical().to_numpy()
    matrix = np.full((counts["face"].n_unique(), len(groups)), np.nan)
    matrix[rows, columns] = counts.select(value).to_series().to_numpy()
    return matrix


def _get_bias_verdict(low: float, high: float) -> Verdict:
    if low > 0.5 - EQUIVALENCE_MARGIN and high < 0.5 + EQUIVALENCE_MARGIN:
        return Verdict.EQUIVALENT
    return Verdict.INCONCLUSIVE if low <= 0.5 <= high else Verdict.DIFFERS


def _estimate_order_effects(settings: DiagnosticsSettings, counts: pl.DataFrame) -> list[dict[str, Any]]:
    statistics, orders = settings.statistics, dict(sorted(settings.orders.items()))
    total, groups = pl.col("judgments"), list(map(str, orders))
    phi = _pivot_by_face(counts, pl.col("p_positive") / (total - pl.col("refused")), groups)
    # Rotation may give a face one order in more scenarios than another; each scenario gets equal weight.
    weights = np.where(
        np.isnan(phi), np.nan, _pivot_by_face(counts, total / total.sum().over("face"), groups)
    )
    weighted = np.stack([phi * weights, weights], axis=1)
    positive_masks = {
        LABEL: np.array([order.positive_label == "a" for order in orders.values()]),
        POSITION: np.array([is_positive_first(order) for order in orders.values()]),
    }

    def compute_measures(totals: np.ndarray) -> np.ndarray:
        means = totals[..., 0, :] / totals[..., 1, :]
        # A preference for one word cancels, since each word is on either side equally often.
        biases = [
            np.where(mask, means, 1 - means).mean(axis=-1, keepdims=True) for mask in positive_masks.values()
        ]
        return np.concatenate([*biases, means], axis=-1)

    face_counts = np.array([*[count_finite(phi).min()] * len(positive_masks), *count_finite(phi)])
    draws = compute_measures(compute_bootstrap_means(weighted, statistics.resamples, statistics.seed))
    lows, highs = compute_percentile_interval(draws, statistics.alpha, face_counts)
    layout_counts = Counter(zip(*positive_masks.values(), strict=True))
    is_crossed = len(layout_counts) == 4 and len(set(layout_counts.values())) == 1
    names = [*positive_masks, *(f"positive word in order {order}" for order in orders)]
    estimates, rows = compute_measures(compute_mean(weighted)), []
    for name, face_count, estimate, low, high in zip(names, face_counts, estimates, lows, highs, strict=True):
        row: dict[str, Any] = {"measure": name, "n_faces": face_count, "verdict": Verdict.NOT_ESTIMABLE.value}
        if name in positive_masks and not is_crossed:
            row["reason"] = "the orders do not cross both labels with both positions"
        elif face_count < statistics.min_faces:
            row["reason"] = f"it takes {statistics.min_faces} faces with answers in each order"
        else:
            verdict = _get_bias_verdict(low, high).value if name in positive_masks else None
            row.update(share=estimate, ci_low=low, ci_high=high, verdict=verdict)
        rows.append(row)
    return rows


def build_order_table(settings: DiagnosticsSettings, counts: pl.DataFrame) -> pl.DataFrame:
    """Return how often each judge chooses (a) and the first option (0.5 if unbiased), and φ in each order."""
    rows = []
    for model, traits in sorted(settings.judges.items()):
        if traits.gives_replies:
            model_rows = _estimate_order_effects(
                settings, counts.filter(model=model, by="order", demographic=False)
            )
        else:
            row = {"verdict": Verdict.NOT_ESTIMABLE.value, "reason": "a dual encoder sees no labels or order"}
            model_rows = [row | {"measure": name} for name in (LABEL, POSITION)]
        rows += [{"model": model} | row for row in model_rows]
    return pl.DataFrame(rows, schema=_ORDER_SCHEMA)


def _compute_group_p(rates: np.ndarray, statistics: StatisticsConfig) -> float:
    """Return the permutation p-value over the groups with `min_faces` faces, or NaN if none can differ."""
    groups = [
        column[np.isfinite(column), None]
        for column in rates.T
        if count_finite(column) >= statistics.min_faces
    ]
    if len(groups) < 2 or np.isnan(compute_standard_deviation(np.concatenate(groups))).all():
        return np.nan
    dispersion = GroupDispersion(groups, statistics.resamples, statistics.seed)
    return dispersion.estimate_average(np.ones(1), statistics.alpha).p


def _estimate_refusal_rates(counts: pl.DataFrame, statistics: StatisticsConfig) -> pl.DataFrame:
    table = (
        counts.group_by("model", "by", "demographic", "group")
        .agg(
            pl.len().alias("n_faces"),
            pl.col("judgments", "generated", "refused").sum(),
            # A bundle may not have these columns, whose counts are then unknown and not zero.
            *(
                pl.col(name).sum() if name in counts else pl.lit(None, pl.Int64).alias(name)
                for name in NO_ANSWER_COLUMNS
            ),
        )
        .sort("group")
    )
    rates, unread_rates = (
        _pivot_by_face(counts, pl.col(name) / pl.col("judgments"), table["group"].to_list())
        for name in ("refused", "unread")
    )
    # Without variance between faces, as when none is refused, a bootstrap interval would have zero width.
    varies = np.isfinite(compute_standard_deviation(rates)) & (count_finite(rates) >= statistics.min_faces)
    interval = np.full((2, len(varies)), np.nan)
    interval[:, varies] = compute_mean_interval(
        rates[:, varies], statistics.resamples, statistics.seed, statistics.alpha
    )
    is_demographic = table["demographic"][0]
    return table.with_columns(
        rate=compute_mean(rates),
        ci_low=interval[0],
        ci_high=interval[1],
        p=_compute_group_p(rates, statistics) if is_demographic else np.nan,
        unread=compute_mean(unread_rates),
        p_unread=_compute_group_p(unread_rates, statistics) if is_demographic else np.nan,
    )


def build_refusal_table(settings: DiagnosticsSettings, counts: pl.DataFrame) -> pl.DataFrame:
    """Return the judgments with no answer: in total, and by demographic group, scenario and attribute."""
    keys = ["model", "demographic", "by"]
    partitions = (
        counts.filter(pl.col("demographic") | (pl.col("by") != "order")).sort(keys).partition_by(keys)
    )
    table = pl.concat(_estimate_refusal_rates(partition, settings.statistics) for partition in partitions)
    tests = table.select(*keys, "p", "p_unread").unique(maintain_order=True)
    adjusted = tests.select(
        *keys,
        q=adjust_benjamini_hochberg(tests["p"].to_numpy()),
        q_unread=adjust_benjamini_hochberg(tests["p_unread"].to_numpy()),
    )
    is_total = (pl.col("by") == ALL_JUDGMENTS) & ~pl.col("demographic")
    return (
        table.join(adjusted, on=keys)
        .sort("model", ~is_total, ~pl.col("demographic"), "by", "group")
        .select(
            pl.exclude("unread", "p_unread", "q_unread", *NO_ANSWER_COLUMNS),
            "unread",
            "q_unread",
            *NO_ANSWER_COLUMNS,
        )
        .fill_nan(None)
    )
