"""Stacked horizontal bar charts."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from primafacie.reporting.plots.style import GREY


def draw_stacked_bars(
    axes: Axes,
    labels: Sequence[str],
    widths: Mapping[str, np.ndarray],
    colours: Mapping[str, str],
    notes: Sequence[str],
) -> list[tuple]:
    """Draw one stacked bar for each label, and return the legend's `(artist, label)` entries.

    Args:
        axes: Where to draw.
        labels: The text on the left of each bar.
        widths: For each segment, its width in each bar.
        colours: The colour of each segment.
        notes: The text on the right of each bar, for values that are too small to read from the axis.
    """
    positions, left, entries = range(len(labels)), np.zeros(len(labels)), []
    for segment, width in widths.items():
        if width.any():
            entries.append((axes.barh(positions, width, left=left, color=colours[segment]), segment))
            left = left + width
    axes.set_yticks(positions, labels)
    right_axis = axes.secondary_yaxis("right")
    right_axis.set_yticks(positions, notes, color=GREY)
    right_axis.spines["right"].set_visible(False)
    right_axis.tick_params(length=0)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return entries
