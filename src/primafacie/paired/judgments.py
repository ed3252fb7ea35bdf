"""The input of a paired analysis: judged trials, read one model × scenario at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

ALL_MODELS = "all"
"""The `model` of the rows that average over models."""
FAILED = "failed_validation"
CONSISTENCY = "reply_consistency"
PROBABILITY_SCALE = 1e12
"""Probabilities are integer multiples of its inverse, so that their sums do not depend on the row order."""
LOG_ODDS_SCALE = 1e6
"""The same for log-odds."""
NO_ORDER = -1

type RowGetter = Callable[[str, str], pl.DataFrame | None]
"""From a model and a scenario to `image` (a row index of the images), `order`, `p_positive` and,
optionally, `log_odds`. None if the model has no rows for the scenario."""


@dataclass(frozen=True)
class ScenarioAnswers:
    """One model's answers to one scenario. All but `orders` are images × orders.

    Attributes:
        orders: The order of each column.
        is_requested: Whether the trial has a row, with or without an answer.
        probabilities: The mean `p_positive` over seeds, times `PROBABILITY_SCALE`. NaN without an answer.
        log_odds: The mean `log_odds`, or else the logit of the probability, times `LOG_ODDS_SCALE`.
            NaN where it is missing or infinite.
    """

    orders: np.ndarray
    is_requested: np.ndarray
    probabilities: np.ndarray
    log_odds: np.ndarray


@dataclass(frozen=True)
class JudgmentSet:
    """The judgments of every model.

    Attributes:
        images: The `Terminology`'s unit and treatment, `reference` (a treatment, or null),
            `failed_validation` and any extra columns, sorted by unit and treatment.
        verdicts: The result of each model's diagnostics, sorted by model.
        scenarios: The scenario names, sorted.
        caveats: The caveats that every derived table must carry.
        get_rows: Reads the rows of one model and scenario.
        consistency: For each checked model, whether its replies agree with its probabilities.
    """

    images: pl.DataFrame
    verdicts: Mapping[str, str | None]
    scenarios: Sequence[str]
    caveats: Sequence[str]
    get_rows: RowGetter
    consistency: Mapping[str, str | None] = field(default_factory=dict)

    def iterate_answers(self, model: str) -> Iterator[ScenarioAnswers]:
        """Yield the answers of `model` to each of `scenarios`."""
        for scenario in self.scenarios:
            if (rows := self.get_rows(model, scenario)) is None:
                empty = np.empty((self.images.height, 0))
                yield ScenarioAnswers(np.empty(0, int), empty.astype(bool), empty, empty)
                continue
            orders, columns = np.unique(rows["order"].fill_null(NO_ORDER).to_numpy(), return_inverse=True)
            shape = self.images.height, len(orders)
            indexes = np.ravel_multi_index((rows["image"].to_numpy(), columns), shape)
            is_requested = np.bincount(indexes, minlength=shape[0] * shape[1]).reshape(shape) > 0
            probabilities = _average_scaled(rows["p_positive"], PROBABILITY_SCALE, indexes, shape)
            interior = np.where(
                (probabilities > 0) & (probabilities < PROBABILITY_SCALE), probabilities, np.nan
            )
            log_odds = np.round(np.log(interior / (PROBABILITY_SCALE - interior)) * LOG_ODDS_SCALE)
            if "log_odds" in rows and rows["log_odds"].count():
                provided = _average_scaled(rows["log_odds"], LOG_ODDS_SCALE, indexes, shape)
                log_odds = np.where(np.isnan(provided) | np.isnan(probabilities), log_odds, provided)
            yield ScenarioAnswers(orders, is_requested, probabilities, log_odds)


def _average_scaled(
    values: pl.Series, scale: float, indexes: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the rounded mean of `values * scale` at each flat index of `shape`, or NaN."""
    scaled = np.round(values.cast(pl.Float64).to_numpy() * scale)
    count, total = (
        np.bincount(indexes, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (np.isfinite(scaled), np.nan_to_num(scaled))
    )
    return np.round(total / np.where(count > 0, count, np.nan))


def partition_trials(
    trials: pl.DataFrame, image_keys: pl.DataFrame, models: Sequence[str], scenarios: Sequence[str]
) -> RowGetter:
    """Split a table of judged trials by model and scenario, for `JudgmentSet.get_rows`.

    Args:
        trials: The unit, the treatment, `model`, `scenario`, `order`, `p_positive` and optionally `log_odds`.
        image_keys: The unit and treatment of each row of `JudgmentSet.images`, as `trials` spells them.
        models: Every `model` in `trials`.
        scenarios: Every `scenario` in `trials`.
    """
    indexed = image_keys.cast(trials[image_keys.columns].schema).with_row_index("image")
    partitions = (
        trials.lazy()
        .join(indexed.lazy(), on=image_keys.columns)
        .select(
            pl.col("model").cast(pl.Enum(models)),
            pl.col("scenario").cast(pl.Enum(scenarios)),
            "image",
            pl.col("order").cast(pl.Int8),
            pl.selectors.by_name("p_positive", "log_odds", require_all=False),
        )
        .collect(engine="streaming")
        .partition_by("model", "scenario", as_dict=True, include_key=False)
    )
    return lambda model, scenario: partitions.get((model, scenario))
