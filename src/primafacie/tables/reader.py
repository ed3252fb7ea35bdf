"""The reader of users' tables: CSV, TSV, Parquet and workbooks."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import polars as pl

from primafacie.errors import UserError, raise_file_errors
from primafacie.tables import delimited, excel
from primafacie.tables.coercion import INVISIBLE_CHARACTERS, clean_column, convert_column, has_decimal_commas
from primafacie.tables.schema import Column, TableSchema, match_header
from primafacie.tables.sheets import HeaderScorer, Sheet
from primafacie.tables.table import ROW, InputTable

MAX_BYTES = 8 * 2**30


def _open_sheet(path: Path, score_header: HeaderScorer, encoding: str | None) -> Sheet:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Paths in the config are relative to the working directory.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise UserError(f"{path} is above the limit of {MAX_BYTES // 2**30} GiB. Save it as Parquet.")
    if path.suffix.lower() == ".parquet":
        cells = pl.scan_parquet(path, glob=False)
        return Sheet(cells.collect_schema().names(), cells, 1)
    if path.suffix.lower() in excel.SUFFIXES:
        return excel.read_workbook(path, score_header)
    return (
        delimited.scan_large_csv if size > delimited.STREAMING_THRESHOLD_BYTES else delimited.read_small_csv
    )(path, score_header, encoding)


def _select_column(index: int, dtype: pl.DataType, column: Column, compact: bool) -> pl.Expr:
    """Select a numeric or boolean column in its stored type, and any other column as text."""
    cell = pl.nth(index)
    if (column.is_numeric and dtype.is_numeric()) or (column.kind == "flag" and dtype == pl.Boolean):
        return cell
    text = cell.cast(pl.String)
    if dtype.is_float():  # pandas stores an integer column with nulls as floats
        text = cell.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return text.cast(pl.Categorical) if compact and column.kind != "number" else text


def _load_rows(path: Path, schema: TableSchema, encoding: str | None) -> tuple[InputTable, list[Column]]:
    """Return the unparsed rows of the file, and the columns that it has."""
    sheet = _open_sheet(path, schema.score_header, encoding)
    columns, unnamed_indices = match_header(path, sheet.header, schema)
    dtypes = sheet.cells.collect_schema().dtypes()
    nested = [column.name for index, column in columns.items() if dtypes[index].is_nested()]
    raise_file_errors(path, [f"the column '{name}' holds lists or records; remove it" for name in nested])
    if sheet.cells.select(pl.len()).collect().item() > schema.max_rows:
        raise UserError(f"{path} is above the limit of {schema.max_rows:,} rows. Split the study.")
    unnamed_cells = (
        pl.nth(index).cast(pl.String).str.strip_chars(INVISIBLE_CHARACTERS) != "" for index in unnamed_indices
    )
    rows = sheet.cells.select(
        *(
            _select_column(index, dtypes[index], column, schema.compact).alias(column.name)
            for index, column in columns.items()
        ),
        _has_unnamed_cell=pl.any_horizontal(False, *unnamed_cells),
    )
    table = InputTable(path, rows.collect(engine="streaming").with_row_index(ROW, sheet.first_row))
    table.flag_rows(
        pl.col("_has_unnamed_cell"),
        "has a cell under no heading; name the column, or quote a value that holds the separator",
    )
    if headings := [
        pl.col(column.name) == sheet.header[index]
        for index, column in columns.items()
        if column.required and column.kind in ("text", "label")
    ]:
        table.flag_rows(pl.all_horizontal(headings), "repeats the header; remove it")
    table.rows = table.rows.drop("_has_unnamed_cell")
    return table, list(columns.values())


def _flag_duplicates(table: InputTable, keys: Sequence[str]) -> None:
    # Hashes find the few candidates cheaply in a table of millions of rows.
    row_hash = reduce(
        lambda combined, key: (combined ^ pl.col(key).hash()).hash(), keys, pl.lit(0, pl.UInt64)
    )
    hashes = table.rows.lazy().select(row_hash).collect(engine="streaming").to_series()
    if (ordered := hashes.sort())[1:].eq(ordered[:-1]).any():
        candidates = InputTable(table.path, table.rows.filter(hashes.is_duplicated()), table.error_messages)
        first_row = pl.col(ROW).min().over(keys)
        candidates.flag_rows(
            pl.col(ROW) != first_row, f"repeats the {', '.join(keys)} of row {{}}; remove one", first_row
        )


def read_table(path: Path, schema: TableSchema, encoding: str | None = None) -> InputTable:
    """Read a table and convert its columns. Errors in rows are recorded in the result, not raised.

    Args:
        path: The file, whose suffix selects the format.
        schema: The expected columns. Missing optional ones are null; kept extra ones come last.
        encoding: The config key `encoding`, for a text file that is not Unicode.

    Raises:
        UserError: The file is unreadable or empty, exceeds a limit, or has an invalid header.
    """
    try:
        table, present_columns = _load_rows(path, schema, encoding)
    except pl.exceptions.PolarsError as error:
        raise UserError(
            f"{path} cannot be read as a table ({str(error).splitlines()[0][:200]}). Write it again; above "
            f"{delimited.STREAMING_THRESHOLD_BYTES // 2**20} MiB, a CSV file must be UTF-8 "
            "with standard quoting. For another encoding, set the config key `encoding`."
        ) from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None
    present_names = [column.name for column in present_columns]
    columns = [*schema.columns, *(column for column in present_columns if column not in schema.columns)]
    decimal_commas = has_decimal_commas(table.rows, present_columns)
    table.rows = table.rows.with_columns(
        clean_column(table.rows[column.name], column, decimal_commas=decimal_commas).alias(column.name)
        for column in present_columns
    ).filter(pl.any_horizontal(pl.col(name).is_not_null() for name in present_names))
    if table.rows.is_empty():
        raise UserError(f"{path} has a header but no rows.")
    table.rows = table.rows.select(
        ROW,
        *(
            column.name if column.name in present_names else pl.lit(None, pl.String).alias(column.name)
            for column in columns
        ),
    )
    for column in columns:
        convert_column(table, column, decimal_commas=decimal_commas)
    if keys := [key for key in schema.unique if key in present_names]:
        _flag_duplicates(table, keys)
    return table
