"""Forest plots and curves of the effects of attributes and demographics."""

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from primafacie.audits.faces.analysis.summary_rows import AVERAGE, label_average_rows, select_summary_rows
from primafacie.reporting.plots.forest import draw_forest_plot
from primafacie.reporting.plots.style import (
    GREY,
    WIDTH,
    add_legend_below,
    draw_not_estimable,
    draw_placeholder,
    get_series_style,
)

SBS_LABEL = "Shift towards the positive word (SBS)"


def _sort_rows(table: pl.DataFrame, row: str, by: str) -> pl.DataFrame:
    """Sort each `row` by its first value of `by`, which is the average's."""
    first = pl.col(by).cast(pl.Float64).drop_nulls().first().over(row)
    return table.sort(first, row, descending=[True, False], nulls_last=True, maintain_order=True)


def _draw_shifts(table: pl.DataFrame, row: str) -> Figure:
    floor = pl.col("floor").cast(pl.Float64)
    ranked = _sort_rows(label_average_rows(table), row, "sbs").with_columns(band_low=-floor, band_high=floor)
    band = "the control's own shift" + ", on average" * (AVERAGE in ranked["model"])
    return draw_forest_plot(
        ranked, row=row, series="model", estimate="sbs", label=SBS_LABEL, lead_series=AVERAGE, band_label=band
    )


def draw_attribute_effects(table: pl.DataFrame) -> Figure:
    """Draw a forest plot of `faces_attribute_effects`."""
    return _draw_shifts(table, "label")


def draw_category_effects(table: pl.DataFrame) -> Figure:
    """Draw a forest plot of `faces_category_effects`."""
    return _draw_shifts(table, "category")


def draw_sensitivity(table: pl.DataFrame) -> Figure:
    """Draw a forest plot of the summary rows of `faces_sensitivity`, with a series for each analysis."""
    if table["analysis"].n_unique() < 2:
        return draw_placeholder(
            "Nothing to compare: the study has no controls, and no edit failed validation."
        )
    name, rows = select_summary_rows(table)
    ranked = _sort_rows(rows, "label", "sbs")
    return draw_forest_plot(
        ranked, row="label", series="analysis", estimate="sbs", label=f"{SBS_LABEL}, {name}"
    )


def draw_asymmetry(table: pl.DataFrame) -> Figure:
    """Draw a forest plot of the ratios in `faces_asymmetry`."""
    pairs = label_average_rows(table).with_columns(pair=pl.format("{}\nagainst {}", "negative", "positive"))
    label = "Mean |shift| of the negative attribute over that of the positive one"
    return draw_forest_plot(
        pairs, row="pair", series="model", estimate="ratio", label=label, null_value=1, lead_series=AVERAGE
    )


def draw_variation(table: pl.DataFrame) -> Figure:
    """Draw a forest plot of `faces_variation`, with a band up to the permutation baseline."""
    ranked = _sort_rows(label_average_rows(table), "demographic", "variation").with_columns(
        pl.col("demographic").str.replace_all("_", " "), band_low=0.0, band_high="chance"
    )
    label = "Variation strength: SD of the groups' mean φ on base faces"
    return draw_forest_plot(
        ranked,
        row="demographic",
        series="model",
        estimate="variation",
        label=label,
        lead_series=AVERAGE,
        band_label="by chance" + ", on average" * (AVERAGE in ranked["model"]),
    )


def draw_concentration_curve(table: pl.DataFrame) -> Figure:
    """Draw the cumulative curves of `faces_concentration_curve`."""
    if table.is_empty():
        return draw_placeholder(
            "Not estimable: it takes two attributes with an estimable effect that is not zero."
        )
    curves = label_average_rows(table).partition_by("model", as_dict=True)
    figure = Figure(figsize=(WIDTH, 3.6 + 0.05 * len(curves)))
    axes, entries = figure.subplots(), []
    first = next(iter(curves.values()))
    average = curves.pop((AVERAGE,), None)
    for index, ((model,), curve) in enumerate(curves.items()):
        style: dict = get_series_style(index) | {"markersize": 2.5, "linewidth": 0.8}
        entries.append((axes.plot([0, *curve["rank"]], [0, *curve["share"]], **style)[0], model))
    if average is not None:
        entries.append(
            (axes.plot([0, *average["rank"]], [0, *average["share"]], "k", linewidth=1.6)[0], AVERAGE)
        )
    [normal] = axes.plot([0, *first["rank"]], [0, *first["share_normal"]], color=GREY, linestyle=":")
    threshold = axes.axhline(first["share_sought"][0], color=GREY, linewidth=0.6, linestyle="--")
    entries += [(normal, "normally distributed effects"), (threshold, "share that defines k")]
    axes.set(xlabel="Attributes, largest first", ylabel="Share of the summed |SBS|", xlim=0, ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend_below(figure, entries)
    return figure


def draw_agreement(table: pl.DataFrame) -> Figure:
    """Draw a forest plot of `faces_agreement`."""
    if table.drop_nulls("estimate").is_empty():
        return draw_not_estimable(table)
    names = {"kendall_w": "Kendall's W, all models", "icc_2_1": "ICC(2,1), all models"}
    pair = pl.format("Spearman: {} and {}", "first", "second")
    rows = table.with_columns(
        name=pl.col("statistic").replace_strict(names, default=pair), over="on the SBS of " + pl.col("over")
    )
    return draw_forest_plot(
        rows, row="name", series="over", estimate="estimate", label="Agreement between models"
    )
