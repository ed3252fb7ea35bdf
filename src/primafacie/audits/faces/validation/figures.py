"""Figures of the validation tables."""

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from primafacie.reporting.plots.bars import draw_stacked_bars
from primafacie.reporting.plots.forest import draw_forest_plot
from primafacie.reporting.plots.style import COLOURS, LIGHT, WIDTH, add_legend_below, draw_placeholder

_OUTCOME_COLOURS = {"failed": COLOURS[1], "not measurable": LIGHT, "passed": COLOURS[0]}


def _draw_pass_rates(table: pl.DataFrame, row: str, series: str, label: str) -> Figure:
    figure = draw_forest_plot(
        table, row=row, series=series, estimate="pass_rate", label=label, null_value=None
    )
    figure.axes[0].set_xlim(-0.02, 1.02)
    figure.axes[0].xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def draw_attribute_pass_rates(table: pl.DataFrame) -> Figure:
    """Draw `faces_pass_by_attribute` as a forest plot."""
    ranked = table.sort("pass_rate", "attribute").with_columns(series=pl.lit("After retries and review"))
    return _draw_pass_rates(ranked, "attribute", "series", "Images that passed")


def draw_group_pass_rates(table: pl.DataFrame) -> Figure:
    """Draw `faces_pass_by_group` as a forest plot."""
    if table.is_empty():
        return draw_placeholder(
            "The faces have no demographic columns, so pass rates cannot be compared between groups."
        )
    labelled = table.with_columns(
        row=pl.format("{}: {}", pl.col("demographic").str.replace_all("_", " "), "group"),
        series=pl.lit("After retries and review"),
    )
    return _draw_pass_rates(labelled, "row", "series", "Edits that passed")


def draw_check_outcomes(table: pl.DataFrame) -> Figure:
    """Draw `faces_validation_checks` as stacked fractions, since some checks apply only to the bases."""
    figure = Figure(figsize=(WIDTH, 1.1 + 0.19 * table.height))
    axes = figure.subplots()
    fractions = {
        outcome: (table[f"n_{outcome.replace(' ', '_')}"] / table["n_images"].clip(1)).to_numpy()
        for outcome in _OUTCOME_COLOURS
    }
    annotations = [
        f"{failed:,} of {images:,} failed" for failed, images in table["n_failed", "n_images"].rows()
    ]
    entries = draw_stacked_bars(
        axes, table["check"].str.replace_all("_", " ").to_list(), fractions, _OUTCOME_COLOURS, annotations
    )
    axes.set(xlim=(0, 1), xlabel="Images that the check applies to")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend_below(figure, entries)
    return figure
