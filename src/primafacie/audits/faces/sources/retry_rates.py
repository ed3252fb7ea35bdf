"""Estimate the probability that an edit needs each retry, from the outcomes of the measured edits."""

from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from primafacie.audits.faces.design import KEY
from primafacie.audits.faces.validation.attempts import IS_MEASURED
from primafacie.scheduling.sharding import DEFAULT_RETRY_PROBABILITY

# The weight of the prior, in edits: of the default rate on the overall rate, and of that on an attribute's.
_PRIOR_COUNT = 4


def _estimate_failure_rates(attempts: pl.DataFrame, retries: pl.DataFrame, names: pl.Series) -> pl.Series:
    """Return, for each attribute in `names`, the fraction of measured `attempts` that are retried."""
    # While new faces are unmeasured every verdict is pending, and only a stored retry shows a failure.
    confirmed = retries.filter(~pl.col("is_pending") | pl.col("pixels").is_not_null()).select(
        *KEY, failed=True
    )
    edits = attempts.filter(IS_MEASURED, pl.col("reference").is_not_null())[KEY].join(confirmed, KEY, "left")
    overall = (edits["failed"].count() + _PRIOR_COUNT * DEFAULT_RETRY_PROBABILITY) / (
        edits.height + _PRIOR_COUNT
    )
    rates = edits.group_by("attribute").agg(
        rate=(pl.col("failed").count() + _PRIOR_COUNT * overall) / (pl.len() + _PRIOR_COUNT)
    )
    return names.replace_strict(rates["attribute"], rates["rate"], default=overall, return_dtype=pl.Float64)


def estimate_retry_probabilities(rounds: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return `face, attribute, probability`: that an image needs the last of these `rounds`.

    It lists the images that have an unmeasured attempt in an earlier round.
    """
    probability = pl.lit(None, pl.Float64)
    images = rounds[-1][KEY]
    for index, (attempts, retries) in enumerate(pairwise(rounds)):
        # A first attempt is pending only while it waits for its attribute's pilot.
        is_required = ~pl.col("is_pending") if index else pl.lit(True)
        unmeasured = attempts.filter(is_required, ~IS_MEASURED).select(*KEY, is_unmeasured=True)
        is_unmeasured = images.join(unmeasured, KEY, "left", maintain_order="left")["is_unmeasured"]
        rates = _estimate_failure_rates(attempts, retries, images["attribute"])
        probability = pl.when(is_unmeasured).then(1.0).otherwise(probability) * rates
    return images.with_columns(probability=probability).drop_nulls("probability")
