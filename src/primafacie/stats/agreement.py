"""Inter-rater agreement. The last two axes are raters × items, and any leading axes are draws."""

import numpy as np
from scipy.stats import rankdata

from primafacie.stats.descriptive import MIN_STANDARD_DEVIATION


def _centre(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=-1, keepdims=True)


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > MIN_STANDARD_DEVIATION**2, denominator, np.nan)


def rank_scores(scores: np.ndarray) -> np.ndarray:
    """Return the ranks along the last axis, after rounding so that floating-point error breaks no tie."""
    return rankdata(scores.round(10), axis=-1)


def compute_slope(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the least-squares slope of `y` on `x` along the last axis."""
    return _divide_or_nan((_centre(x) * _centre(y)).sum(axis=-1), (_centre(x) ** 2).sum(axis=-1))


def compute_correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return Pearson's r along the last axis."""
    return np.sign(forward := compute_slope(x, y)) * np.sqrt(forward * compute_slope(y, x))


def compute_kendall_w(scores: np.ndarray) -> np.ndarray:
    """Return Kendall's W, corrected for ties."""
    ranks = _centre(rank_scores(scores))
    return _divide_or_nan(
        (ranks.sum(axis=-2) ** 2).sum(axis=-1), scores.shape[-2] * (ranks**2).sum(axis=(-2, -1))
    )


def compute_icc_2_1(scores: np.ndarray) -> np.ndarray:
    """Return Shrout and Fleiss's ICC(2,1): the absolute agreement of single raters."""
    raters, items = scores.shape[-2:]
    between_items = raters * scores.mean(axis=-2).var(axis=-1, ddof=1)
    between_raters = items * scores.mean(axis=-1).var(axis=-1, ddof=1)
    residuals = _centre(scores - scores.mean(axis=-2, keepdims=True))
    error = (residuals**2).sum(axis=(-2, -1)) / ((raters - 1) * (items - 1))
    total = between_items + (raters - 1) * error + raters * (between_raters - error) / items
    return _divide_or_nan(between_items - error, total)
