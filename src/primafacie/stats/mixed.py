"""A random-intercept linear model, fitted by REML from sufficient statistics."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from primafacie.stats.descriptive import MIN_STANDARD_DEVIATION


class ClusteredErrors:
    """CR2 standard errors from each unit's information and score. CR0 is biased low with few units."""

    def __init__(self, information: np.ndarray, scores: np.ndarray) -> None:
        self._root = np.linalg.cholesky(np.linalg.inv(information.sum(axis=0)))
        self._leverage = self._root.T @ information @ self._root
        values, vectors = np.linalg.eigh(self._leverage)
        self._inflation = vectors / np.sqrt(np.maximum(1 - values, 1e-8))[:, None] @ vectors.mT
        influences = (self._inflation @ (scores @ self._root)[..., None])[..., 0] @ self._root.T
        self.covariance = influences.T @ influences

    def compute_degrees_of_freedom(self, contrasts: np.ndarray) -> float:
        """Return Tipton and Pustejovsky's Wishart degrees of freedom for the covariance of `contrasts`.

        For one contrast they are Satterthwaite's, and with complete data the unit count minus one.
        """
        inflated = self._inflation @ np.linalg.qr((contrasts @ self._root).T)[0]
        shared = self._leverage @ inflated
        diagonal, overlap = inflated.mT @ shared, shared.mT @ shared

        def compute_variance(blocks: np.ndarray) -> float:
            return (blocks**2).sum() + (np.trace(blocks, axis1=1, axis2=2) ** 2).sum()

        # The same sum over every two units' sharedᵀ·shared, without forming them.
        products = np.tensordot(shared, shared, (0, 0))
        pair_sum = (products * (products + products.swapaxes(1, 3))).sum()
        size = len(contrasts)
        return (
            size * (size + 1) / (pair_sum - compute_variance(overlap) + compute_variance(diagonal - overlap))
        )


@dataclass(frozen=True)
class RandomInterceptFit:
    """A fitted model. A `term` is a slice of `coefficients`."""

    coefficients: np.ndarray
    unit_variance: float
    residual_variance: float
    residual_df: int
    covariance: np.ndarray
    """The model-based covariance of `coefficients`."""
    errors: ClusteredErrors
    """Cluster-robust errors, which stay valid if units differ in more than their intercept."""

    def _compute_wald_statistic(self, term: slice, covariance: np.ndarray) -> float:
        tested, block = self.coefficients[term], covariance[term, term]
        variances = np.linalg.eigvalsh(block)
        # If few units vary, the block is singular up to rounding error.
        if variances[0] <= max(MIN_STANDARD_DEVIATION**2, 1e-12 * variances[-1]):
            return np.nan
        return float(tested @ np.linalg.solve(block, tested))

    def compute_partial_eta_squared(self, term: slice) -> float:
        """Return the partial η² of `term`, from the model-based covariance."""
        wald = self._compute_wald_statistic(term, self.covariance)
        return wald / (wald + self.residual_df)

    def test_term(self, term: slice) -> tuple[float, float]:
        """Return Hotelling's F and its p-value for `term`, or NaN if there are too few units."""
        contrasts = np.eye(len(self.coefficients))[term]
        size, df = len(contrasts), round(self.errors.compute_degrees_of_freedom(contrasts), 9)
        if df <= size - 1:
            return np.nan, np.nan
        f = self._compute_wald_statistic(term, self.errors.covariance) * (df - size + 1) / (size * df)
        return f, stats.f.sf(f, size, df - size + 1)

    def estimate_contrast(self, term: slice, weights: np.ndarray, alpha: float) -> tuple[float, float, float]:
        """Return the sum of the coefficients of `term` times `weights`, and its lower and upper bound."""
        contrast = weights @ np.eye(len(self.coefficients))[term]
        centre, error = contrast @ self.coefficients, abs(contrast @ self.errors.covariance @ contrast) ** 0.5
        half_width = error * stats.t.isf(alpha / 2, self.errors.compute_degrees_of_freedom(contrast[None]))
        return centre, centre - half_width, centre + half_width


def fit_random_intercept(
    design: np.ndarray, counts: np.ndarray, sums: np.ndarray, sum_of_squares: float
) -> RandomInterceptFit | None:
    """Fit the model by REML.

    Args:
        design: Cells × terms.
        counts: The number of observations, as units × cells.
        sums: The sum of the outcome, as units × cells.
        sum_of_squares: The sum of the squared outcome over all observations.

    Returns:
        The fit, or None if `design` is rank deficient or no residual variance remains.
    """
    sizes, totals, unit_design = counts.sum(axis=1), sums.sum(axis=1), counts @ design
    gram, moment = design.T * counts.sum(axis=0) @ design, sums.sum(axis=0) @ design
    unit_count, term_count = int((sizes > 0).sum()), design.shape[1]
    df = int(sizes.sum()) - term_count
    if unit_count < 2 or df < unit_count or np.linalg.matrix_rank(gram) < term_count:
        return None

    def solve_gls(ratio: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        shrink = ratio / (1 + ratio * sizes)
        information = gram - unit_design.T * shrink @ unit_design
        score = moment - (shrink * totals) @ unit_design
        beta = np.linalg.solve(information, score)
        return shrink, information, beta, sum_of_squares - shrink @ totals**2 - beta @ score

    def compute_gradient(ratio: float) -> float:
        """Return the derivative of the REML deviance. Root finding is more precise than minimization."""
        _, information, beta, residual = solve_gls(ratio)
        damping = 1 / (1 + ratio * sizes)
        leverage = (unit_design @ np.linalg.inv(information) * unit_design).sum(axis=1)
        return sizes @ damping - damping**2 @ (leverage + df * (totals - unit_design @ beta) ** 2 / residual)

    max_ratio = 1e6
    if solve_gls(max_ratio)[3] <= 1e-10 * sum_of_squares or compute_gradient(max_ratio) <= 0:
        return None
    ratio = (
        0.0
        if compute_gradient(0) >= 0
        else optimize.brentq(compute_gradient, 0, max_ratio, xtol=1e-16, maxiter=500)
    )
    shrink, information, beta, residual = solve_gls(ratio)
    residuals = sums - counts * (design @ beta)
    scores = residuals @ design - (shrink * residuals.sum(axis=1))[:, None] * unit_design
    unit_information = np.tensordot(counts, design[:, :, None] * design[:, None], 1)
    unit_information -= shrink[:, None, None] * unit_design[:, :, None] * unit_design[:, None]
    covariance, errors = np.linalg.inv(information) * residual / df, ClusteredErrors(unit_information, scores)
    return RandomInterceptFit(beta, ratio * residual / df, residual / df, df, covariance, errors)
