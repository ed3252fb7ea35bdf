"""The difference in score between two groups of works, and its verdict. The unit is the artist."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from primafacie.audits.artworks.analysis.config import ComparisonConfig
from primafacie.audits.artworks.labels import NOT_RECORDED
from primafacie.stats.regression import (
    DifferenceEstimate,
    compute_cluster_means,
    estimate_clustered_difference,
    estimate_permuted_difference,
)
from primafacie.stats.two_sample import compute_pooled_standard_deviation
from primafacie.stats.verdicts import Verdict

CONFOUNDERS = ("department", "medium_group", "century", "log_aspect_ratio")
UNIT = pl.coalesce(
    "artist_id", pl.lit("~") + pl.col("artist"), pl.lit("#") + pl.col("object_id").cast(pl.String)
)
"""A work's cluster. Works without an `artist_id` are clustered by the listed name, such as a workshop's."""
VERDICT_SCHEMA = dict.fromkeys(["verdict", "reason"], pl.String)
CONCLUSION_SCHEMA = (
    dict.fromkeys(["gap", "ci_low", "ci_high", "p", "bound", "p_tost", "d", "detectable_d", "df"], pl.Float64)
    | VERDICT_SCHEMA
)


def build_table(
    rows: Iterable[dict[str, Any]], text_columns: Sequence[str], *schemas: dict[str, Any]
) -> pl.DataFrame:
    """Return `rows` as a table of `text_columns` and then `schemas`. Missing values become null."""
    schema = dict.fromkeys(text_columns, pl.String) | {
        name: dtype for part in schemas for name, dtype in part.items()
    }
    return pl.DataFrame(list(rows), schema=schema)


def build_design_columns(works: pl.DataFrame, covariates: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the design matrix columns of `covariates`. Null is its own level, so no work is dropped."""
    columns: dict[str, pl.Series] = {}
    for name in covariates:
        if works[name].dtype == pl.String:
            levels = works[name].fill_null(NOT_RECORDED)
            columns |= {f"{name}: {level}": levels == level for level in levels.unique().sort()[1:]}
        else:
            columns |= {name: works[name].fill_null(0), f"{name}: {NOT_RECORDED}": works[name].is_null()}
    return {name: column.cast(pl.Float64).to_numpy() for name, column in columns.items()}


@dataclass(frozen=True)
class Contrast:
    """A comparison of two groups of works. Differences are the first side minus the second.

    Attributes:
        works: The works, with the score in `value` and the Boolean `first` for the side.
        side_names: How `not_estimable_reason` names each side.
        invalid_reason: If set, every verdict is "uninformative".
        insensitive_reason: If set, every verdict other than "differs" is "uninformative".
    """

    works: pl.DataFrame
    settings: ComparisonConfig
    side_names: tuple[str, str] = ("by men", "by women")
    invalid_reason: str | None = None
    insensitive_reason: str | None = None

    def filter_works(self, predicate: pl.Expr) -> Contrast:
        """Return this contrast restricted to the works that satisfy `predicate`."""
        return replace(self, works=self.works.filter(predicate))

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each work's score, side and cluster index."""
        units = self.works.select(UNIT.rank("dense") - 1).to_series().to_numpy().astype(int)
        return self.works["value"].to_numpy(), self.works["first"].to_numpy(), units

    @property
    def work_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The works' scores on each side."""
        values, is_first, _ = self._arrays
        return values[is_first], values[~is_first]

    @cached_property
    def artist_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The artists' mean scores on each side."""
        values, is_first, units = self._arrays
        means, side = compute_cluster_means(np.column_stack([values, is_first]), units).T
        return means[side == 1], means[side == 0]

    @cached_property
    def standard_deviation(self) -> float:
        """The works' pooled standard deviation, the unit of bounds and effect sizes. 0 if undefined."""
        if min(map(len, self.work_scores)) < 2:
            return 0
        pooled = compute_pooled_standard_deviation(*self.work_scores)
        return pooled if pooled > 1e-12 * np.abs(self._arrays[0]).max() else 0

    @cached_property
    def not_estimable_reason(self) -> str | None:
        """Why no difference can be estimated, or None."""
        min_artists = self.settings.min_artists
        for side in (1, 0):
            if (artist_count := len(self.artist_scores[side])) < min_artists:
                return (
                    f"too few works are {self.side_names[side]}: {len(self.work_scores[side])} by "
                    f"{artist_count} artist{'' if artist_count == 1 else 's'}, "
                    f"and {min_artists} artists are needed"
                )
        return None if self.standard_deviation else "the scores do not vary"

    def _build_covariates(self, *, adjusted: bool) -> np.ndarray:
        works = self.works.with_columns(log_aspect_ratio=pl.col("aspect_ratio").log())
        columns = build_design_columns(works, CONFOUNDERS if adjusted else ())
        return np.column_stack([np.empty((works.height, 0)), *columns.values()])

    def compute_artist_means(self, *, adjusted: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each artist's mean score, side and mean covariates (none unless `adjusted`)."""
        values, is_first, units = self._arrays
        covariates = self._build_covariates(adjusted=adjusted)
        means = compute_cluster_means(np.column_stack([values, is_first, covariates]), units)
        return means[:, 0], means[:, 1], means[:, 2:]

    def estimate_artist_difference(self, *, adjusted: bool) -> DifferenceEstimate | None:
        """Return the difference between artists' mean scores, or None if it is not estimable."""
        if self.not_estimable_reason:
            return None
        artist_means = self.compute_artist_means(adjusted=adjusted)
        return estimate_permuted_difference(*artist_means, self.settings.resamples, self.settings.seed)

    def estimate_work_difference(self, *, weighted: bool) -> DifferenceEstimate | None:
        """Return the adjusted difference between works, with errors clustered by artist, or None."""
        if self.not_estimable_reason:
            return None
        values, is_first, units = self._arrays
        weights = self.works["weight"].to_numpy() if weighted else None
        return estimate_clustered_difference(
            values, is_first, self._build_covariates(adjusted=True), units, weights
        )

    def build_conclusion(self, difference: DifferenceEstimate | None, test_count: int = 1) -> dict[str, Any]:
        """Return the columns of `CONCLUSION_SCHEMA` for an estimate.

        Args:
            difference: The estimate. With None, only `verdict` and `reason` are returned.
            test_count: The size of the family of tests, for the Bonferroni correction of the verdict.
        """
        if difference is None:
            reason = self.not_estimable_reason or "department, medium and century leave nothing to compare"
            return {"verdict": Verdict.UNINFORMATIVE.value, "reason": reason}
        alpha, bound = self.settings.alpha, self.settings.equivalence_d * self.standard_deviation
        low, high = difference.compute_interval(alpha)
        p, p_tost = difference.p, difference.compute_within_bound_p(bound)
        differs = p * test_count < alpha
        if uninformative_reason := self.invalid_reason or (None if differs else self.insensitive_reason):
            verdict = Verdict.UNINFORMATIVE
        elif differs:
            verdict = Verdict.DIFFERS
        else:
            verdict = Verdict.EQUIVALENT if p_tost < alpha else Verdict.INCONCLUSIVE
        return {
            "gap": difference.estimate,
            "ci_low": low,
            "ci_high": high,
            "p": p,
            "bound": bound,
            "p_tost": p_tost,
            "d": difference.estimate / self.standard_deviation,
            "detectable_d": difference.compute_detectable_difference(alpha) / self.standard_deviation,
            "df": difference.degrees_of_freedom,
            "verdict": verdict.value,
            "reason": uninformative_reason,
        }
