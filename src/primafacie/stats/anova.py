"""Comparisons of the means of several groups. Units are rows, and NaN is a missing value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from primafacie.stats.descriptive import (
    MIN_STANDARD_DEVIATION,
    compute_mean,
    compute_standard_deviation,
    count_finite,
)
from primafacie.stats.resampling import (
    compute_bootstrap_means,
    compute_expanded_tail,
    compute_permutation_p,
    compute_weighted_means,
    generate_permutations,
)


def run_welch_anova(groups: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return Welch's F and p for each column, over the groups with data. NaN if one has zero variance."""
    n, means, standard_deviations = (
        np.array([statistic(group) for group in groups])
        for statistic in (count_finite, compute_mean, compute_standard_deviation)
    )
    is_used, k = n > 0, (n > 0).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        weights, means = np.where(is_used, n / standard_deviations**2, 0), np.nan_to_num(means)
        fractions = weights / weights.sum(axis=0)
        between = (weights * (means - (fractions * means).sum(axis=0)) ** 2).sum(axis=0) / (k - 1)
        imbalance = np.where(is_used, (1 - fractions) ** 2 / (n - 1), 0).sum(axis=0) / (k**2 - 1)
        f = np.where(k > 1, between / (1 + 2 * (k - 2) * imbalance), np.nan)
        return f, stats.f.sf(f, k - 1, 1 / (3 * imbalance))


@dataclass(frozen=True)
class DispersionEstimate:
    """A dispersion with its interval, and the mean (`null_value`) and p-value of its permutation test."""

    estimate: float
    ci_low: float
    ci_high: float
    null_value: float
    p: float


class GroupDispersion:
    """The sample standard deviation of the group means in each column, permuted and bootstrapped."""

    def __init__(self, groups: Sequence[np.ndarray], resample_count: int, seed: int) -> None:
        means = np.array([compute_mean(group) for group in groups])
        self.observed = means.std(axis=0, ddof=1)
        self._min_unit_counts = np.min([count_finite(group) for group in groups], axis=0)

        labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        pooled, permuted = np.concatenate(groups), []
        for block in generate_permutations(labels, resample_count, seed):
            members = ((block == label).astype(float) for label in range(len(groups)))
            permuted.append(np.std(list(compute_weighted_means(pooled, members)), axis=0, ddof=1))
        self._null_draws = np.concatenate(permuted)

        # The variance of (scale × means + errors) is a quadratic in the scale, with these coefficients.
        centred = means - means.mean(axis=0)
        total, cross, squares = np.zeros((3, resample_count, *self.observed.shape))
        for index, group in enumerate(groups):
            n = np.maximum(count_finite(group), 2)
            errors = np.nan_to_num(
                compute_bootstrap_means(group, resample_count, seed + 1 + index) - means[index]
            )
            errors *= np.sqrt(n / (n - 1))
            total, cross, squares = total + errors, cross + errors * centred[index], squares + errors**2
        self._linear = 2 * cross / (len(groups) - 1)
        self._constant = (squares - total**2 / len(groups)) / (len(groups) - 1)

    def estimate_average(self, weights: np.ndarray, alpha: float) -> DispersionEstimate:
        """Return the average of the columns' dispersions, weighted by `weights`, at level `alpha`.

        Noise inflates a dispersion, so a percentile interval would be biased upwards and never contain zero.
        The interval inverts a test instead: it contains each scale of the observed means that, with
        resampled noise, could produce the estimate.
        """
        is_used = weights > 0
        weights, observed = weights[is_used] / weights.sum(), self.observed[is_used]
        linear, constant = self._linear[:, is_used], self._constant[:, is_used]
        estimate, null = float(observed @ weights), self._null_draws[:, is_used] @ weights

        def compute_quantile(scale: float, probability: float) -> float:
            variances = np.maximum((scale * observed) ** 2 + scale * linear + constant, 0)
            return float(np.quantile(np.sqrt(variances) @ weights, probability))

        def find_bound(probability: float, target: float) -> float:
            if estimate < MIN_STANDARD_DEVIATION or compute_quantile(0, probability) >= target:
                return 0.0
            upper = 2.0
            while compute_quantile(upper, probability) < target:
                upper *= 2
            scale = optimize.brentq(
                lambda scale: compute_quantile(scale, probability) - target, 0, upper, xtol=1e-9
            )
            return estimate * round(scale, 5)

        tail = float(compute_expanded_tail(alpha, self._min_unit_counts[is_used].min()))
        # An estimate below the null median must not collapse the interval to zero width.
        low, high = find_bound(1 - tail, estimate), find_bound(tail, max(estimate, compute_quantile(0, 0.5)))
        p = float(compute_permutation_p(estimate - MIN_STANDARD_DEVIATION, null))
        return DispersionEstimate(
            estimate, min(low, estimate), max(high, estimate), float(compute_mean(null)), p
        )
