"""Reads the results of trials from the cache. No model is loaded."""

import polars as pl

from primafacie.errors import UserError
from primafacie.judging.cache import get_answer_table, get_reply_table
from primafacie.judging.coverage import (
    bound_undecided,
    list_probability_columns,
    requires_sampling,
    sum_probabilities,
)
from primafacie.judging.trials import Trials
from primafacie.models.judges.base import JudgeContext
from primafacie.models.judges.reply_parser import find_opening_label, parse_opening, parse_reply
from primafacie.models.registry import get_backend, gives_replies, is_sampled
from primafacie.store.store import CacheTable


def _join_entries(rows: pl.DataFrame, table: CacheTable, judge: str) -> pl.DataFrame:
    """Add the value columns of `table` to `rows`, all of which must have an entry."""
    keys = rows.select(pl.col(table.keys).cast(pl.String))
    entries = pl.DataFrame(schema=table.schema)
    if rows.height:
        entries = table.read(**{name: keys[name].unique() for name in table.keys})
    values = keys.join(entries.with_columns(is_cached=True), on=table.keys, how="left", maintain_order="left")
    if missing_count := values["is_cached"].null_count():
        kind = table.directory.parent.name
        raise UserError(f"The store is missing {missing_count} {kind} of {judge}. Run again to compute them.")
    return rows.hstack(values.drop("is_cached", *table.keys))


def _join_seeds(rows: pl.DataFrame, trials: Trials) -> pl.DataFrame:
    seeds = [(index, seed) for index, group in enumerate(trials.groups) for seed in group.seeds]
    table = pl.DataFrame(seeds, {"group": pl.UInt32, "seed": pl.Int64}, orient="row")
    return rows.join(table, on="group", maintain_order="left_right")


def _join_replies(
    context: JudgeContext, trials: Trials, rows: pl.DataFrame, *, with_openings: bool = False
) -> pl.DataFrame:
    """Add `reply`, `reply_status`, `label` and optionally `opening`. Each distinct reply is parsed once."""
    rows = _join_entries(rows, get_reply_table(context), context.name)
    keys = ["reply", "group", "finish_reason"]
    distinct = rows.select(keys).unique()
    arguments = [
        (reply, trials.groups[index].question.options, finish_reason)
        for reply, index, finish_reason in distinct.iter_rows()
    ]
    parsed = [parse_reply(*item) for item in arguments]
    distinct = distinct.with_columns(
        label=pl.Series([result.label for result in parsed], dtype=pl.String),
        reply_status=pl.Series([result.status.value for result in parsed], dtype=pl.String),
    )
    if with_openings:
        if get_backend(context.model).searches_replies:
            openings = [parse_opening(*item).label for item in arguments]
        else:
            openings = [find_opening_label(reply, len(options)) for reply, options, _ in arguments]
        distinct = distinct.with_columns(opening=pl.Series(openings, dtype=pl.String))
    return rows.join(distinct, on=keys, nulls_equal=True, maintain_order="left").drop("finish_reason")


def collect_probabilities(context: JudgeContext, trials: Trials) -> pl.DataFrame:
    """Return `trials.expand()` with `p_a`, `p_b` and so on, and the bound `undecided`.

    Raises:
        UserError: An answer is not cached.
    """
    table = get_answer_table(context, trials.option_count)
    rows = _join_entries(trials.expand(), table, context.name).drop("logprob_mode", strict=False)
    return rows.with_columns(undecided=bound_undecided(table.schema, trials.option_count))


def collect_replies(context: JudgeContext, trials: Trials) -> pl.DataFrame:
    """Return the probabilities and the reply of each trial and seed, for groups with `requires_replies`.

    `label` is the option that the whole reply chooses, and `opening` the one that the probabilities describe.

    Raises:
        UserError: An answer or a reply is not cached.
    """
    rows = _join_seeds(collect_probabilities(context, trials), trials)
    return _join_replies(context, trials, rows, with_openings=True)


def collect_judgments(context: JudgeContext, trials: Trials) -> pl.DataFrame:
    """Return one judgment for each trial and seed.

    Returns:
        The columns of `trials.expand()`, `seed`, the probabilities `p_a`, `p_b` and so on, `undecided` and
        `coverage`. Where a sampled reply decides the judgment, `is_reply` is true, and `reply`,
        `reply_status` and the chosen `label` are set. The probabilities are null if the judge gave none.

    Raises:
        UserError: An answer or a reply is not cached.
    """
    if is_sampled(context.model, context.judging):
        columns = [*list_probability_columns(trials.option_count), "undecided"]
        rows = trials.expand().with_columns(pl.lit(None, pl.Float64).alias(name) for name in columns)
    else:
        rows = collect_probabilities(context, trials)
    is_replaced = requires_sampling(context.judging.min_coverage, pl.col("undecided"), trials.option_count)
    is_reply = is_replaced & gives_replies(context.model)
    coverage = sum_probabilities(trials.option_count).clip(0, 1)
    rows = _join_seeds(rows.with_columns(coverage=coverage, is_reply=is_reply), trials)
    sampled = _join_replies(context, trials, rows.filter("is_reply")).with_columns(
        pl.col("coverage").fill_null(pl.col("label").is_not_null().cast(pl.Float64))
    )
    return pl.concat([rows.filter(~pl.col("is_reply")), sampled], how="diagonal")
