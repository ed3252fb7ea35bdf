"""Computes each treated image's shift from its reference, the table behind every paired analysis."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy.sparse.csgraph import connected_components

from primafacie.paired.config import Terminology
from primafacie.paired.judgments import CONSISTENCY, FAILED, LOG_ODDS_SCALE, PROBABILITY_SCALE, JudgmentSet
from primafacie.stats.descriptive import compute_mean, count_finite
from primafacie.tables.writer import add_caveats

_MAX_ORDER_FIT_ITERATIONS = 200
_ORDER_AXIS = 1  # Of images × orders.


class PairedTables(NamedTuple):
    """The paired judgments. The unit and treatment columns are named by the `Terminology`.

    Attributes:
        shifts: `model`, unit, treatment, `scenario, shift, shift_from_base, excluded, partial,
            log_odds_shift`. A shift that only validation excludes keeps its value. `partial` marks one that
            uses a subset of the requested orders. `log_odds_shift` is null if one of those orders has a
            probability of exactly 0 or 1.
        bases: `model`, unit, `scenario, phi`.
        images: As `JudgmentSet.images`.
        judges: `model, verdict, reply_consistency, rotated` and the caveats.
    """

    shifts: pl.DataFrame
    bases: pl.DataFrame
    images: pl.DataFrame
    judges: pl.DataFrame

    @classmethod
    def read(cls, paths: Mapping[str, str | Path]) -> Self:
        """Read each table from the Parquet file that `paths` has under its name."""
        return cls(*(pl.read_parquet(paths[name], glob=False) for name in cls._fields))

    def write(self, paths: Mapping[str, str | Path]) -> None:
        """Write each table to the Parquet file that `paths` has under its name."""
        for name, table in self._asdict().items():
            table.write_parquet(paths[name])


def _list_exclusion_reasons(terminology: Terminology) -> list[str]:
    """Return the reasons in order of precedence."""
    return [
        f"the {terminology.treated_image} was not judged",
        "its reference is missing",
        f"the {terminology.treated_image} failed validation",
        "its reference failed validation",
        "no order was answered for both images",
    ]


def _find_row_indexes(images: pl.DataFrame, keys: pl.DataFrame) -> np.ndarray:
    """Return the index in `images` of each row of `keys`, or −1."""
    indexed = images.select(keys.columns).with_row_index("row")
    matches = keys.join(indexed, on=keys.columns, how="left", maintain_order="left")
    return matches["row"].cast(pl.Int64).fill_null(-1).to_numpy()


def _subtract_references(values: np.ndarray, treated: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return treated images × orders. Differences are within an order, so that position bias cancels."""
    return np.where(references[:, None] >= 0, values[treated] - values[references], np.nan)


def estimate_level_over_orders(answers: np.ndarray) -> np.ndarray:
    """Return each image's φ from images × orders: its mean, adjusted for the effects of its missing orders.

    A value may lie outside [0, 1]. Clipping it would bias the means of groups towards each other.
    """
    is_answered = np.isfinite(answers[count_finite(answers, _ORDER_AXIS) > 0][:, count_finite(answers) > 0])
    if is_answered.all():
        return compute_mean(answers, _ORDER_AXIS)
    # Alternating least squares for the additive model image + order.
    order_effects = compute_mean(answers)
    for _ in range(_MAX_ORDER_FIT_ITERATIONS):
        previous = order_effects
        order_effects = compute_mean(answers - compute_mean(answers - previous, _ORDER_AXIS)[:, None])
        if not (np.abs(order_effects - previous) > 1e-9).any():
            break
    levels = compute_mean(answers - (order_effects - compute_mean(order_effects)), _ORDER_AXIS)
    # Rotation splits the images into components that share no order, and the fit attributes all differences
    # between components to order effects. The factor restores the expected loss of true differences.
    image_count, component_count = len(is_answered), connected_components(is_answered.T @ is_answered)[0]
    mean_level = compute_mean(levels)
    return mean_level + (levels - mean_level) * (image_count - 1) / max(image_count - component_count, 1)


def compute_paired_shifts(judgments: JudgmentSet, terminology: Terminology) -> PairedTables:
    """Pair every image that has a `reference` with that image of its unit, for each model and scenario."""
    images, unit, treatment = judgments.images, terminology.unit, terminology.treatment
    dtypes = {
        "model": pl.Enum(list(judgments.verdicts)),
        unit: pl.Enum(images[unit].unique().sort()),
        treatment: pl.Enum(images[treatment].unique().sort()),
        "scenario": pl.Enum(judgments.scenarios),
    }
    keys = images.select(pl.col(name).cast(dtypes[name]) for name in terminology.image_key)
    unit_indexes, is_failed = keys[unit].to_physical().to_numpy(), images[FAILED].to_numpy()
    treated = np.flatnonzero(images["reference"].is_not_null().to_numpy())
    bases = np.flatnonzero((images[treatment] == terminology.base).to_numpy())
    references, unit_bases = (
        _find_row_indexes(images, images[treated].select(unit, name.alias(treatment)))
        for name in (pl.col("reference"), pl.lit(terminology.base))
    )
    treated_keys, base_keys = keys[treated], keys[bases].select(unit)
    reason_names = _list_exclusion_reasons(terminology)
    reasons = pl.Series([*reason_names, None], dtype=pl.Enum(reason_names))

    shifts, levels, is_rotated = [], [], []
    for model in judgments.verdicts:
        orders: set[int] = set()
        units_by_order_count: Counter[int] = Counter()
        for scenario, answers in zip(judgments.scenarios, judgments.iterate_answers(model), strict=True):
            labels = {
                "model": pl.lit(model, dtypes["model"]),
                "scenario": pl.lit(scenario, dtypes["scenario"]),
            }
            differences = _subtract_references(answers.probabilities, treated, references)
            base_differences = _subtract_references(answers.probabilities, treated, unit_bases)
            log_odds = _subtract_references(answers.log_odds, treated, references)
            requested_counts = answers.is_requested.sum(axis=_ORDER_AXIS)
            paired_counts = count_finite(differences, _ORDER_AXIS)
            has_log_odds = count_finite(log_odds, _ORDER_AXIS) == paired_counts
            conditions = [
                requested_counts[treated] == 0,
                (references < 0) | (requested_counts[references] == 0),
                is_failed[treated],
                is_failed[references],
                paired_counts == 0,
            ]
            shifts.append(
                treated_keys.with_columns(
                    **labels,
                    shift=compute_mean(differences, _ORDER_AXIS) / PROBABILITY_SCALE,
                    shift_from_base=compute_mean(base_differences, _ORDER_AXIS) / PROBABILITY_SCALE,
                    excluded=reasons.gather(np.select(conditions, range(len(conditions)), len(conditions))),
                    partial=paired_counts
                    < np.maximum(requested_counts[treated], requested_counts[references]),
                    log_odds_shift=np.where(has_log_odds, compute_mean(log_odds, _ORDER_AXIS), np.nan)
                    / LOG_ODDS_SCALE,
                )
            )
            valid = np.where(is_failed[bases, None], np.nan, answers.probabilities[bases] / PROBABILITY_SCALE)
            levels.append(base_keys.with_columns(**labels, phi=estimate_level_over_orders(valid)))
            has_order = np.zeros((unit_indexes.max() + 1, len(answers.orders)), bool)
            image_indexes, order_indexes = np.nonzero(answers.is_requested)
            has_order[unit_indexes[image_indexes], order_indexes] = True
            orders.update(answers.orders)
            order_counts = has_order.sum(axis=_ORDER_AXIS)
            units_by_order_count.update(order_counts[order_counts > 0].tolist())
        # With rotation most units have a subset of the orders. In a table that only omits refusals, few do.
        is_rotated.append(2 * units_by_order_count[len(orders)] < units_by_order_count.total())

    judges = pl.DataFrame(
        {
            "model": list(judgments.verdicts),
            "verdict": list(judgments.verdicts.values()),
            CONSISTENCY: list(map(judgments.consistency.get, judgments.verdicts)),
            "rotated": is_rotated,
        },
        schema_overrides={"verdict": pl.String, CONSISTENCY: pl.String},
    )
    return PairedTables(
        pl.concat(shifts).select(*dtypes, pl.exclude(dtypes)).fill_nan(None),
        pl.concat(levels).select("model", unit, "scenario", "phi").fill_nan(None),
        images,
        add_caveats(judges, judgments.caveats),
    )


def count_exclusions(shifts: pl.DataFrame, terminology: Terminology) -> pl.DataFrame:
    """Count the excluded and the partial unit × scenario pairs, by model, treatment and reason."""
    keys = ["model", terminology.treatment]
    partial_reason = pl.when("partial").then(pl.lit("kept, on the orders that both images answered"))
    return (
        shifts.with_columns(of_pairs=pl.len().over(keys))
        .filter(pl.col("excluded").is_not_null() | pl.col("partial"))
        .group_by(keys, reason=pl.coalesce(pl.col("excluded").cast(pl.String), partial_reason))
        .agg(
            pl.col(terminology.unit).n_unique().alias(terminology.unit_count),
            n_pairs=pl.len(),
            of_pairs=pl.col("of_pairs").first(),
        )
        .sort(*keys, "reason")
    )
