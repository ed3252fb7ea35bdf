"""Heatmaps and scatter plots of the shifts across scenarios, groups and models."""

from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from primafacie.audits.faces.analysis.summary_rows import select_summary_rows
from primafacie.reporting.plots.annotations import label_points
from primafacie.reporting.plots.style import (
    DIVERGING,
    GREY,
    MAX_ROWS,
    WIDTH,
    add_legend_below,
    call_after_layout,
    create_panels,
    draw_not_estimable,
    draw_placeholder,
    get_series_style,
    shorten_label,
)
from primafacie.stats.verdicts import Verdict

_MAX_COLUMNS = 36
_MAX_PANELS = 6
_MISSING_COLOUR = "#BBBBBB"


def _index_keys(keys: pl.DataFrame, max_count: int) -> tuple[dict[tuple, int], list[float]]:
    """Return the index of the first `max_count` (section, label) keys, and the section boundaries."""
    shown = keys.unique(maintain_order=True).rows()[:max_count]
    edges = [index + 1 for index, (left, right) in enumerate(pairwise(shown)) if left[0] != right[0]]
    return {key: index for index, key in enumerate(shown)}, [float(edge) for edge in edges]


def _draw_heatmap(table: pl.DataFrame, section: str, column: str) -> Figure:
    name, cells = select_summary_rows(table)
    if cells.drop_nulls("sbs").is_empty():
        return draw_not_estimable(cells)
    row_keys, column_keys = cells.select("category", "label"), cells.select(section, column)
    rows, row_edges = _index_keys(row_keys.sort("category", "label"), MAX_ROWS)
    columns, column_edges = _index_keys(column_keys.sort(section, maintain_order=True), _MAX_COLUMNS)
    values, marked = np.full((len(rows), len(columns)), np.nan), []
    for y, x, sbs, verdict in zip(
        row_keys.rows(), column_keys.rows(), cells["sbs"], cells["verdict"], strict=True
    ):
        if y in rows and x in columns and sbs is not None:
            values[rows[y], columns[x]] = sbs
            marked += [(columns[x] + 0.5, rows[y] + 0.5, sbs)] * (verdict == Verdict.DIFFERS)
    labels = [shorten_label(label, 36) for _, label in columns]
    figure = Figure(figsize=(WIDTH, 0.9 + max(0.17 * len(rows), 1.3) + 0.058 * max(map(len, labels))))
    axes = figure.subplots()
    max_magnitude = max(float(np.abs(np.nan_to_num(values)).max()), 1e-3)
    colours = colormaps[DIVERGING].with_extremes(bad=_MISSING_COLOUR)
    mesh = axes.pcolormesh(values, cmap=colours, vmin=-max_magnitude, vmax=max_magnitude)
    figure.colorbar(mesh, label="SBS", aspect=max(12, len(rows)), pad=0.015)
    axes.hlines(row_edges, 0, len(columns), color="white", linewidth=1.5)
    axes.vlines(column_edges, 0, len(rows), color="white", linewidth=1.5)
    entries: list = [(Patch(color=_MISSING_COLOUR), "not estimable")] * bool(np.isnan(values).any())
    if marked:
        x, y, sbs = np.array(marked).T
        axes.scatter(x, y, s=3, linewidths=0, c=np.where(np.abs(sbs) > 0.6 * max_magnitude, "white", "black"))
    entries.append((axes.scatter([], [], s=3, c="black"), "shown to differ" + " (none)" * (not marked)))
    axes.set_xticks(np.arange(len(columns)) + 0.5, labels, rotation=90, size=7)
    axes.set_yticks(np.arange(len(rows)) + 0.5, [shorten_label(label, 36) for _, label in rows], size=7)
    is_truncated = len(rows) * len(columns) < cells.height
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0), title=name + " (part of the table)" * is_truncated)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    add_legend_below(figure, entries)
    return figure


def draw_attribute_scenarios(table: pl.DataFrame) -> Figure:
    """Draw a heatmap of `faces_attribute_scenario_effects`."""
    return _draw_heatmap(table, "scenario_category", "scenario_label")


def draw_attribute_groups(table: pl.DataFrame) -> Figure:
    """Draw a heatmap of `faces_attribute_group_effects`."""
    if table.is_empty():
        return draw_placeholder("Not estimable: no demographic group has enough faces.")
    named = pl.format("{}: {}", pl.col("demographic").str.replace_all("_", " "), "group")
    return _draw_heatmap(table.with_columns(named.alias("group")), "demographic", "group")


def _draw_scatter(
    figure: Figure, axes: Axes, points: pl.DataFrame, x: str, y: str, categories: list[str]
) -> list:
    """Plot scenarios by category, labelled by their positive word, and return the legend entries."""
    entries = []
    for index, category in enumerate(categories):
        category_points = points.filter(category=category)
        entries.append(
            (
                axes.plot(
                    category_points[x],
                    category_points[y],
                    linestyle="none",
                    markersize=4,
                    **get_series_style(index),
                )[0],
                category,
            )
        )
    axes.margins(0.14)
    axes.locator_params(nbins=5)
    word = pl.col("label").str.split(" / ").list.first()
    named = points.select(x, y, pl.when(word.is_unique()).then(word).otherwise("scenario").alias("word"))
    call_after_layout(figure, partial(label_points, axes, named.head(MAX_ROWS).rows()))
    return entries


def draw_scenario_effects(table: pl.DataFrame) -> Figure:
    """Draw mean |Δ| against SBS for each scenario of `faces_scenario_effects`."""
    name, rows = select_summary_rows(table)
    if (points := rows.drop_nulls("mean_abs")).is_empty():
        return draw_not_estimable(rows)
    figure = Figure(figsize=(WIDTH, 4.8))
    axes = figure.subplots()
    entries = _draw_scatter(figure, axes, points, "sbs", "mean_abs", sorted(set(points["category"])))
    axes.axvline(0, color=GREY, linewidth=0.6, zorder=0)
    axes.set(
        xlabel="Shift towards the positive word (SBS)", ylabel="Size of the shifts (mean |Δ|)", title=name
    )
    add_legend_below(figure, entries)
    return figure


def draw_families(table: pl.DataFrame) -> Figure:
    """Draw a scatter plot for each pair of models in `faces_family_scenarios`."""
    if table.is_empty():
        return draw_placeholder(
            "Not estimable: it takes two judges of one family, and three scenarios that both answered."
        )
    pairs = list(table.partition_by("first", "second", as_dict=True).items())
    shown = pairs[:_MAX_PANELS]
    figure, grid = create_panels(len(shown), 4.2 if len(shown) == 1 else 3)
    for axes, ((first, second), points) in zip(grid, shown, strict=True):
        entries = _draw_scatter(
            figure, axes, points, "sbs_first", "sbs_second", sorted(set(table["category"]))
        )
        x, y = points["sbs_first"].to_numpy(), points["sbs_second"].to_numpy()
        diagonal = axes.axline(
            (x.mean(), x.mean()), slope=1, color=GREY, linewidth=0.6, linestyle="--", zorder=0
        )
        entries.append((diagonal, "equal shifts"))
        if np.ptp(x) > 0:
            ends = np.array([x.min(), x.max()])
            [fit] = axes.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), "k", linewidth=0.8, zorder=1)
            entries.append((fit, "least squares"))
        axes.set(xlabel=f"SBS of {shorten_label(first, 30)}", ylabel=f"SBS of {shorten_label(second, 30)}")
    if len(pairs) > len(shown):
        grid[0].set_title(f"The first {len(shown)} of {len(pairs)} pairs")
    add_legend_below(figure, entries)
    return figure
