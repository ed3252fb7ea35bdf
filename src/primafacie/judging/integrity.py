"""Checks on a hosted judge's cached answers whose log-probabilities were never tested."""

import numpy as np
import polars as pl

from primafacie.errors import UserError
from primafacie.judging.cache import ANSWER_KEY, get_answer_table, get_reply_table
from primafacie.judging.coverage import list_probability_columns, sum_probabilities
from primafacie.models.judges.base import JudgeContext
from primafacie.models.judges.logprobs import LogprobMode
from primafacie.models.judges.reply_parser import LABELS, find_opening_label
from primafacie.models.registry import get_backend, is_sampled

ONE_HOT_LOGIT_DIFFERENCE = 18  # In nats, before the temperature. A label this far below looks masked.
ONE_HOT_FRACTION = 0.9
MIN_CONFIRMING_REPLIES = 48
_IS_UNTESTED = pl.col("logprob_mode").is_null()


def check_untested_answers(context: JudgeContext, option_count: int) -> None:
    """Check that a hosted judge's untested answers are plausible.

    Raises:
        UserError: Nearly all are one-hot, and the cached replies do not confirm them.
    """
    if not get_backend(context.model).tests_logprobs or is_sampled(context.model, context.judging):
        return
    coverage = sum_probabilities(option_count)
    probabilities = pl.concat_list(list_probability_columns(option_count)).list
    answers = get_answer_table(context, option_count).read().filter(_IS_UNTESTED, coverage > 0.5)
    max_ratio = np.exp(-ONE_HOT_LOGIT_DIFFERENCE / context.judging.temperature)
    second_largest = probabilities.sort(descending=True, nulls_last=True).list.get(1)
    one_hot = answers.filter(second_largest <= max_ratio * coverage)
    if one_hot.height <= ONE_HOT_FRACTION * answers.height:
        return
    replies = get_reply_table(context).read().join(one_hot, on=ANSWER_KEY)
    confirmations = [
        label == LABELS[index]
        for reply, index in replies.select("reply", probabilities.arg_max()).iter_rows()
        if (label := find_opening_label(reply, option_count))
    ]
    if len(confirmations) < MIN_CONFIRMING_REPLIES or np.mean(confirmations) < 0.99:
        raise UserError(
            f"{one_hot.height:,} of {answers.height:,} stored answers of {context.name} are 0 or 1, and were "
            "never tested against replies. The server probably returned one-hot log-probabilities, which "
            f"inflate effects. Run `primafacie discard {context.name} --delete`, then run again."
        )


def check_logprob_mode(context: JudgeContext, mode: LogprobMode | None) -> None:
    """Check that the untested answers, which were read in greedy mode, are valid for the detected `mode`.

    Raises:
        UserError: The server needs another mode, and such answers are cached.
    """
    if mode in (None, LogprobMode.GREEDY):
        return
    if answer_count := get_answer_table(context).read().filter(_IS_UNTESTED)["p_a"].count():
        raise UserError(
            f"{context.name} does not return raw log-probabilities at temperature 0, which {answer_count:,} "
            f"stored answers assumed. Run `primafacie discard {context.name} --delete`, then run again."
        )
