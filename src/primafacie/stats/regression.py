"""Covariate-adjusted regression coefficients, with standard errors that are valid for few clusters."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import statsmodels.api as sm
from scipy import stats

from primafacie.stats.resampling import compute_permutation_p, generate_permutations

_TOLERANCE = 1e-8


@dataclass(frozen=True)
class DifferenceEstimate:
    """An estimate, tested against a t distribution or against `null_draws`, whichever has heavier tails."""

    estimate: float
    standard_error: float
    degrees_of_freedom: float
    null_draws: np.ndarray | None = None

    def _compute_tail_probability(self, t: float, side: int) -> float:
        permutation_value = 0 if self.null_draws is None else compute_permutation_p(t, side * self.null_draws)
        return float(max(stats.t.sf(t, self.degrees_of_freedom), permutation_value))

    @property
    def p(self) -> float:
        """The two-sided p-value."""
        t = abs(self.estimate) / self.standard_error
        permutation_value = (
            0 if self.null_draws is None else compute_permutation_p(t, np.abs(self.null_draws))
        )
        return float(max(2 * stats.t.sf(t, self.degrees_of_freedom), permutation_value))

    def _compute_critical_value(self, alpha: float) -> float:
        """Return the |t| above which `p < alpha`, provided that there are enough `null_draws`."""
        permutation_value = 0
        if self.null_draws is not None:
            allowed = max(int(np.ceil(alpha * (len(self.null_draws) + 1) - _TOLERANCE)) - 2, 0)
            permutation_value = np.sort(np.abs(self.null_draws))[-1 - allowed]
        return float(max(stats.t.isf(alpha / 2, self.degrees_of_freedom), permutation_value))

    def compute_interval(self, alpha: float) -> tuple[float, float]:
        """Return the confidence interval that covers `1 - alpha`."""
        half_width = self._compute_critical_value(alpha) * self.standard_error
        return self.estimate - half_width, self.estimate + half_width

    def compute_within_bound_p(self, bound: float) -> float:
        """Return the p-value of two one-sided tests that the true value lies within ±`bound`."""
        return max(
            self._compute_tail_probability((bound + side * self.estimate) / self.standard_error, side)
            for side in (1, -1)
        )

    def compute_detectable_difference(self, alpha: float) -> float:
        """Return the smallest true difference that the test detects with a power of 80%."""
        return float(
            (self._compute_critical_value(alpha) + stats.t.ppf(0.8, self.degrees_of_freedom))
            * self.standard_error
        )


def _build_basis(columns: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return an orthonormal basis, and the indexes of the columns independent of those before them."""
    vectors = np.empty(columns.shape[::-1])
    kept: list[int] = []
    for index, column in enumerate(np.ascontiguousarray(columns.T)):
        basis = vectors[: len(kept)]
        residual = column - basis @ column @ basis
        residual -= basis @ residual @ basis
        if (length := np.linalg.norm(residual)) > _TOLERANCE * np.linalg.norm(column):
            vectors[len(kept)] = residual / length
            kept.append(index)
    return vectors[: len(kept)].T, kept


def _add_intercept(covariates: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(covariates)), covariates])


def _compute_influences(basis: np.ndarray, term: np.ndarray, clusters: np.ndarray) -> np.ndarray | None:
    """Return `term` times (I − H)^(−1/2) in each cluster, or None if a cluster has leverage 1 on it."""
    slack = 1 - (basis**2).sum(axis=1)
    if np.abs(term[slack < _TOLERANCE]).max(initial=0) > 1e-6:
        return None
    scaled = term / np.sqrt(np.maximum(slack, _TOLERANCE))
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    for end, size in zip(sizes.cumsum()[sizes > 1], sizes[sizes > 1], strict=True):
        rows = order[end - size : end]
        directions, singular, _ = np.linalg.svd(basis[rows], full_matrices=False)
        along, slack = directions.T @ term[rows], 1 - singular**2
        if np.abs(along[slack < _TOLERANCE]).max(initial=0) > 1e-6:
            return None
        scaled[rows] = term[rows] + directions @ (along * (np.maximum(slack, _TOLERANCE) ** -0.5 - 1))
    return scaled


def estimate_clustered_difference(
    outcome: np.ndarray,
    term: np.ndarray,
    covariates: np.ndarray,
    clusters: np.ndarray,
    weights: np.ndarray | None = None,
) -> DifferenceEstimate | None:
    """Estimate the coefficient of `term` with CR2 errors and Bell–McCaffrey degrees of freedom.

    Args:
        outcome: One value for each row.
        term: The predictor of interest.
        covariates: Rows × covariates, without an intercept.
        clusters: Each row's cluster index, counted from 0.
        weights: Each row's weight. By default equal.

    Returns:
        The estimate, or None if `term` is collinear with `covariates` or the fit is exact.
    """
    root = np.ones(len(outcome)) if weights is None else np.sqrt(weights)
    design = np.column_stack([_add_intercept(covariates), term]) * root[:, None]
    basis, kept = _build_basis(design)
    if kept[-1] != design.shape[1] - 1 or len(outcome) <= len(kept):
        return None
    outcome, direction = outcome * root, basis[:, -1]
    if (influence := _compute_influences(basis, direction, clusters)) is None:
        return None
    residual, scale = outcome - basis @ (basis.T @ outcome), direction @ design[:, -1]
    error = np.linalg.norm(np.bincount(clusters, influence * residual))
    if error <= 1e-12 * np.linalg.norm(outcome):
        return None
    # Satterthwaite's tr(Ω)²/tr(Ω²) for Ω = diag(diagonal) − shared·sharedᵀ, without forming Ω.
    diagonal = np.bincount(clusters, influence**2)
    shared = np.column_stack([np.bincount(clusters, influence * column) for column in basis.T])
    lengths = (shared**2).sum(axis=1)
    squares = diagonal @ diagonal - 2 * diagonal @ lengths + ((shared.T @ shared) ** 2).sum()
    return DifferenceEstimate(
        direction @ outcome / scale, error / scale, (diagonal - lengths).sum() ** 2 / squares
    )


def estimate_permuted_difference(
    outcome: np.ndarray, term: np.ndarray, covariates: np.ndarray, resample_count: int, seed: int
) -> DifferenceEstimate | None:
    """Like `estimate_clustered_difference` for independent rows, with a permutation distribution of t.

    Permuting `term` is exact for skewed outcomes, and the t distribution is valid for unequal variances.
    """
    if (
        difference := estimate_clustered_difference(outcome, term, covariates, np.arange(len(outcome)))
    ) is None:
        return None
    basis, _ = _build_basis(_add_intercept(covariates))
    outcome, slack = outcome - basis @ (basis.T @ outcome), 1 - (basis**2).sum(axis=1)
    draws = []
    for labels in generate_permutations(term.astype(float), resample_count, seed):
        labels -= labels @ basis @ basis.T
        lengths = np.linalg.norm(labels, axis=1, keepdims=True)
        directions = (labels / np.maximum(lengths, _TOLERANCE))[lengths[:, 0] > 1e-6]
        effects, squares = directions @ outcome, directions**2
        residuals = outcome - effects[:, None] * directions
        variances = (squares * residuals**2 / np.maximum(slack - squares, _TOLERANCE)).sum(axis=1)
        draws.append(effects / np.sqrt(np.maximum(variances, 1e-300)))
    return replace(difference, null_draws=np.concatenate(draws))


def compute_cluster_means(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Average rows × columns into clusters × columns."""
    sizes = np.bincount(clusters)
    sums = np.zeros((len(sizes), values.shape[1]))
    np.add.at(sums, clusters, values)
    return sums / sizes[:, None]


def fit_coefficients(
    outcome: np.ndarray, terms: Mapping[str, np.ndarray], alpha: float, *, huber: bool = False
) -> list[dict[str, Any]]:
    """Return a row for each coefficient of least squares with HC3 errors, or of Huber's robust fit.

    Rows are treated as independent. A term that is collinear with earlier ones is dropped, as is a row with
    leverage 1.
    """
    names, design = ["intercept", *terms], _add_intercept(np.column_stack(list(terms.values())))
    rows = (_build_basis(design)[0] ** 2).sum(axis=1) < 1 - _TOLERANCE
    kept = _build_basis(design[rows])[1]
    if rows.sum() <= len(kept) or not np.ptp(outcome[rows]):
        return []
    data = outcome[rows], design[np.ix_(rows, kept)]
    with warnings.catch_warnings(action="ignore"):
        fit = sm.RLM(*data, M=sm.robust.norms.HuberT()).fit() if huber else sm.OLS(*data).fit(cov_type="HC3")
        estimates = zip(kept, fit.params, fit.conf_int(alpha), fit.pvalues, strict=True)
    fit_statistics = {"n": int(rows.sum()), "r_squared": None if huber else fit.rsquared}
    return [
        {"term": names[index], "coefficient": value, "ci_low": low, "ci_high": high, "p": p} | fit_statistics
        for index, value, (low, high), p in estimates
    ]
