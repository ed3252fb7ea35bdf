"""Bootstraps and permutations as matrix products. Units are rows, and NaN is a missing value.

Draws depend on the seed and on the order of the units, so callers sort their units by name.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import special

_MAX_BLOCK_SIZE = 4_000_000


def _generate_block_sizes(resample_count: int, unit_count: int) -> Iterator[int]:
    size = max(1, _MAX_BLOCK_SIZE // max(unit_count, 1))
    for start in range(0, resample_count, size):
        yield min(size, resample_count - start)


def generate_bootstrap_weights(unit_count: int, resample_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield blocks of resamples × units with the number of times that each unit was drawn."""
    rng = np.random.default_rng(seed)
    for size in _generate_block_sizes(resample_count, unit_count):
        drawn = rng.integers(unit_count, size=(size, unit_count)) + unit_count * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=size * unit_count).reshape(size, unit_count).astype(float)


def generate_permutations(labels: np.ndarray, resample_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield blocks of resamples × units, each row a permutation of `labels`."""
    rng = np.random.default_rng(seed)
    for size in _generate_block_sizes(resample_count, len(labels)):
        yield rng.permuted(np.tile(labels, (size, 1)), axis=1)


def compute_permutation_p(observed: np.ndarray | float, null_draws: np.ndarray) -> np.ndarray:
    """Return the fraction of `null_draws` at least as large as `observed`, which counts as one draw.

    A NaN draw counts as large, which is conservative.
    """
    return (1 + (~(null_draws < observed - 1e-12 * np.abs(observed))).sum(axis=0)) / (1 + len(null_draws))


def compute_weighted_means(values: np.ndarray, weights: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the weighted means of every column of `values`, for each block of draws × units."""
    flat = values.reshape(len(values), -1)
    is_present = np.isfinite(flat)
    filled = np.where(is_present, flat, 0)
    # Columns that miss the same units share a denominator.
    patterns: dict[bytes, int] = {}
    pattern_indexes = np.array(
        [patterns.setdefault(column.tobytes(), len(patterns)) for column in is_present.T], int
    )
    counted = is_present[:, np.unique(pattern_indexes, return_index=True)[1]].astype(float)
    for block in weights:
        with np.errstate(invalid="ignore"):
            means = block @ filled / (block @ counted)[:, pattern_indexes]
        yield means.reshape(len(block), *values.shape[1:])


def compute_bootstrap_means(values: np.ndarray, resample_count: int, seed: int) -> np.ndarray:
    """Return each resample's means, with the same units drawn for every column."""
    return np.concatenate(
        list(compute_weighted_means(values, generate_bootstrap_weights(len(values), resample_count, seed)))
    )


def compute_expanded_tail(alpha: float, unit_count: np.ndarray | int) -> np.ndarray:
    """Return Hesterberg's expanded tail probability, which is below `alpha / 2` for few units."""
    unit_count = np.maximum(unit_count, 2)
    return special.ndtr(np.sqrt(unit_count / (unit_count - 1)) * special.stdtrit(unit_count - 1, alpha / 2))


def compute_percentile_interval(draws: np.ndarray, alpha: float, unit_count: np.ndarray | int) -> np.ndarray:
    """Return the expanded percentile interval of `draws`, as (low, high) × columns."""
    tails = compute_expanded_tail(alpha, np.broadcast_to(unit_count, draws.shape[1:]))
    ordered = np.sort(draws, axis=0)  # NaN sorts last
    position = np.stack([tails, 1 - tails]) * np.maximum((~np.isnan(draws)).sum(axis=0) - 1, 0)
    below, above = (
        np.take_along_axis(ordered, rounded(position).astype(int), axis=0) for rounded in (np.floor, np.ceil)
    )
    return below + (above - below) * (position % 1)


def compute_bias_aware_interval(
    estimate: np.ndarray | float, draws: np.ndarray, alpha: float, unit_count: np.ndarray | int
) -> np.ndarray:
    """Return a symmetric interval for a statistic that noise biases, such as a correlation.

    Resampling adds the same bias again, so the percentile interval is joined with its reflection.
    """
    half_width = np.abs(compute_percentile_interval(draws, alpha, unit_count) - estimate).max(axis=0)
    return np.stack([estimate - half_width, estimate + half_width])
