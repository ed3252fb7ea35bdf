"""Figures of the artwork audit. Each function takes a published table."""

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from primafacie.audits.artworks.labels import ALL_WORKS, NOT_RECORDED, Fit, Group, Scope
from primafacie.reporting.plots.bars import draw_stacked_bars
from primafacie.reporting.plots.forest import draw_forest_plot
from primafacie.reporting.plots.style import (
    COLOURS,
    GREY,
    LIGHT,
    WIDTH,
    add_legend_below,
    create_panels,
    draw_not_estimable,
    draw_placeholder,
    get_series_style,
    shorten_label,
)
from primafacie.stats.verdicts import Verdict
from primafacie.tables.expressions import label_when

GROUP_COLOURS: dict[str, str] = {
    Group.WOMEN: COLOURS[1],
    Group.MEN: COLOURS[0],
    Group.OTHER_GENDERS: COLOURS[2],
    Group.GENDER_UNKNOWN: "#999999",
    Group.UNATTRIBUTED: LIGHT,
}
MAX_LEVELS = 12
_GROUP_LINE_STYLES: dict[str, str] = {Group.MEN: "--", Group.UNATTRIBUTED: ":"}
_TEST_LABELS = {
    "p_works": "Works as independent (the paper)",
    "p_artists": "Artists, raw",
    "p_adjusted": "Artists, adjusted",
}
_MIN_P = 1e-4
_MIN_HISTOGRAM_WORKS = 20  # A smaller group's peaks would compress the y axis for men and women.


def _add_group_legend(figure: Figure, entries: list[tuple]) -> None:
    add_legend_below(figure, sorted(entries, key=lambda entry: list(Group).index(entry[1])))


def draw_filter_flow(table: pl.DataFrame) -> Figure:
    """Draw `met_flow` as stacked bars, with a panel for each stage."""
    stages = table.partition_by("stage")
    figure = Figure(figsize=(WIDTH, 0.4 + 0.5 * len(stages) + 0.25 * table.height))
    grid = figure.subplots(len(stages), squeeze=False, height_ratios=[stage.height for stage in stages])
    entries = []
    for axes, stage in zip(grid.flat, stages, strict=True):
        labels = [
            f"{shorten_label(step, 52)} (−{removed:,})" if removed else step
            for step, removed in stage["step", "removed"].rows()
        ]
        widths = {group.value: stage[group.column_name].to_numpy() for group in Group}
        annotations = [f"{total:,} ({women:,} by women)" for total, women in stage["left", "women"].rows()]
        entries += draw_stacked_bars(axes, labels, widths, GROUP_COLOURS, annotations)
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.xaxis.set_major_formatter("{x:,.0f}")
    grid.flat[-1].set_xlabel("Works left")
    _add_group_legend(figure, entries)
    return figure


def draw_representation(table: pl.DataFrame) -> Figure:
    """Draw the `MAX_LEVELS` largest levels of each dimension of `met_representation`, for its first scope."""
    table = table.filter(pl.col("scope") == table["scope"][0], pl.col("dimension") != ALL_WORKS)
    dimensions = {}
    for (dimension,), rows in table.partition_by("dimension", as_dict=True).items():
        totals = rows.group_by("level", maintain_order=True).agg(pl.sum("works"))
        if totals["level"].to_list() != [NOT_RECORDED]:
            levels = totals.filter(pl.col("works").rank("ordinal", descending=True) <= MAX_LEVELS)
            title = str(dimension).capitalize()
            if levels.height < totals.height:
                title += f" (the {MAX_LEVELS} largest of {totals.height})"
            dimensions[title] = levels, rows
    if not dimensions:
        return draw_placeholder("The works have no century, department, medium or nationality.")
    heights = [levels.height for levels, _ in dimensions.values()]
    figure = Figure(figsize=(WIDTH, 0.8 + 0.3 * len(dimensions) + 0.17 * sum(heights)))
    grid = figure.subplots(len(dimensions), squeeze=False, sharex=True, height_ratios=heights)
    entries = []
    for axes, (title, (levels, rows)) in zip(grid.flat, dimensions.items(), strict=True):
        proportions = {
            (level, group): value for level, group, value in rows["level", "group", "share"].rows()
        }
        widths = {
            group.value: np.array([proportions.get((level, group), 0) for level in levels["level"]])
            for group in Group
        }
        annotations = [
            f"{proportion:.1%} of {work_count:,}"
            for proportion, work_count in zip(widths[Group.WOMEN], levels["works"], strict=True)
        ]
        labels = [shorten_label(level, 42) for level in levels["level"]]
        entries += draw_stacked_bars(axes, labels, widths, GROUP_COLOURS, annotations)
        axes.set_title(title, loc="left")
    population = "the frame" if table["scope"][0] == Scope.FRAME else "the records"
    grid.flat[-1].set(xlim=(0, 1), xlabel=f"Share of works in {population}. On the right, the share by women")
    grid.flat[-1].xaxis.set_major_formatter(PercentFormatter(1))
    _add_group_legend(figure, entries)
    return figure


def draw_distributions(table: pl.DataFrame) -> Figure:
    """Draw `met_distributions` as histograms, with a panel for each model."""
    if table.is_empty():
        return draw_not_estimable(table)
    rows_by_model = table.partition_by("model", as_dict=True)
    has_equal_counts = len({rows["works"].sum() for rows in rows_by_model.values()}) == 1
    figure, grid = create_panels(len(rows_by_model), 2.0)
    entries: list[tuple[Artist, str]] = []
    for axes, ((model,), rows) in zip(grid, rows_by_model.items(), strict=True):
        for (group,), bins in rows.partition_by("group", as_dict=True).items():
            is_compared, work_count = group in (Group.WOMEN, Group.MEN), bins["works"].sum()
            label = f"{group} ({work_count:,})" if has_equal_counts else group
            if work_count < _MIN_HISTOGRAM_WORKS and not is_compared:
                entries.append((Line2D([], [], linestyle="none"), f"{label}: too few to draw"))
                continue
            line = axes.stairs(
                bins["share"],
                [*bins["low"], bins["high"][-1]],
                color=GREY if GROUP_COLOURS[group] == LIGHT else GROUP_COLOURS[group],
                linewidth=1.4 if is_compared else 0.8,
                linestyle=_GROUP_LINE_STYLES.get(group, "-"),
                zorder=2 + is_compared,
            )
            entries.append((line, label))
        axes.set(
            title=shorten_label(model, 40), xlabel="Composite score", ylabel="Share of the group's works"
        )
        axes.xaxis.set_major_locator(MaxNLocator(5))
    add_legend_below(figure, entries)
    return figure


def draw_equivalence(table: pl.DataFrame) -> Figure:
    """Draw each test's p in `met_equivalence` against the bound, with a panel for each model."""
    if not table["p_artists"].count():
        return draw_not_estimable(table)
    rows_by_model = table.partition_by("model", as_dict=True)
    (figure, grid), entries = create_panels(len(rows_by_model), 2.0, sharey=True), []
    for axes, ((model,), rows) in zip(grid, rows_by_model.items(), strict=True):
        for index, (column, label) in enumerate(_TEST_LABELS.items()):
            p = rows[column].cast(pl.Float64).clip(_MIN_P).to_numpy()
            (line,) = axes.plot(rows["d"], p, markersize=5.5 - index, linewidth=1, **get_series_style(index))
            entries.append((line, label))
        alpha_line = axes.axhline(rows["alpha"][0], color=GREY, linewidth=0.6, linestyle="--")
        entries.append((alpha_line, f"Equivalent below p = {rows['alpha'][0]:g}"))
        title = shorten_label(model, 32) + (" (uninformative)" if rows["reason"].count() else "")
        axes.set(title=title, yscale="log", ylim=(0.7 * _MIN_P, 1.4), xlabel="Bound, in pooled SDs (d)")
        axes.set_yticks([_MIN_P, 0.001, 0.01, 0.1, 1], [f"≤ {_MIN_P:g}", "0.001", "0.01", "0.1", "1"])
        axes.minorticks_off()
    figure.supylabel("p of equivalence")
    add_legend_below(figure, entries)
    return figure


def draw_differences(table: pl.DataFrame) -> Figure:
    """Draw `met_regression` as a forest plot in standard deviations, since models' scales differ."""
    estimate_columns = ("gap", "ci_low", "ci_high")
    fits = table.filter(pl.col("fit") != Fit.LOGIT).cast(dict.fromkeys([*estimate_columns, "d"], pl.Float64))
    scale = (pl.col("d") / pl.col("gap")).fill_nan(None).mean().over("model")
    is_uninformative = (pl.col("fit") == Fit.ADJUSTED) & (pl.col("verdict") == Verdict.UNINFORMATIVE)
    marked_model = label_when(is_uninformative.any().over("model"), "{} (uninformative)", "model")
    standardized = fits.with_columns(
        pl.col(estimate_columns) * scale, model=pl.coalesce(marked_model, "model")
    )
    label = "Composite score, men minus women, in pooled SDs (d)"
    return draw_forest_plot(standardized, row="fit", series="model", estimate="gap", label=label)


def draw_degradation(table: pl.DataFrame) -> Figure:
    """Draw `met_instrument` as a forest plot."""
    if table.is_empty():
        return draw_placeholder("Not checked: these score tables hold no scores of degraded copies.")
    return draw_forest_plot(
        table, row="prompt", series="model", estimate="fall", label="Fall in score when pixelated"
    )
