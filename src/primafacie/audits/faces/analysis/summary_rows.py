"""Selects the rows that summarize a face table: the average's, or those of the only model."""

import polars as pl

from primafacie.paired.judgments import ALL_MODELS

AVERAGE = "average over models"


def label_average_rows(table: pl.DataFrame) -> pl.DataFrame:
    """Rename the model `all` to `AVERAGE`, or drop its rows if they repeat those of the only model."""
    if table["model"].n_unique() == 2:
        return table.filter(pl.col("model") != ALL_MODELS)
    return table.with_columns(pl.col("model").replace(ALL_MODELS, AVERAGE))


def select_summary_rows(table: pl.DataFrame) -> tuple[str, pl.DataFrame]:
    """Return the name and the rows of the average over models, or of the only model."""
    labelled = label_average_rows(table)
    name = labelled["model"][0] if labelled.height else AVERAGE
    return name, labelled.filter(model=name)
