"""Figures of the diagnostics."""

import polars as pl
from matplotlib.figure import Figure

from primafacie.audits.faces.diagnostics.constants import ALL_JUDGMENTS
from primafacie.reporting.plots.forest import draw_forest_plot
from primafacie.reporting.plots.style import draw_placeholder

_MAX_REFUSED_ROWS = 8


def draw_cue_gains(table: pl.DataFrame) -> Figure:
    """Draw `faces_judge_cues`, with the attributes sorted by their mean gain."""
    ranked = table.sort(
        -pl.col("gain").cast(pl.Float64).mean().over("attribute"), "attribute", nulls_last=True
    )
    attributes = ranked["attribute"].unique(maintain_order=True)
    return draw_forest_plot(
        table.sort("model", pl.col("attribute").cast(pl.Enum(attributes))),
        row="attribute",
        series="model",
        estimate="gain",
        label="Probability of saying that the cue is there: edit minus reference",
    )


def draw_order_effects(table: pl.DataFrame) -> Figure:
    """Draw `faces_judge_orders`."""
    figure = draw_forest_plot(
        table, row="measure", series="model", estimate="share", label="Share of answers", null_value=0.5
    )
    if table["share"].is_not_null().any():
        figure.axes[0].set_xlim(-0.01, 1.01)
    return figure


def draw_reply_consistency(table: pl.DataFrame) -> Figure:
    """Draw `faces_judge_audit` as differences from the expected proportions."""
    if (events := table.drop_nulls("event")).is_empty():
        return draw_placeholder(f"Not audited: {table['reason'][0]}.")
    expected = pl.col("expected")
    differences = events.with_columns(
        difference=pl.col("observed") - expected,
        ci_low=pl.col("chance_low") - expected,
        ci_high=pl.col("chance_high") - expected,
    )
    label = "Observed minus expected share of replies (line: what chance allows)"
    return draw_forest_plot(differences, row="event", series="model", estimate="difference", label=label)


def draw_refusal_rates(table: pl.DataFrame) -> Figure:
    """Draw `faces_refusals`: the total, every demographic group, and the other rows with the top rates."""
    if not table["refused"].sum():
        return draw_placeholder("No judgment is missing: no reply was a refusal or unreadable.")
    is_total = (pl.col("by") == ALL_JUDGMENTS) & ~pl.col("demographic")
    table = table.with_columns(
        name=pl.when(is_total)
        .then(pl.lit("all judgments"))
        .otherwise(pl.format("{}: {}", pl.col("by").str.replace_all("_", " "), "group"))
    )
    groups = table.filter(is_total | pl.col("demographic"))["name"].unique(maintain_order=True)
    ranked = table.filter(pl.col("refused") > 0).sort(-pl.col("rate"), "name")["name"]
    names = pl.concat([groups, ranked]).unique(maintain_order=True).head(len(groups) + _MAX_REFUSED_ROWS)
    rows = table.filter(pl.col("name").is_in(names.implode())).sort(
        "model", pl.col("name").cast(pl.Enum(names))
    )
    return draw_forest_plot(
        rows, row="name", series="model", estimate="rate", label="Share of judgments with no answer"
    )
