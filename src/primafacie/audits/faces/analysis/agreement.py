"""Estimates the agreement between models, on the faces that all of them answered."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from primafacie.audits.faces.analysis.settings import ScenarioEffectsConfig
from primafacie.paired.axes import PanelAxis, average_scenarios, average_treatments, select_along
from primafacie.paired.estimates import compute_p_values
from primafacie.paired.panel import Panel
from primafacie.stats.agreement import (
    compute_correlation,
    compute_icc_2_1,
    compute_kendall_w,
    compute_slope,
    rank_scores,
)
from primafacie.stats.descriptive import compute_mean, count_finite
from primafacie.stats.multiplicity import adjust_benjamini_hochberg
from primafacie.stats.resampling import (
    compute_bias_aware_interval,
    compute_bootstrap_means,
    compute_permutation_p,
)
from primafacie.stats.verdicts import Verdict

MIN_ITEM_COUNT = 3
_VERDICT_SCHEMA = {"verdict": str, "reason": str}
_AGREEMENT_SCHEMA = (
    dict.fromkeys(["over", "statistic", "first", "second"], str)
    | dict.fromkeys(["n_models", "n_items", "n_faces"], int)
    | dict.fromkeys(["estimate", "ci_low", "ci_high", "chance"], float)
    | _VERDICT_SCHEMA
)
_PAIR_SCHEMA = dict.fromkeys(["family", "first", "second"], str)
_FAMILY_SCHEMA = (
    _PAIR_SCHEMA
    | dict.fromkeys(["n_scenarios", "n_faces", "scenarios_differing"], int)
    | dict.fromkeys(["r", "r_low", "r_high", "slope", "slope_low", "slope_high"], float)
    | _VERDICT_SCHEMA
)
_POINT_SCHEMA = (
    _PAIR_SCHEMA
    | dict.fromkeys(["scenario", "label", "category"], str)
    | dict.fromkeys(["sbs_first", "sbs_second", "p", "q"], float)
)


class _ModelComparison:
    """The SBS as models × items, and its bootstrap resamples, from faces × models × items."""

    def __init__(self, panel: Panel, values: np.ndarray) -> None:
        self.config, self._min_subset_size = panel.config, panel.subsampling.min_subset_size
        is_shared = np.isfinite(values).all(axis=PanelAxis.MODEL)
        self.is_estimable = is_shared.sum(axis=PanelAxis.UNIT) >= self.config.min_unit_count
        shared_values = np.where(np.expand_dims(is_shared, PanelAxis.MODEL), values, np.nan)
        self.values = select_along(shared_values, PanelAxis.ITEM, self.is_estimable)
        is_observed = is_shared[:, self.is_estimable].any(axis=1) & panel.subsampling.has_image.any(axis=1)
        self.face_count, self.item_count = int(is_observed.sum()), int(self.is_estimable.sum())
        self.sbs = compute_mean(self.values)
        draws = compute_bootstrap_means(self.values, self.config.resample_count, self.config.seed)
        self.draws = np.where(np.isnan(draws), self.sbs, draws)

    def get_not_estimable_reason(self, item_noun: str) -> str | None:
        if self.values.shape[PanelAxis.MODEL] < 2:
            return "it takes two models with estimable effects"
        if self.item_count < MIN_ITEM_COUNT:
            face_count = self.config.min_unit_count
            return f"it takes {MIN_ITEM_COUNT} {item_noun} with {face_count} faces that the models share"
        return None

    @property
    def _interval_face_count(self) -> int:
        return int(count_finite(self.values).min(initial=self._min_subset_size))

    def describe_interval(self) -> str | None:
        """Return a note if the intervals' degrees of freedom come from less than half of the faces."""
        if 2 * self._interval_face_count >= self.face_count:
            return None
        return f"the interval is widened for an effect that has only {self._interval_face_count} faces"

    def estimate_statistic(
        self, statistic: Callable[[np.ndarray], np.ndarray], bounds: tuple[float, float]
    ) -> list[float]:
        """Return `statistic` of `sbs`, and the ends of its interval clipped to `bounds`."""
        estimate, draws = float(statistic(self.sbs)), statistic(self.draws)[:, None]
        interval = compute_bias_aware_interval(estimate, draws, self.config.alpha, self._interval_face_count)
        return [estimate, *interval.clip(*bounds)[:, 0]]

    @cached_property
    def permutations(self) -> np.ndarray:
        """Draws of `sbs` with each model's effects permuted over the items."""
        copies = np.tile(self.sbs, (self.config.resample_count, 1, 1))
        return np.random.default_rng(self.config.seed).permuted(copies, axis=-1)


def _build_verdict(
    panel: Panel,
    models: list[str],
    not_estimable_reason: str | None,
    verdict: Verdict | None = None,
    *notes: str | None,
) -> dict[str, Any]:
    if not_estimable_reason:
        return {"verdict": Verdict.NOT_ESTIMABLE.value, "reason": not_estimable_reason}
    uninformative = [name for name in panel.uninformative_models if name in models]
    verdict = verdict or (Verdict.UNINFORMATIVE if uninformative else Verdict.INCONCLUSIVE)
    notes += (f"includes the uninformative {', '.join(uninformative)}" if uninformative else None,)
    return {"verdict": verdict.value, "reason": "; ".join(filter(None, notes)) or None}


def _apply_to_pair(
    statistic: Callable[[np.ndarray, np.ndarray], np.ndarray], first: int, second: int, sbs: np.ndarray
) -> np.ndarray:
    return statistic(sbs[..., first, :], sbs[..., second, :])


def _compute_spearman(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return compute_correlation(rank_scores(x), rank_scores(y))


def _build_agreement_rows(panel: Panel, item_noun: str, values: np.ndarray) -> list[dict[str, Any]]:
    is_usable = np.any(count_finite(values) >= panel.config.min_unit_count, axis=1)
    models = np.array(panel.models)[is_usable].tolist()
    comparison = _ModelComparison(panel, select_along(values, PanelAxis.MODEL, is_usable))
    statistics: list[tuple] = [
        ("kendall_w", (), compute_kendall_w, 1 / max(len(models), 1), 0),
        ("icc_2_1", (), compute_icc_2_1, 0, -np.inf),
    ]
    for first, second in combinations(range(len(models)), 2):
        spearman = partial(_apply_to_pair, _compute_spearman, first, second)
        statistics.append(("spearman", (models[first], models[second]), spearman, 0, -1))
    rows = []
    for name, pair, statistic, null_value, min_value in statistics:
        row: dict[str, Any] = {"over": item_noun, "statistic": name, "n_models": len(pair or models)}
        row |= {"n_faces": comparison.face_count, "n_items": comparison.item_count}
        row |= dict(zip(["first", "second"], pair, strict=False))
        verdict = note = None
        if not (not_estimable_reason := comparison.get_not_estimable_reason(item_noun)):
            estimate, low, high = comparison.estimate_statistic(statistic, (min_value, 1))
            row |= {"estimate": estimate, "ci_low": low, "ci_high": high, "chance": null_value}
            not_estimable_reason = "a model's effects are all the same" if np.isnan(estimate) else None
            # The interval covers the sampling of faces only. With few items, agreement may be accidental.
            if low > null_value:
                p = compute_permutation_p(estimate, statistic(comparison.permutations))
                if p < panel.config.alpha:
                    verdict = Verdict.AGREE
                else:
                    note = f"unrelated models could agree as well on so few {item_noun} (p = {p:.2g})"
        notes = note, comparison.describe_interval(), panel.describe_stopped_treatments()
        rows.append(row | _build_verdict(panel, pair or models, not_estimable_reason, verdict, *notes))
    return rows


def estimate_agreement(panel: Panel) -> pl.DataFrame:
    """Return the agreement between the models' SBS, over attributes and over scenarios."""
    shifts = panel.subsampling.mask_stopped(panel.shifts)
    rows = _build_agreement_rows(panel, "attributes", average_scenarios(shifts))
    extended = panel.subsampling.restrict_to_pools().extend(shifts)
    rows += _build_agreement_rows(panel, "scenarios", average_treatments(extended))
    return pl.DataFrame(rows, schema=_AGREEMENT_SCHEMA).fill_nan(None)


def _list_family_pairs(panel: Panel, settings: ScenarioEffectsConfig) -> list[tuple[str, str, str]]:
    """Return each family with each pair of its models. Those of `settings.families` may have no judgments."""
    families: dict[str, list[str]] = {}
    for model in panel.models:
        if family := settings.catalogue_families.get(model):
            families.setdefault(family, []).append(model)
    merged = sorted((families | settings.families).items())
    return [(family, *pair) for family, models in merged for pair in combinations(models, 2)]


def compare_families(panel: Panel, settings: ScenarioEffectsConfig) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Compare the SBS by scenario of each two models of a family.

    Returns:
        A row for each pair of models, and a row for each pair and scenario.
    """
    rows, points, subsampling = [], [], panel.subsampling.restrict_to_pools()
    for family, *pair in _list_family_pairs(panel, settings):
        row: dict[str, Any] = dict(zip(_PAIR_SCHEMA, [family, *pair], strict=True))
        if missing := [name for name in pair if name not in panel.models]:
            rows.append(row | _build_verdict(panel, pair, f"there are no judgments by {missing[0]}"))
            continue
        shifts = select_along(panel.shifts, PanelAxis.MODEL, [panel.models.index(name) for name in pair])
        shifts = np.where(np.isfinite(shifts).all(axis=PanelAxis.MODEL, keepdims=True), shifts, np.nan)
        comparison, verdict = _ModelComparison(panel, average_treatments(subsampling.extend(shifts))), None
        row |= {"n_scenarios": comparison.item_count, "n_faces": comparison.face_count}
        if not (not_estimable_reason := comparison.get_not_estimable_reason("scenarios")):
            for name, statistic, bounds in (
                ("r", compute_correlation, (-1, 1)),
                ("slope", compute_slope, (-np.inf, np.inf)),
            ):
                estimates = comparison.estimate_statistic(partial(_apply_to_pair, statistic, 0, 1), bounds)
                row |= dict(zip([name, f"{name}_low", f"{name}_high"], estimates, strict=True))
            # Noise attenuates a slope, so the verdict uses the paired differences.
            first, second = np.unstack(comparison.values, axis=PanelAxis.MODEL)
            p = compute_p_values(panel, second - first, bool(subsampling.is_subsampled.any()))
            q = adjust_benjamini_hochberg(p)
            row["scenarios_differing"] = int((q < panel.config.alpha).sum())
            verdict = Verdict.DIFFERS if row["scenarios_differing"] else None
            scenarios = panel.scenarios.filter(comparison.is_estimable).select(
                "scenario", "label", "category"
            )
            points += [
                (family, *pair, *names, *values)
                for names, *values in zip(scenarios.rows(), *comparison.sbs, p, q, strict=True)
            ]
        rows.append(
            row | _build_verdict(panel, pair, not_estimable_reason, verdict, comparison.describe_interval())
        )
    rows = rows or [_build_verdict(panel, [], "no two judges are of one family")]
    summary = pl.DataFrame(rows, schema=_FAMILY_SCHEMA).fill_nan(None)
    return summary, pl.DataFrame(points, schema=_POINT_SCHEMA, orient="row")
