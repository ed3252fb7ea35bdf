"""Descriptive statistics that skip NaN, and return NaN without a warning where no value remains."""

import numpy as np

Axis = int | tuple[int, ...]
MIN_STANDARD_DEVIATION = 1e-11
"""A standard deviation below this is rounding error."""


def count_finite(values: np.ndarray, axis: Axis = 0) -> np.ndarray:
    """Return the number of finite values along `axis`."""
    return np.isfinite(values).sum(axis=axis)


def compute_mean(values: np.ndarray, axis: Axis = 0) -> np.ndarray:
    """Return the mean of the finite values along `axis`."""
    is_present = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.where(is_present, values, 0).sum(axis=axis) / is_present.sum(axis=axis)


def compute_standard_deviation(values: np.ndarray) -> np.ndarray:
    """Return each column's sample standard deviation, or NaN if it is below `MIN_STANDARD_DEVIATION`."""
    n = count_finite(values)
    standard_deviation = np.sqrt(
        compute_mean((values - compute_mean(values)) ** 2) * n / np.maximum(n - 1, 1)
    )
    return np.where(standard_deviation > MIN_STANDARD_DEVIATION, standard_deviation, np.nan)
