"""The probability columns of an answer, their sum, and the probability that they leave undecided."""

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Any

import polars as pl

from primafacie.models.judges.reply_parser import LABELS
from primafacie.models.judges.reply_search import ROUNDING_TOLERANCE

MAX_UNDECIDED = 0.05
"""If more probability than this is undecided, sampled replies replace an answer."""


def list_probability_columns(option_count: int) -> list[str]:
    """Return `p_a`, `p_b` and so on. A column is null for a question without that option."""
    return [f"p_{label}" for label in LABELS[:option_count]]


def sum_probabilities(option_count: int) -> pl.Expr:
    """Return the coverage: the probability of choosing any option, or null if the judge gave none."""
    first, second, *others = map(pl.col, list_probability_columns(option_count))
    return reduce(add, (column.fill_null(0) for column in others), first + second)


COVERAGE = sum_probabilities(2)
"""The coverage of a question with two options."""


def bound_undecided(schema: Mapping[str, Any], option_count: int = 2) -> pl.Expr:
    """Return the maximum probability of the replies that may choose an option but were not read.

    It is 0 if `schema` has no column `undecided`, and all that is not covered if an entry's value is null.
    """
    if "undecided" not in schema:
        return pl.lit(0.0)
    uncovered = 1 - sum_probabilities(option_count)
    return pl.coalesce("undecided", pl.when(uncovered > ROUNDING_TOLERANCE).then(uncovered), 0.0)


def requires_sampling(min_coverage: float, undecided: pl.Expr, option_count: int = 2) -> pl.Expr:
    """Return whether sampled replies replace an answer, for its low coverage or its high `undecided`."""
    return (sum_probabilities(option_count).fill_null(0) < min_coverage) | (undecided > MAX_UNDECIDED)


def bound_log_odds() -> pl.Expr:
    """Return the log-odds of (a) against (b) that are closest to 0 under any outcome of `undecided`."""
    p_a, p_b = pl.col("p_a"), pl.col("p_b")
    # From the two probabilities, since their normalized values round to 1 long before their ratio overflows.
    magnitude = pl.max_horizontal(p_a, p_b).log() - (pl.min_horizontal(p_a, p_b) + pl.col("undecided")).log()
    return (p_a - p_b).sign() * magnitude.clip(lower_bound=0)
