"""The named axes of a panel's arrays, and the reductions over them."""

from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np
import polars as pl

from primafacie.stats.descriptive import compute_mean

type Reduction = Callable[[np.ndarray], np.ndarray]
"""From units × models × treatments × scenarios to units × models × items."""


class PanelAxis(IntEnum):
    """The axes of a panel's arrays. A `Reduction` replaces the last two by `ITEM`, the rows of a table."""

    UNIT = 0
    MODEL = 1
    TREATMENT = 2
    SCENARIO = 3
    ITEM = 2


def select_along(
    values: np.ndarray, axis: PanelAxis, index: int | slice | Sequence[int] | np.ndarray
) -> np.ndarray:
    """Index `values` along `axis` by position, slice or mask. An integer `index` removes the axis."""
    key: tuple = (*[slice(None)] * axis, index)
    return values[key]


def average_scenarios(shifts: np.ndarray) -> np.ndarray:
    """Reduce `shifts` to one item for each treatment."""
    return compute_mean(shifts, PanelAxis.SCENARIO)


def average_treatments(shifts: np.ndarray) -> np.ndarray:
    """Reduce `shifts` to one item for each scenario."""
    return compute_mean(shifts, PanelAxis.TREATMENT)


def flatten_scenarios(shifts: np.ndarray) -> np.ndarray:
    """Reshape `shifts` to one item for each treatment × scenario."""
    return shifts.reshape(*shifts.shape[: PanelAxis.ITEM], -1)


def average_by_category(
    categories: pl.Series, values: np.ndarray, axis: PanelAxis = PanelAxis.ITEM
) -> np.ndarray:
    """Reduce `values` to one item for each category, in sorted order.

    Args:
        categories: The category of each index along `axis`.
        values: Units × models × further axes, all of which are averaged.
        axis: The axis that `categories` labels.
    """
    values = values.swapaxes(PanelAxis.ITEM, axis)
    averaged_axes = tuple(range(PanelAxis.ITEM, values.ndim))
    means = [
        compute_mean(select_along(values, PanelAxis.ITEM, (categories == name).to_numpy()), averaged_axes)
        for name in categories.unique().sort()
    ]
    return np.stack(means, axis=PanelAxis.ITEM) if means else np.empty((*values.shape[: PanelAxis.ITEM], 0))
