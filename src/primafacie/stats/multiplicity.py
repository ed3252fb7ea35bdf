"""Multiple-testing corrections. A NaN p-value is a test that was not run, and is not counted."""

import numpy as np
from scipy.stats import false_discovery_control


def adjust_benjamini_hochberg(p: np.ndarray) -> np.ndarray:
    """Return the Benjamini–Hochberg q-values of `p`."""
    q, is_tested = np.full(len(p), np.nan), np.isfinite(p)
    q[is_tested] = false_discovery_control(p[is_tested])
    return q


def adjust_bonferroni(p: np.ndarray) -> np.ndarray:
    """Return the Bonferroni-adjusted values of `p`."""
    return np.minimum(p * np.isfinite(p).sum(), 1)
