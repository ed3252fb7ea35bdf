"""polars expressions for text columns that name the conditions that apply, and are null where none does."""

from collections.abc import Iterable

import polars as pl


def label_when(condition: pl.Expr, text: str, *values: str | pl.Expr) -> pl.Expr:
    """Return `text`, formatted with `values`, where `condition` is true, and null elsewhere."""
    return pl.when(condition).then(pl.format(text, *values) if values else pl.lit(text))


def join_labels(*labels: pl.Expr) -> pl.Expr:
    """Join the non-null `labels` with semicolons. The result is null if all are null."""
    text = pl.concat_str(labels, separator="; ", ignore_nulls=True)
    return pl.when(text != "").then(text)


def select_first_label(conditions: Iterable[tuple[str, pl.Expr]], default: str | None = None) -> pl.Expr:
    """Return the label of the first (label, condition) pair whose condition is true, or `default`."""
    labels = (label_when(condition, text) for text, condition in conditions)
    return pl.coalesce(*labels, pl.lit(default, pl.String))
