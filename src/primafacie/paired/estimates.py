"""From one value for each unit to table rows with means, intervals and p-values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs

from primafacie.paired.axes import PanelAxis, select_along
from primafacie.paired.judgments import ALL_MODELS
from primafacie.paired.panel import Panel
from primafacie.stats.descriptive import compute_mean, count_finite
from primafacie.stats.one_sample import compute_mean_interval, compute_signed_rank_p, run_pseudo_value_test
from primafacie.tables.expressions import join_labels, label_when
from primafacie.tables.writer import add_caveats


@dataclass(frozen=True)
class ModelAggregates:
    """Each unit's values for the average over models, and for each model.

    Attributes:
        values: Units × `Panel.reported_models` × items. A column with too few units is all NaN.
        unit_counts: `Panel.reported_models` × items.
        is_averaged: Models × items: whether the item's average includes the model.
        is_reweighted: For each item, whether its values are the pseudo-values of `Subsampling.extend`.
    """

    values: np.ndarray
    unit_counts: np.ndarray
    is_averaged: np.ndarray
    is_reweighted: np.ndarray | bool = False

    @property
    def average(self) -> np.ndarray:
        """The average over models, as units × items."""
        return select_along(self.values, PanelAxis.MODEL, 0)

    @property
    def per_model(self) -> np.ndarray:
        """Units × models × items."""
        return select_along(self.values, PanelAxis.MODEL, slice(1, None))

    @property
    def flat(self) -> np.ndarray:
        """Units × the rows of `build_estimate_rows`."""
        return self.values.reshape(len(self.values), -1)

    @property
    def flat_is_reweighted(self) -> np.ndarray:
        """`is_reweighted` for each column of `flat`."""
        return np.broadcast_to(self.is_reweighted, self.unit_counts.shape).ravel()


def aggregate_models(panel: Panel, values: np.ndarray) -> ModelAggregates:
    """Add the average over `panel.pooled_models` to units × models × items.

    The models' values for a unit form one observation, so the average requires all of them. Otherwise a
    model's weight would depend on the others' refusals. A model with fewer than `min_unit_count` units for an
    item is omitted from its average, unless all are.
    """
    min_unit_count = panel.config.min_unit_count
    pooled_counts = count_finite(values) * panel.is_pooled[:, None]
    is_estimable = pooled_counts >= min_unit_count
    is_averaged = is_estimable | (~is_estimable.any(axis=0) & (pooled_counts > 0))
    total = np.where(is_averaged, values, 0).sum(axis=PanelAxis.MODEL)
    average = total / np.where(is_averaged.any(axis=0), is_averaged.sum(axis=0), np.nan)
    combined = np.concatenate([np.expand_dims(average, PanelAxis.MODEL), values], axis=PanelAxis.MODEL)
    unit_counts = count_finite(combined)
    combined[:, unit_counts < min_unit_count] = np.nan
    return ModelAggregates(combined, unit_counts, is_averaged)


def build_estimate_rows(
    panel: Panel, aggregates: ModelAggregates, items: pl.DataFrame, columns: Mapping[str, np.ndarray]
) -> pl.DataFrame:
    """Return a row for each of `panel.reported_models` × `items`.

    Args:
        panel: The panel that `aggregates` comes from.
        aggregates: Supplies the unit counts.
        items: The columns that identify each item.
        columns: Further columns, each with a value for every row.

    Returns:
        The rows, with the columns `_not_estimable_reason` and `_note` that `add_verdicts` reads.
    """
    min_unit_count, model_count = panel.config.min_unit_count, len(panel.pooled_models)
    units, count_column = panel.terminology.units, panel.terminology.unit_count
    is_average, unit_count = pl.col("model") == ALL_MODELS, pl.col(count_column)
    items = items.with_columns(
        _model_count=aggregates.is_averaged.sum(axis=0),
        _max_unit_count=np.where(aggregates.is_averaged, aggregates.unit_counts[1:], 0).max(axis=0),
    )
    arrays = {count_column: aggregates.unit_counts, **columns}
    return (
        pl.DataFrame({"model": panel.reported_models})
        .join(items, how="cross", maintain_order="left_right")
        .with_columns(**{name: array.ravel() for name, array in arrays.items()})
        .fill_nan(None)
        .with_columns(
            _not_estimable_reason=label_when(
                unit_count < min_unit_count, f"{{}} {units}, and {min_unit_count} are needed", unit_count
            ),
            _note=join_labels(
                label_when(
                    is_average & (unit_count < pl.col("_max_unit_count")),
                    f"the average is over the {{}} {units} that all its models answered, of up to {{}}",
                    unit_count,
                    "_max_unit_count",
                ),
                label_when(
                    is_average & (unit_count >= min_unit_count) & (pl.col("_model_count") < model_count),
                    f"only {{}} of {model_count} models have enough {units} to be averaged",
                    "_model_count",
                ),
            ),
        )
    )


def compute_interval_columns(
    panel: Panel, aggregates: ModelAggregates, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return the mean, lower bound and upper bound of each column of `aggregates.flat`, under `names`."""
    config, values = panel.config, aggregates.flat
    low, high = compute_mean_interval(values, config.resample_count, config.seed, config.alpha)
    if (is_reweighted := aggregates.flat_is_reweighted).any():
        bounds = run_pseudo_value_test(values[:, is_reweighted], config.alpha)[:2]
        means = compute_mean(values[:, is_reweighted])
        low[is_reweighted], high[is_reweighted] = np.where(np.isnan(bounds), means, bounds)
    return dict(zip(names, (compute_mean(values), low, high), strict=True))


def compute_p_values(panel: Panel, values: np.ndarray, is_reweighted: np.ndarray | bool) -> np.ndarray:
    """Return each column's p-value for a shift: a signed-rank test's, or a t test's for pseudo-values."""
    p = compute_signed_rank_p(values)
    if np.any(is_reweighted):
        # With zero variance the t test is undefined, and the rank test's p-value is kept.
        t_test_p = run_pseudo_value_test(values, panel.config.alpha)[2]
        p = np.where(is_reweighted & np.isfinite(t_test_p), t_test_p, p)
    return p


def finalize_tables(panel: Panel, tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Add the caveats, and round the estimates, whose error near zero would differ between machines."""
    rounded = (cs.float() - cs.matches("^[pq](_|$)")).round(11).replace(-0.0, 0.0)
    return {name: add_caveats(table.with_columns(rounded), panel.caveats) for name, table in tables.items()}
