"""Conversion of a column's raw cells to the type that its `Column.kind` declares."""

from collections.abc import Sequence

import polars as pl

from primafacie.tables.annotations import ERROR_VALUES
from primafacie.tables.normalization import normalize_labels
from primafacie.tables.schema import Column
from primafacie.tables.table import InputTable
from primafacie.tables.writer import unescape_formulas

INVISIBLE_CHARACTERS = " \t\r\n\0\u200b\u200e\u200f\u202a\u202c\ufeff"
_MISSING = ["NA", "N/A", "n/a", "NaN", "nan", "NULL", "null"]
_MISSING_NUMBERS = ["na", "n/a", "nan", "null", "none", "-"]
_GROUPED = r"^\s*[-−]?[1-9]\d{0,2}[.,]\d{3}\s*$"
FALSE_VALUES = ("false", "no", "n", "0", "0.0")
_FLAGS = dict.fromkeys(["true", "yes", "y", "1", "1.0", "x"], True) | dict.fromkeys(FALSE_VALUES, False)


def _map_distinct_values(values: pl.Series, expression: pl.Expr) -> pl.Series:
    """Evaluate `expression`, of the columns `value` and `count`, once for each distinct value."""
    counts = values.rename("value").value_counts().drop_nulls()
    converted = counts.cast({"value": pl.String}).select(expression).to_series().cast(values.dtype)
    if counts["value"].eq_missing(converted).all():
        return values
    return values.replace_strict(counts["value"], converted, default=None, return_dtype=values.dtype)


def _clean_text(values: pl.Series, column: Column) -> pl.Series:
    text = pl.col("value").str.normalize("NFC").str.replace_all("[\u00a0\u202f]", " ")
    text = unescape_formulas(text.str.strip_chars(INVISIBLE_CHARACTERS))
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00(\.0+)?$", "$1")  # a date cell
    empty = ["", "#N/A", *(_MISSING if column.may_be_empty and not column.na_is_text else ())]
    values = _map_distinct_values(values, pl.when(~text.is_in(empty)).then(text))
    if column.kind not in ("text", "label"):
        return values.cast(pl.String)
    if column.kind != "label":
        return values
    normalized = normalize_labels(pl.col("value"))
    is_normalized = pl.col("value") == pl.col("value").str.normalize("NFKC")
    most_frequent = (
        pl.col("value").sort_by("count", is_normalized, "value", descending=True).first().over(normalized)
    )
    spellings = {choice.lower(): choice for choice in column.choices}
    return _map_distinct_values(
        values, normalized.replace_strict(spellings, default=most_frequent) if spellings else most_frequent
    )


def _has_decimal_mark(mark: str, text: pl.Expr) -> pl.Expr:
    return (text.str.contains(mark, literal=True) & ~text.str.contains(_GROUPED)).any()


def has_decimal_commas(rows: pl.DataFrame, columns: Sequence[Column]) -> bool:
    """Return whether a float column has unambiguous decimal commas; False if none may reach 1000."""
    text_columns = [
        column.name for column in columns if column.kind == "number" and rows[column.name].dtype == pl.String
    ]
    return any(column.may_reach_thousands for column in columns) and any(
        rows.select(_has_decimal_mark(",", pl.col(name))).item() for name in text_columns
    )


def clean_column(values: pl.Series, column: Column, *, decimal_commas: bool) -> pl.Series:
    """Return `values` as numbers if a direct cast succeeds (the fast path), or else as normalized text."""
    if column.kind == "flag" and values.dtype == pl.Boolean:
        return values
    if column.is_numeric:
        if values.dtype.is_numeric():
            return values
        numbers = values.cast(pl.String).cast(
            pl.Float64 if column.kind == "number" else pl.Int64, strict=False
        )
        if numbers.null_count() == values.null_count() and not (
            decimal_commas and column.may_reach_thousands
        ):
            return numbers
    return _clean_text(values, column)


def _parse_number(text: pl.Expr, *, is_integer: bool) -> pl.Expr:
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)
    # With a different mark before the decimals, the first mark can only group thousands.
    has_both_marks = text.str.contains(r"^-?[1-9]\d{0,2}(?:(?:[, ']\d{3})+\.|(?:[. ']\d{3})+,)\d+$")
    decimals = text.str.replace(r"[.,](\d+)$", "_$1").str.replace_all(r"[., ']", "").str.replace("_", ".")
    text = pl.when(has_both_marks).then(decimals).otherwise(text)
    if is_integer:
        # In an integer column, 437.307 can only have a thousands separator, but 437.000 is ambiguous.
        grouped = text.str.contains(r"^-?[1-9]\d{0,2}([,. ']\d{3})+$")
        ungrouped = pl.when(grouped).then(text.str.replace_all(r"[^\d-]", "")).otherwise(text)
        text = pl.when(~text.str.contains(r"^-?[1-9]\d{0,2}[.,]000$")).then(ungrouped)
    value = text.str.strip_chars_end("% ").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when(text.str.ends_with("%")).then(value / 100).otherwise(value)


def _is_ambiguous_number(text: pl.Expr, *, decimal_commas: bool) -> pl.Expr:
    """Match `1,234` unless the column or table has decimal commas, and `1.234` if it has."""
    commas = _has_decimal_mark(",", text) | (~_has_decimal_mark(".", text) & decimal_commas)
    return text.str.contains(_GROUPED) & (text.str.contains(",", literal=True) != commas)


def convert_column(table: InputTable, column: Column, *, decimal_commas: bool) -> None:
    """Convert one cleaned column of `table` in place, and record an error for each invalid cell."""
    name, cell = column.name, pl.col(column.name)
    label = name.replace("{", "{{").replace("}", "}}")
    is_provided = cell.is_not_null()
    if column.is_numeric and table.rows[name].dtype == pl.String:
        is_provided &= ~cell.str.to_lowercase().is_in(_MISSING_NUMBERS)
        value = _parse_number(cell, is_integer=column.kind == "integer")
        if column.may_reach_thousands:
            table.flag_rows(
                _is_ambiguous_number(cell, decimal_commas=decimal_commas),
                f"{label} '{{}}' could be thousands or decimals; write it as 1234 or 1.2340",
                name,
            )
    elif column.is_numeric:
        value = cell.cast(pl.Float64).fill_nan(None)
        is_provided = value.is_not_null()
    elif column.kind == "flag" and table.rows[name].dtype != pl.Boolean:
        value = cell.str.to_lowercase().replace_strict(_FLAGS, default=None, return_dtype=pl.Boolean)
    else:
        value = cell
    table.rows = table.rows.with_columns(_value=value, _is_provided=is_provided)
    value, is_provided = pl.col("_value"), pl.col("_is_provided")
    if not column.may_be_empty:
        table.flag_rows(~is_provided, f"{label} is empty; fill it in or remove the row")
    if column.kind in ("text", "label"):
        table.flag_rows(
            cell.is_in(ERROR_VALUES), f"{label} is {{}}; correct the formula and save it again", name
        )
    if column.is_numeric:
        is_valid = value.is_finite() & ((value % 1 == 0) if column.kind == "integer" else True)
        kind = "whole number in plain digits" if column.kind == "integer" else "number"
        table.flag_rows(is_provided & ~is_valid.fill_null(False), f"{label} '{{}}' is not a {kind}", name)
        value = (
            pl.when(is_valid)
            .then(value)
            .cast(pl.Int64 if column.kind == "integer" else pl.Float64, strict=False)
        )
    if column.kind == "flag":
        table.flag_rows(is_provided & value.is_null(), f"{label} '{{}}' should be yes or no", name)
    if column.bounds:
        low, high = column.bounds
        table.flag_rows(~value.is_between(low, high), f"{label} is {{}}, outside {low:g} to {high:g}", name)
    if column.choices:
        table.flag_rows(
            ~value.is_in(column.choices), f"{label} '{{}}' should be one of {', '.join(column.choices)}", name
        )
    table.rows = table.rows.with_columns(value.alias(name)).drop("_value", "_is_provided")
