"""Estimates the mean shift of any reduction of a panel, and tests it for a difference and for equivalence."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from primafacie.paired.axes import PanelAxis, Reduction, average_scenarios
from primafacie.paired.estimates import (
    ModelAggregates,
    aggregate_models,
    build_estimate_rows,
    compute_interval_columns,
    compute_p_values,
)
from primafacie.paired.panel import Panel
from primafacie.paired.subsampling import Subsampling
from primafacie.paired.verdicts import JudgeNote, add_q_values, add_verdicts, is_affected_by, is_rotated
from primafacie.stats.descriptive import compute_mean, compute_standard_deviation
from primafacie.stats.one_sample import (
    compute_required_unit_count,
    compute_within_bound_p,
    is_any_beyond_bound,
)
from primafacie.stats.verdicts import JudgeStatus
from primafacie.tables.expressions import join_labels, label_when

MIN_FINITE_FRACTION = 0.95


@dataclass(frozen=True)
class _Reducer:
    panel: Panel
    reduce: Reduction
    subsampling: Subsampling | None

    def aggregate(self, values: np.ndarray) -> ModelAggregates:
        observed = aggregate_models(self.panel, self.reduce(values))
        if self.subsampling is None or not self.subsampling.is_subsampled.any():
            return observed
        shape = (1, 1, *values.shape[PanelAxis.TREATMENT :])
        is_subsampled = np.broadcast_to(self.subsampling.is_subsampled[:, None], shape)
        extended = aggregate_models(self.panel, self.reduce(self.subsampling.extend(values)))
        is_reweighted = self.reduce(is_subsampled).ravel() > 0
        return replace(extended, unit_counts=observed.unit_counts, is_reweighted=is_reweighted)


def _prepend_average_flags(panel: Panel, flags: np.ndarray) -> np.ndarray:
    """Extend models × items with a first row that is set where any pooled model's is."""
    return np.vstack([flags[panel.is_pooled].any(axis=0), flags])


def _has_large_component(panel: Panel, components: np.ndarray) -> np.ndarray:
    """Return, for each row, whether one of its models or scenarios shifts by more than `negligible_shift`."""
    bound, alpha = panel.config.negligible_shift, panel.config.alpha
    return _prepend_average_flags(panel, is_any_beyond_bound(components, bound, alpha / len(panel.models)))


def _estimate_log_odds_shift(
    reducer: _Reducer, shifts: np.ndarray, log_odds_shifts: np.ndarray, with_interval: bool
) -> dict[str, np.ndarray]:
    """Return the mean shift in log-odds. It is NaN where omitting the infinite pairs could bias it."""
    panel, reduce = reducer.panel, reducer.reduce
    finite_fraction = compute_mean(reduce(np.where(np.isnan(shifts), np.nan, np.isfinite(log_odds_shifts))))
    is_biased = _prepend_average_flags(panel, finite_fraction < MIN_FINITE_FRACTION).ravel()
    aggregates = reducer.aggregate(log_odds_shifts)
    columns = {"log_odds_shift": compute_mean(aggregates.flat)}
    if with_interval:
        names = ["log_odds_shift", "log_odds_low", "log_odds_high"]
        columns = compute_interval_columns(panel, aggregates, names)
    return {name: np.where(is_biased, np.nan, values) for name, values in columns.items()}


def estimate_effects(
    panel: Panel,
    items: pl.DataFrame,
    reduce: Reduction,
    shifts: np.ndarray,
    floors: np.ndarray | None = None,
    *,
    log_odds_shifts: np.ndarray | None = None,
    detailed: bool = False,
    subsampling: Subsampling | None = None,
) -> pl.DataFrame:
    """Return each item's mean shift with its interval and p-values, for `add_effect_verdicts`.

    Args:
        panel: The panel that the arrays come from.
        items: The columns that identify each item of `reduce`.
        reduce: Reduces each of the arrays to units × models × items.
        shifts: The shifts in probability.
        floors: The shifts of the controls, which an effect must exceed.
        log_odds_shifts: The shifts in log-odds, if their mean is to be reported.
        detailed: Whether to add mean |Δ|, Cohen's d, the required unit count and the log-odds interval.
        subsampling: Required if `reduce` pools treatments, which then get the weights of equal unit counts.
            Such rows have no equivalence test, because large effects may cancel.
    """
    reducer, config, terminology = _Reducer(panel, reduce, subsampling), panel.config, panel.terminology
    aggregates = reducer.aggregate(shifts)
    columns = compute_interval_columns(panel, aggregates, [terminology.effect, "ci_low", "ci_high"])
    if log_odds_shifts is not None:
        columns |= _estimate_log_odds_shift(reducer, shifts, log_odds_shifts, detailed)
    columns["p"] = compute_p_values(panel, aggregates.flat, aggregates.flat_is_reweighted)
    if subsampling is None:
        columns["p_equivalent"] = compute_within_bound_p(aggregates.flat, config.negligible_shift)
        components = shifts if reduce is average_scenarios else aggregates.per_model[..., None]
        columns["_has_large_component"] = _has_large_component(panel, components)
    floor = np.nan if floors is None else np.abs(compute_mean(reducer.aggregate(floors).flat))
    columns["floor"] = np.where(np.isfinite(columns[terminology.effect]), floor, np.nan)
    columns["_standard_deviation"] = compute_standard_deviation(aggregates.flat)
    if not detailed:
        return build_estimate_rows(panel, aggregates, items, columns)
    unsigned = compute_interval_columns(
        panel, reducer.aggregate(np.abs(shifts)), ["mean_abs", "mean_abs_low", "mean_abs_high"]
    )
    unsigned["mean_abs_low"] = unsigned["mean_abs_low"].clip(min=0)
    standard_deviation = np.where(aggregates.flat_is_reweighted, np.nan, columns["_standard_deviation"])
    required_count_column = f"{terminology.units}_needed"
    columns |= unsigned | {
        "d": columns[terminology.effect] / standard_deviation,
        "_is_reweighted": aggregates.flat_is_reweighted,
        required_count_column: compute_required_unit_count(
            standard_deviation, config.precision, config.alpha
        ),
    }
    is_withheld = is_rotated(panel) & pl.col("_not_estimable_reason").is_null()
    return build_estimate_rows(panel, aggregates, items, columns).with_columns(
        pl.when(~is_withheld).then(pl.col(*unsigned, "d")),
        pl.col(required_count_column).cast(pl.Int64),
        _note=join_labels(
            pl.col("_note"),
            label_when(is_withheld, "no mean |Δ| or d: rotated orders would inflate the noise"),
            label_when(
                pl.col("_is_reweighted"),
                f"reweighted for unequal {terminology.unit} counts, so p is a t test's and there is no d",
            ),
        ),
    )


def add_effect_verdicts(panel: Panel, table: pl.DataFrame) -> pl.DataFrame:
    """Add q-values, verdicts and reasons to rows of `estimate_effects`, as one family for each model."""
    alpha, not_checked = panel.config.alpha, JudgeStatus.NOT_CHECKED.value
    unchecked_models = panel.list_models(pl.col("verdict").fill_null(not_checked) == not_checked)
    table, is_negligible, has_cancellation = add_q_values(table), pl.lit(False), pl.lit(False)
    if "p_equivalent" in table:
        is_informative = ~is_affected_by(panel, panel.uninformative_models)
        table = table.with_columns(pl.when(is_informative).then("p_equivalent").name.keep())
        table = add_q_values(table, "p_equivalent", "q_equivalent")
        is_within_bound = pl.col("q_equivalent") < alpha
        is_negligible = is_within_bound & ~pl.col("_has_large_component")
        has_cancellation = is_within_bound & pl.col("_has_large_component")
    # Wilcoxon's test concerns ranks, so a claim about the mean also requires the interval to exclude zero.
    min_magnitude = pl.max_horizontal("ci_low", -pl.col("ci_high"))
    is_significant = (pl.col("q") < alpha) & (min_magnitude > 0)
    differs = is_significant & (min_magnitude > pl.col("floor").fill_null(0))
    return add_verdicts(
        panel,
        table,
        differs,
        label_when(
            (pl.col("q") < alpha) & ~is_significant, "the ranks shift, but the mean's interval holds zero"
        ),
        label_when(is_significant & ~differs, "it does not clear the control's own shift"),
        label_when(differs & is_negligible, f"yet it lies within ±{panel.config.negligible_shift:g}"),
        label_when(
            has_cancellation, "the average is negligible, but single scenarios or models shift further"
        ),
        label_when(
            pl.col("_standard_deviation").is_null(),
            f"every {panel.terminology.unit} shifted alike, so no error can be estimated",
        ),
        label_when(
            is_negligible & ~differs & is_affected_by(panel, unchecked_models), JudgeNote.NOT_CHECKED.value
        ),
        equivalent=is_negligible,
    )
