"""The colour-blind-safe style of every figure, and helpers for layout and saving."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import polars as pl
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from primafacie.tables.writer import get_caveats

# Okabe and Ito's palette. Markers vary with it, so colour is never the only cue.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = ["o", "s", "^", "D", "v", "P", "X"]
GREY = "#666666"
LIGHT = "#E4E4E4"
DIVERGING = "RdBu"  # ColorBrewer's, also safe
WIDTH = 7.0  # inches: a journal's full text width
MAX_ROWS = 100  # A longer figure fits no page; its table has the rest.
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "figure.constrained_layout.use": True,
    "figure.labelsize": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "text.parse_math": False,  # Users' labels stay text.
}
_LAYOUT_CALLBACKS: dict[Figure, list[Callable[[], None]]] = {}


def get_series_style(index: int) -> dict:
    """Return the `color` and `marker` of the series at `index`."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[(index + index // len(COLOURS)) % len(MARKERS)],
    }


def shorten_label(label: object, max_length: int = 48) -> str:
    """Return `label` on one line of at most `max_length` characters, keeping its start and its end."""
    text = " ".join(str(label).split())
    tail_length = max_length // 3
    return (
        text if len(text) <= max_length else f"{text[: max_length - tail_length - 1]}…{text[-tail_length:]}"
    )


def add_legend_below(figure: Figure, entries: Iterable[tuple[Any, object]]) -> None:
    """Add a legend of the distinct labels of `(artist, label)` entries, in as few rows as fit."""
    handles = {shorten_label(label, 60): artist for artist, label in entries}
    row_count = math.ceil(len(handles) / max(1, 105 // (max(map(len, handles)) + 8)))
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=math.ceil(len(handles) / row_count)
    )


def create_panels(count: int, height: float, **subplot_options: Any) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes, two in each row of `height` inches."""
    column_count = min(2, count)
    row_count = math.ceil(count / column_count)
    figure = Figure(figsize=(WIDTH, 0.9 + height * row_count))
    grid = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_options).flat)
    for index in range(count, len(grid)):
        grid[index].remove()
        grid[index - column_count].tick_params(labelbottom=True)
    return figure, grid[:count]


def draw_placeholder(text: str) -> Figure:
    """Return a figure that shows only `text`, for a table with nothing to plot."""
    lines = textwrap.wrap(text, 100)
    figure = Figure(figsize=(WIDTH, 0.5 + 0.15 * len(lines)))
    axes = figure.subplots()
    axes.set_axis_off()
    axes.text(0.5, 0.5, "\n".join(lines), ha="center", va="center", color=GREY)
    return figure


def draw_not_estimable(table: pl.DataFrame) -> Figure:
    """Return the placeholder for a table with no estimate, which shows its first `reason`."""
    reasons = table["reason"].drop_nulls() if "reason" in table else pl.Series()
    return draw_placeholder(
        f"Not estimable: {reasons[0] if len(reasons) else 'there is nothing to compare'}."
    )


def build_figure(
    draw: Callable[[pl.DataFrame], Figure], table: pl.DataFrame, caveats: Iterable[str] = ()
) -> Figure:
    """Return `draw(table)` with the caveats as its title and its layout frozen. Call it within `STYLE`."""
    figure = draw(table)
    if lines := textwrap.wrap("; ".join(sorted({*caveats, *get_caveats(table)})), 95):
        figure.set_figheight(figure.get_figheight() + 0.15 * len(lines))
        figure.suptitle("\n".join(lines), color=COLOURS[1], weight="bold", size=8)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine("none")
    for callback in _LAYOUT_CALLBACKS.pop(figure, []):
        callback()
    return figure


def call_after_layout(figure: Figure, callback: Callable[[], None]) -> None:
    """Make `build_figure` call `callback` once the axes of `figure` have their final size."""
    _LAYOUT_CALLBACKS.setdefault(figure, []).append(callback)


def save_figure(
    draw: Callable[[pl.DataFrame], Figure],
    table: pl.DataFrame,
    output_paths: Sequence[str],
    caveats: Iterable[str] = (),
) -> None:
    """Draw a table and save the figure.

    Args:
        draw: Maps the table to a figure.
        table: The published table.
        output_paths: The files to write. Their suffixes select the formats.
        caveats: Caveats in addition to the table's, for an empty table, which cannot carry any.
    """
    with mpl.rc_context(STYLE):
        figure = build_figure(draw, table, caveats)
        for output_path in output_paths:
            figure.savefig(
                output_path, metadata={"CreationDate": None} if Path(output_path).suffix == ".pdf" else None
            )
