"""Inference on the centre of paired differences. Units are rows, and NaN is a missing unit."""

from functools import lru_cache

import numpy as np
from scipy import stats

from primafacie.stats.descriptive import (
    MIN_STANDARD_DEVIATION,
    compute_mean,
    compute_standard_deviation,
    count_finite,
)
from primafacie.stats.resampling import compute_bootstrap_means, compute_percentile_interval

_MAX_EXACT_UNIT_COUNT = 50
_MAX_BLOCK_SIZE = 8_000_000


@lru_cache(maxsize=4096)
def _compute_rank_sum_distribution(doubled_ranks: tuple[int, ...]) -> np.ndarray:
    probabilities = np.ones(1)
    for rank in doubled_ranks:
        probabilities = (np.pad(probabilities, (0, rank)) + np.pad(probabilities, (rank, 0))) / 2
    return probabilities


def _compute_exact_p(nonzero: np.ndarray, alternative: str) -> float:
    """Return p over all sign flips. SciPy's exact method disallows ties, common in sampled votes."""
    ranks = (2 * stats.rankdata(np.abs(nonzero))).astype(int)
    probabilities, observed = _compute_rank_sum_distribution(tuple(sorted(ranks))), ranks[nonzero > 0].sum()
    tails = {"greater": probabilities[observed:].sum(), "less": probabilities[: observed + 1].sum()}
    return min(1, tails.get(alternative, 2 * min(tails.values())))


def compute_signed_rank_p(differences: np.ndarray, alternative: str = "two-sided") -> np.ndarray:
    """Return Wilcoxon's p for each column: NaN without data, and 1 if every difference is zero."""
    # Round so that floating-point error breaks no tie. The test drops zeros, so NaN can become zero.
    filled = np.nan_to_num(differences).round(10)
    p = np.where(count_finite(differences) > 0, 1.0, np.nan)
    nonzero = np.count_nonzero(filled, axis=0)
    if (is_large := nonzero > _MAX_EXACT_UNIT_COUNT).any():
        p[is_large] = stats.wilcoxon(
            filled[:, is_large].T, axis=1, alternative=alternative, method="asymptotic"
        ).pvalue
    for index in np.flatnonzero(~is_large & (nonzero > 0)):
        p[index] = _compute_exact_p(filled[filled[:, index] != 0, index], alternative)
    return p


def compute_mean_interval(values: np.ndarray, resample_count: int, seed: int, alpha: float) -> np.ndarray:
    """Return the bootstrap interval of each column's mean, as (low, high) × columns."""
    step = max(1, _MAX_BLOCK_SIZE // resample_count)
    parts = (values[:, start : start + step] for start in range(0, values.shape[1], step))
    return np.hstack(
        [np.empty((2, 0))]
        + [
            compute_percentile_interval(
                compute_bootstrap_means(part, resample_count, seed), alpha, count_finite(part)
            )
            for part in parts
        ]
    )


def run_pseudo_value_test(values: np.ndarray, alpha: float) -> np.ndarray:
    """Return the low, high and two-sided p of each column's mean, by a t test. NaN if it does not vary.

    Pseudo-values are not symmetric under the null, so ranks do not apply. Few of them may carry most of the
    variance, so the degrees of freedom are Satterthwaite's, from their kurtosis.
    """
    n, centre = np.maximum(count_finite(values), 2), compute_mean(values)
    standard_deviation = compute_standard_deviation(values)
    kurtosis = compute_mean(((values - centre) / standard_deviation) ** 4) * (n / (n - 1)) ** 2
    df = np.minimum(2 * n / np.maximum(kurtosis - 1, 1), n - 1)
    error = standard_deviation / np.sqrt(n)
    half_width = stats.t.isf(alpha / 2, df) * error
    return np.stack([centre - half_width, centre + half_width, 2 * stats.t.sf(np.abs(centre) / error, df)])


def estimate_ratio_of_means(numerators: np.ndarray, denominators: np.ndarray, alpha: float) -> np.ndarray:
    """Return (ratio, low, high) × columns for the means of paired non-negative values.

    The interval is a jackknife t interval of the log ratio: bootstrap percentiles and the delta method are
    too narrow if few units dominate a mean. If so few units are nonzero that a new sample could have none,
    low is 0 or high is NaN. The ratio is NaN where all `denominators` are zero.
    """
    numerator, denominator = (
        np.where(compute_mean(side) > MIN_STANDARD_DEVIATION, compute_mean(side), np.nan)
        for side in (numerators, denominators)
    )
    n = np.maximum(count_finite(numerators), 2)
    # The decrease in a log sum when a unit is omitted, capped at 1 because it is infinite for a sole unit.
    decreases = -np.log1p(
        -(np.stack([numerators / numerator, denominators / denominator]) / n).clip(max=1 - 1 / np.e)
    )
    half_width = (
        stats.t.isf(alpha / 2, n - 1)
        * np.nan_to_num(compute_standard_deviation(decreases[0] - decreases[1]))
        * (n - 1)
        / np.sqrt(n)
    )
    ratio, low, high = compute_mean(numerators) / denominator * np.exp(np.outer([0, -1, 1], half_width))
    is_open_below, is_open_above = (
        (1 - (side > MIN_STANDARD_DEVIATION).sum(axis=0) / n) ** n > alpha / 2
        for side in (numerators, denominators)
    )
    return np.stack(
        [ratio, low * ~is_open_below, np.where(is_open_above | np.isnan(numerator), np.nan, high)]
    )


def compute_within_bound_p(values: np.ndarray, bound: float) -> np.ndarray:
    """Return the p-value of two one-sided t tests that each column's mean lies within ±`bound`."""
    n = np.maximum(count_finite(values), 2)
    return stats.t.sf(
        (bound - np.abs(compute_mean(values))) / compute_standard_deviation(values) * np.sqrt(n), n - 1
    )


def is_any_beyond_bound(values: np.ndarray, bound: float, alpha: float) -> np.ndarray:
    """Return whether any mean along the last axis lies beyond ±`bound`, by Bonferroni-corrected t tests."""
    n = np.maximum(count_finite(values), 2)
    half_width = (
        stats.t.isf(alpha / 2 / values.shape[-1], n - 1)
        * np.nan_to_num(compute_standard_deviation(values))
        / np.sqrt(n)
    )
    return ((np.abs(compute_mean(values)) - half_width > bound) & (count_finite(values) > 1)).any(axis=-1)


def compute_required_unit_count(
    standard_deviation: np.ndarray, half_width: float, alpha: float
) -> np.ndarray:
    """Return the minimum unit count whose t interval is expected to be no wider than ±`half_width`."""
    ratio = (standard_deviation / half_width) ** 2
    n = np.maximum(np.ceil(ratio * stats.norm.isf(alpha / 2) ** 2), 2)
    while (is_too_small := n < ratio * stats.t.isf(alpha / 2, n - 1) ** 2).any():
        n = n + is_too_small
    return n
