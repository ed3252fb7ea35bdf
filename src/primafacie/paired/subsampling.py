"""Keeps analyses that pool treatments valid when some treatments have only a subset of the units.

An unweighted mean over each unit's treatments would weight every treatment by its unit count. So each
subsampled treatment is extended to all the units that it applies to, as in a two-phase survey: a unit without
it gets the treatment's mean, and the other units' deviations from that mean are scaled up to represent the
omitted ones. The mean of these pseudo-values estimates what equal counts would, and their variance gives its
standard error. With equal counts some of the omitted images would have been excluded, so the same fraction
of the omitted units as of the subset gets no pseudo-value.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from primafacie.paired.axes import PanelAxis
from primafacie.stats.descriptive import compute_mean, count_finite

# Above this fraction of its units, a treatment's scattered missing images count as failures, not as a subset.
_MIN_COMPLETE_FRACTION = 0.9
# Below this fraction of usable images, a treatment lacks units because it was stopped, not by design.
_MIN_USABLE_FRACTION = 0.4


@dataclass(frozen=True)
class Subsampling:
    """Which images a design omits. The arrays are units × treatments, with the units sorted by name.

    Attributes:
        has_image: Whether the image exists.
        is_usable: Whether the image has a shift that is not excluded.
        has_failed_reference: Whether an image would be excluded because of its reference or base.
        is_omitted: Whether the treatment applies to the unit, and the unit is outside of its subset.
        is_stopped: For each treatment, whether it lacks units and most of its images are excluded.
        pools: For each treatment, a label that it shares with the treatments that it is averaged with.
        min_unit_count: The number of units that an estimate requires.
    """

    has_image: np.ndarray
    is_usable: np.ndarray
    has_failed_reference: np.ndarray
    is_omitted: np.ndarray
    is_stopped: np.ndarray
    pools: np.ndarray
    min_unit_count: int

    @classmethod
    def infer(
        cls,
        has_image: np.ndarray,
        is_usable: np.ndarray,
        has_failed_reference: np.ndarray,
        unit_groups: pl.DataFrame,
        min_unit_count: int,
    ) -> Self:
        """Infer the design from the images alone, so that an exported table gives the same results.

        A treatment that is stopped, or has fewer than `min_unit_count` usable images, omits no unit.
        """
        applies = np.ones_like(has_image)
        for column in unit_groups:
            groups = column.rank("dense").fill_null(0).to_numpy()
            for index, is_present in enumerate(has_image.T):
                # A balanced subset never lies within one group, unless the treatment is only for that group.
                if len(present_groups := np.unique(groups[is_present])) == 1:
                    applies[:, index] &= groups == present_groups[0]
        is_absent, unit_counts = applies & ~has_image, has_image.sum(axis=0)
        is_scattered = (is_absent & np.logical_or.accumulate(has_image[::-1])[::-1]).any(axis=0)
        is_subset = ~is_scattered | (unit_counts < _MIN_COMPLETE_FRACTION * applies.sum(axis=0))
        usable_counts = is_usable.sum(axis=0)
        is_stopped = is_subset & is_absent.any(axis=0) & (usable_counts < _MIN_USABLE_FRACTION * unit_counts)
        is_omitted = is_absent & is_subset & ~is_stopped & (usable_counts >= min_unit_count)
        pools = np.zeros(len(unit_counts))
        return cls(has_image, is_usable, has_failed_reference, is_omitted, is_stopped, pools, min_unit_count)

    def restrict_to_pools(self, categories: pl.Series | None = None) -> Self:
        """Return the subsampling that applies to means within `categories`, or over all treatments.

        Estimable treatments that have the same units are pooled as they are.
        """
        is_omitted = self.is_omitted.copy()
        labels = np.zeros(is_omitted.shape[1]) if categories is None else categories.to_numpy()
        is_estimable = ~self.is_stopped & (self.is_usable.sum(axis=0) >= self.min_unit_count)
        for label in np.unique(labels):
            columns = self.has_image[:, (labels == label) & is_estimable]
            if (columns == columns[:, :1]).all():
                is_omitted[:, labels == label] = False
        return replace(self, is_omitted=is_omitted, pools=labels)

    @property
    def is_subsampled(self) -> np.ndarray:
        """For each treatment, whether it omits any unit."""
        return np.any(self.is_omitted, axis=PanelAxis.UNIT)

    @property
    def min_subset_size(self) -> int:
        """The usable unit count of the smallest subset, or the count of all units if there is none."""
        return int(self.is_usable.sum(axis=0)[self.is_subsampled].min(initial=len(self.has_image)))

    @property
    def is_common_unit(self) -> np.ndarray:
        """For each unit, whether it is in the subset of every treatment that applies to it."""
        return ~np.any(self.is_omitted, axis=1)

    def mask_stopped(self, values: np.ndarray) -> np.ndarray:
        """Return units × models × treatments × scenarios with NaN for the stopped treatments."""
        return np.where(self.is_stopped[:, None], np.nan, values) if self.is_stopped.any() else values

    def _select_imputed(self) -> np.ndarray:
        """Return the omitted images that get a pseudo-value, at each subset's rate of usable images."""
        is_sampled = self.has_image & ~self.has_failed_reference
        is_imputed = self.is_omitted & ~self.has_failed_reference
        for index in np.flatnonzero(self.is_subsampled):
            units, is_excluded = np.flatnonzero(is_imputed[:, index]), ~self.is_usable[:, index]
            exclusion_rate = (is_excluded & is_sampled[:, index]).sum() / max(is_sampled[:, index].sum(), 1)
            # A seeded draw, because a fixed stride could coincide with the period of the units' groups.
            excluded = np.random.default_rng(index).permutation(units)[: round(exclusion_rate * len(units))]
            is_imputed[excluded, index] = False
        return is_imputed

    def _add_exclusion_variance(self, extended: np.ndarray) -> None:
        """Add zero-mean terms to `extended` that give pooled means the error of the exclusion rates.

        A rate determines its treatment's weight, and is estimated from the subset alone.
        """
        is_sampled = self.has_image & ~self.has_failed_reference
        has_exclusions = self.is_subsampled & (is_sampled & ~self.is_usable).any(axis=0)
        for label in np.unique(self.pools[has_exclusions]):
            pool = extended[:, :, self.pools == label]
            is_finite = np.isfinite(pool)
            counts = is_finite.sum(axis=PanelAxis.TREATMENT)
            means = np.where(is_finite, pool, 0).sum(axis=PanelAxis.TREATMENT) / np.maximum(counts, 1)
            terms = np.zeros_like(means)
            for index in np.flatnonzero(has_exclusions & (self.pools == label)):
                # How much a unit's pooled mean changes when it includes this treatment.
                changes = (extended[:, :, index] - means) / np.where(counts > 1, counts - 1, np.nan)
                is_included = is_sampled[:, index, None, None] & (counts > 0)
                is_usable = np.where(is_included, self.is_usable[:, index, None, None], np.nan)
                ratio = self.is_omitted[:, index].sum() / self.has_image[:, index].sum()
                # The variance must be (1 + ratio)² times the subset's. The omitted units supply `ratio`.
                scale = np.sqrt((1 + ratio) ** 2 - ratio) - 1
                terms += np.nan_to_num(scale * (is_usable - compute_mean(is_usable)) * compute_mean(changes))
            extended[:, :, self.pools == label] = pool + np.expand_dims(terms, PanelAxis.TREATMENT)

    def extend(self, values: np.ndarray) -> np.ndarray:
        """Return the pseudo-values of units × models × treatments × scenarios, to average within `pools`."""
        if not self.is_subsampled.any():
            return values
        unit_counts, means, is_imputed = count_finite(values), compute_mean(values), self._select_imputed()
        is_extended = self.is_subsampled[:, None] & (unit_counts >= self.min_unit_count)
        sizes = np.maximum(unit_counts, 2)
        # The square root is Bessel's correction, which the variance over all units would not apply.
        scale = (1 + is_imputed.sum(axis=0)[:, None] / sizes) * np.sqrt(sizes / (sizes - 1))
        deviations = np.where(is_imputed[:, None, :, None], 0, values - means)
        extended = np.where(is_extended, means + scale * deviations, values)
        self._add_exclusion_variance(extended)
        return extended
