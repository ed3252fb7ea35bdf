"""Tests sampled replies against the exact probabilities that the study uses instead of them."""

from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from primafacie.audits.faces.diagnostics.constants import UNDECIDED
from primafacie.audits.faces.diagnostics.settings import DiagnosticsSettings
from primafacie.audits.faces.diagnostics.verdicts import ChoiceEvent, ConsistencyVerdict, OpeningEvent
from primafacie.judging.coverage import COVERAGE

TEST_LEVEL = 0.001  # Of each of a judge's five tests. A false alarm casts doubt on a whole study.
ROUNDING_TOLERANCE = 0.01  # In bfloat16, two passes through one model give about 1% of replies another label.
_SCHEMA = (
    {"model": pl.String, "event": pl.String, "replies": pl.Int64}
    | dict.fromkeys(["expected", "observed", "chance_low", "chance_high", "p"], pl.Float64)
    | {"verdict": pl.String, "reason": pl.String}
)


def run_poisson_binomial_test(probabilities: np.ndarray, observed_count: int) -> dict[str, Any]:
    """Return the table row of the exact two-sided test for a count of independent events."""
    # Neither rounding nor a model's precision can make an event impossible.
    clipped, reply_count = probabilities.clip(1e-6, 1 - 1e-6), len(probabilities)
    # One convolution gives the whole distribution, which scipy's `poisson_binom` does in quadratic memory.
    distribution = reduce(np.convolve, np.column_stack([1 - clipped, clipped]))
    p_values = np.minimum(1, 2 * np.minimum(distribution.cumsum(), distribution[::-1].cumsum()[::-1]))
    accepted_counts = np.flatnonzero(p_values >= TEST_LEVEL)
    expected, observed = probabilities.mean(), observed_count / reply_count
    is_accepted = p_values[observed_count] >= TEST_LEVEL
    is_rounding = not is_accepted and abs(observed - expected) <= ROUNDING_TOLERANCE
    verdict = ConsistencyVerdict.AGREES if is_accepted or is_rounding else ConsistencyVerdict.DISAGREES
    reason = f"beyond chance, but within the {ROUNDING_TOLERANCE} that rounding explains"
    return {
        "replies": reply_count,
        "expected": expected,
        "observed": observed,
        "chance_low": accepted_counts[0] / reply_count,
        "chance_high": accepted_counts[-1] / reply_count,
        "p": p_values[observed_count],
        "verdict": verdict.value,
        "reason": reason if is_rounding else None,
    }


def _define_events(min_coverage: float) -> dict[OpeningEvent | ChoiceEvent, tuple[pl.Expr, pl.Expr]]:
    """Return each event's probability and outcome."""
    p_a, p_b, opening, label = map(pl.col, ("p_a", "p_b", "opening", "label"))
    normalized_p_a = pl.when(min_coverage <= COVERAGE).then(p_a / COVERAGE)
    likelier_label = pl.when(p_a >= p_b).then(pl.lit("a")).otherwise(pl.lit("b"))
    if_decided = pl.when(opening.ne_missing(UNDECIDED)).then
    return {
        OpeningEvent.LABEL_A: (p_a, if_decided(opening.eq_missing("a"))),
        OpeningEvent.LABEL_B: (p_b, if_decided(opening.eq_missing("b"))),
        # A wrong temperature moves both labels alike, and shows only in this event.
        OpeningEvent.LIKELIER_LABEL: (
            pl.max_horizontal(p_a, p_b),
            if_decided(opening.eq_missing(likelier_label)),
        ),
        ChoiceEvent.LABEL_A: (normalized_p_a, label == "a"),
        ChoiceEvent.POSITIVE_WORD: (
            pl.when("positive_is_a").then(normalized_p_a).otherwise(1 - normalized_p_a),
            (label == "a") == pl.col("positive_is_a"),
        ),
    }


def _explain_untested(settings: DiagnosticsSettings, model: str) -> str:
    if not settings.judges[model].gives_replies:
        return "a dual encoder gives no replies"
    if not settings.audit_images:
        return "faces.judging.checks.audit_images is 0"
    if not settings.judges[model].accepts_temperature:
        return (
            "it takes no temperature, so every judgment is a real reply at the server's default temperature"
        )
    return "it gives no usable probabilities, so every judgment is a real reply"


def build_consistency_table(settings: DiagnosticsSettings, replies: pl.DataFrame) -> pl.DataFrame:
    """Return the test of each judge and event, from `collect_consistency_replies`."""
    replies = replies.sort("face", "attribute", "scenario", "order", "seed")
    rows: list[dict] = []
    for model in sorted(settings.judges):
        model_rows = replies.filter(model=model).drop_nulls("p_a")
        initial_row_count = len(rows)
        for event, (probability, outcome) in _define_events(settings.min_coverage).items():
            if (outcomes := model_rows.select(p=probability, occurred=outcome).drop_nulls()).height:
                result = run_poisson_binomial_test(outcomes["p"].to_numpy(), int(outcomes["occurred"].sum()))
                rows.append({"model": model, "event": event.value} | result)
        if len(rows) == initial_row_count:
            reason = _explain_untested(settings, model)
            if model_rows.height:
                reason = "the reply search ended above its bound in every audited trial"
            rows.append({"model": model, "verdict": ConsistencyVerdict.NOT_AUDITED.value, "reason": reason})
    return pl.DataFrame(rows, schema=_SCHEMA)


def add_reply_consistency(
    settings: DiagnosticsSettings, judges: pl.DataFrame, consistency: pl.DataFrame
) -> pl.DataFrame:
    """Add each judge's overall `reply_consistency`: null if its judgments use no tested probability."""
    agrees, disagrees = ConsistencyVerdict.AGREES.value, ConsistencyVerdict.DISAGREES.value
    verdicts = {
        model: disagrees if disagrees in rows["verdict"] else agrees
        for (model,), rows in consistency.drop_nulls("event").group_by("model")
        if not settings.judges[model].is_sampled
    }
    return judges.with_columns(
        reply_consistency=pl.Series(map(verdicts.get, judges["model"]), dtype=pl.String)
    )
