"""The contents of `faces/validation.parquet`: the part of validation that the analysis reads."""

import polars as pl

from primafacie.audits.faces.design import KEY, UNVERIFIED
from primafacie.audits.faces.validation.checks import NOT_MEASURABLE


def select_verdicts(attempts: pl.DataFrame) -> pl.DataFrame:
    """Return each image's verdict. An edit's identity is also unverified if its reference's is."""
    used = attempts.filter("used")
    is_unverified = pl.col("identity_check").eq_missing(NOT_MEASURABLE)
    references = used.select("face", reference="attribute", _is_inherited=is_unverified)
    used = used.join(references, on=["face", "reference"], how="left", maintain_order="left")
    is_unverified |= pl.col("_is_inherited").fill_null(False)
    return used.select(*KEY, "passed", "reason", is_unverified.alias(UNVERIFIED))
