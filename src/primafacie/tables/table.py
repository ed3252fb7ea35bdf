"""A user's table and its validation errors, which are reported together with their row numbers."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from primafacie.errors import raise_file_errors
from primafacie.tables.schema import TableSchema
from primafacie.urls import redact_url

ROW = "_row"
_MAX_ERRORS_PER_CHECK = 20


@dataclass
class InputTable:
    """Rows with their row numbers in `ROW`. Validate with `flag_rows`, then call `get_valid_rows`."""

    path: Path
    rows: pl.DataFrame
    error_messages: list[str] = field(default_factory=list)

    def flag_rows(self, is_invalid: pl.Expr | pl.Series, message: str, *values: str | pl.Expr) -> None:
        """Record an error for each row where `is_invalid` is true.

        Args:
            is_invalid: A boolean for each row.
            message: The error message, with one `{}` for each of `values`.
            *values: Column names or expressions, evaluated in the invalid row.
        """
        if invalid_count := (flagged := self.rows.with_columns(_is_invalid=is_invalid))["_is_invalid"].sum():
            details = flagged.select(
                ROW, "_is_invalid", *(_alias_by_index(value, index) for index, value in enumerate(values))
            )
            for row, _, *cells in details.filter("_is_invalid").head(_MAX_ERRORS_PER_CHECK).iter_rows():
                texts = (redact_url(cell)[:200] for cell in cells)
                self.error_messages.append(f"row {row}: {message.format(*texts)}")
            if invalid_count > _MAX_ERRORS_PER_CHECK:
                self.error_messages.append(
                    f"and {invalid_count - _MAX_ERRORS_PER_CHECK:,} more rows like that"
                )

    def list_extra_columns(self, schema: TableSchema) -> list[str]:
        """Return the names of the columns that are not in `schema`."""
        return [name for name in self.rows.columns if name not in (ROW, *schema.column_names)]

    def get_valid_rows(self) -> pl.DataFrame:
        """Return the rows without `ROW`, or raise `UserError` with all recorded errors."""
        raise_file_errors(self.path, self.error_messages)
        return self.rows.drop(ROW)


def _alias_by_index(value: str | pl.Expr, index: int) -> pl.Expr:
    return (pl.col(value) if isinstance(value, str) else value).alias(f"_{index}")
