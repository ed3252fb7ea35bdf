"""Forest plots: one row for each estimate with its interval."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from primafacie.reporting.plots.style import (
    GREY,
    MAX_ROWS,
    WIDTH,
    add_legend_below,
    draw_not_estimable,
    get_series_style,
    shorten_label,
)

_PAGE_HEIGHT = 7.6  # Inches available for the rows.


def draw_forest_plot(
    table: pl.DataFrame,
    *,
    row: str,
    series: str,
    estimate: str,
    label: str,
    null_value: float | None = 0,
    lead_series: str | None = None,
    band_label: str | None = None,
) -> Figure:
    """Draw the estimates of `table` with their intervals. An interval with no upper end is an arrow.

    Args:
        table: Has `ci_low`, `ci_high`, and `reason` where there is no estimate. Its order is kept.
        row: The column that names the figure's rows.
        series: The column that selects the colour and the marker.
        estimate: The column of estimates.
        label: The label of the x axis.
        null_value: The value that means no effect, which a vertical line marks.
        lead_series: The series that is drawn in black over the others.
        band_label: The label of a shaded range from `band_low` to `band_high` of each row's first entry.
    """
    if table.drop_nulls(estimate).is_empty():
        return draw_not_estimable(table)
    values = table[row].unique(maintain_order=True)
    rows = {value: position for position, value in enumerate(values[:MAX_ROWS])}
    if len(values) > MAX_ROWS:
        label += f"\nThe first {MAX_ROWS} of {len(values)} rows; the table has all."
    visible = table.filter(pl.col(row).is_in(list(rows))).drop_nulls(estimate)
    other_series = [name for name in table[series].unique(maintain_order=True) if name != lead_series]
    has_lead = lead_series in table[series] if lead_series else False
    row_height = (
        max(0.19, 0.07 * len(other_series)) if not has_lead else float(np.clip(3 / len(rows), 0.21, 0.5))
    )
    # A tall figure is scaled towards the height of a page, and its markers with it.
    scale = float(np.clip(_PAGE_HEIGHT / (len(rows) * row_height), 0.55, 1))
    row_height = max(row_height * scale, 0.13, 0.32 * any("\n" in str(value) for value in rows))
    figure = Figure(figsize=(WIDTH, 1.3 + 0.05 * len(other_series) + len(rows) * row_height))
    axes = figure.subplots()
    entries = []
    offsets = np.linspace(-0.5, 0.5, len(other_series) + 2)[1:-1]
    series_styles = [
        (name, offsets[index], get_series_style(index), 0.6 if has_lead else scale)
        for index, name in enumerate(other_series)
    ]
    for name, offset, style, weight in [
        *series_styles,
        (lead_series, 0, {"color": "black", "marker": "D"}, 1.1),
    ]:
        if (group := visible.filter(pl.col(series) == name) if name is not None else visible.clear()).height:
            y = np.array([rows[value] for value in group[row]]) + offset
            low, high = (group[end].cast(pl.Float64).to_numpy() for end in ("ci_low", "ci_high"))
            axes.hlines(y, low, high, color=style["color"], linewidth=weight, zorder=2)
            arrow = {"arrowstyle": "->", "color": style["color"], "linewidth": weight, "shrinkA": 0}
            for index in np.flatnonzero(np.isfinite(low) & np.isnan(high)):
                start, edge = (low[index], y[index]), (1, y[index])
                axes.annotate("", edge, start, ("axes fraction", "data"), "data", arrow)
                axes.update_datalim([start])
            [points] = axes.plot(group[estimate], y, linestyle="none", markersize=3.5 * weight, **style)
            entries.append((points, name))
    if (
        band_label
        and (shaded := visible.unique(row, keep="first", maintain_order=True).drop_nulls("band_high")).height
    ):
        low, high = (shaded[end].cast(pl.Float64).to_numpy() for end in ("band_low", "band_high"))
        bars = axes.barh(
            [rows[value] for value in shaded[row]], high - low, 1, low, color="#D2D2D2", zorder=0.5
        )
        entries.append((bars[0], band_label))
    estimated = set(visible[row])
    for value, position in rows.items():
        if position % 2:
            axes.axhspan(position - 0.5, position + 0.5, color="#F5F5F5", linewidth=0, zorder=0)
        if value not in estimated:
            axes.text(
                0.01, position, "not estimable", color=GREY, va="center", transform=axes.get_yaxis_transform()
            )
    if null_value is not None:
        axes.axvline(null_value, color=GREY, linewidth=0.6, zorder=1)
    axes.use_sticky_edges = False
    axes.set_yticks(
        range(len(rows)), ["\n".join(map(shorten_label, str(value).split("\n")[:2])) for value in rows]
    )
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=label)
    axes.locator_params(axis="x", nbins=7)
    add_legend_below(figure, entries)
    return figure
