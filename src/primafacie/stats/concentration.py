"""The concentration of a sum in its largest items. Items lie along the last axis."""

import numpy as np


def compute_cumulative_fractions(magnitudes: np.ndarray) -> np.ndarray:
    """Return the cumulative fraction of the sum, with the items in descending order."""
    cumulative = np.sort(magnitudes, axis=-1)[..., ::-1].cumsum(axis=-1)
    with np.errstate(invalid="ignore"):
        return cumulative / cumulative[..., -1:]


def count_items_to_reach(magnitudes: np.ndarray, fraction: float) -> np.ndarray:
    """Return the minimum number of items that reach `fraction` of the sum. NaN where the sum is zero."""
    fractions = compute_cumulative_fractions(magnitudes)
    return np.where(np.isfinite(fractions[..., -1]), (fractions < fraction - 1e-12).sum(axis=-1) + 1, np.nan)


def sample_null_magnitudes(item_count: int, draw_count: int, seed: int) -> np.ndarray:
    """Return draws × items of standard normal magnitudes, the baseline in which no item is exceptional."""
    return np.abs(np.random.default_rng(seed).standard_normal((draw_count, item_count)))
