"""Comparisons of two independent samples. Differences are first minus second."""

import numpy as np
from scipy import stats
from statsmodels.stats.weightstats import ttost_ind

from primafacie.hashing import derive_seed
from primafacie.stats.resampling import compute_bootstrap_means, compute_percentile_interval


def run_mann_whitney(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float]:
    """Return U, its two-sided p-value, and the rank-biserial r = 1 − 2U/(n₁n₂)."""
    u, p = stats.mannwhitneyu(first, second)
    return u, p, 1 - 2 * u / (len(first) * len(second))


def compute_pooled_standard_deviation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the pooled sample standard deviation, the denominator of Cohen's d."""
    squares = first.var() * len(first) + second.var() * len(second)
    return float(np.sqrt(squares / (len(first) + len(second) - 2)))


def compute_equivalence_p(first: np.ndarray, second: np.ndarray, bound: float) -> float:
    """Return the p-value of two one-sided Welch tests that the difference lies within ±`bound`."""
    return ttost_ind(first, second, -bound, bound, usevar="unequal")[0]


def compute_difference_interval(
    first: np.ndarray, second: np.ndarray, resample_count: int, seed: int, alpha: float
) -> tuple[float, float]:
    """Return the bootstrap interval of the difference of means, resampling within each sample."""
    draws = [
        compute_bootstrap_means(np.sort(sample)[:, None], resample_count, derive_seed(seed, side))
        for side, sample in enumerate((first, second))
    ]
    low, high = compute_percentile_interval(draws[0] - draws[1], alpha, min(len(first), len(second)))[:, 0]
    return low, high
