"""Schemas of users' tables, and the matching of a file's header to a schema."""

import difflib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from primafacie.errors import UserError, raise_file_errors, suggest_name
from primafacie.tables.normalization import is_column_pattern
from primafacie.tables.sheets import MAX_COLUMNS, HeaderScore, Row
from primafacie.urls import redact_url

_COMMENT_COLUMNS = ("note", "notes", "comment", "comments", "remark", "remarks")
_UNNAMED = re.compile(r"|unnamed:_\d+|\.\.\.\d+")  # includes the placeholders of pandas and readr
_PANDAS_INDEX = re.compile(r"index_level_\d+__")


@dataclass(frozen=True)
class Column:
    """One column of a `TableSchema`.

    Attributes:
        name: The column's name in the result.
        kind: The value type. A `label` is text in which differences of case and spacing are ignored.
        required: Whether the header must have the column.
        blank: Whether a required column may have empty cells.
        choices: The valid values, if restricted.
        bounds: The inclusive range of a numeric column.
        aliases: Other accepted headings.
        na_is_text: Whether `NA` is text. Otherwise it is null, as in R, if the column may be empty.
    """

    name: str
    kind: Literal["text", "label", "number", "integer", "flag"] = "label"
    required: bool = True
    blank: bool = False
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    aliases: tuple[str, ...] = ()
    na_is_text: bool = False

    @property
    def may_be_empty(self) -> bool:
        """Whether null cells are valid."""
        return self.blank or not self.required

    @property
    def is_numeric(self) -> bool:
        """Whether the values are floats or integers."""
        return self.kind in ("number", "integer")

    @property
    def may_reach_thousands(self) -> bool:
        """Whether a float can be 1000 or more, which makes `1,234` ambiguous."""
        return self.kind == "number" and (not self.bounds or self.bounds[1] >= 1000)


@dataclass(frozen=True)
class TableSchema:
    """The expected structure of a user's table.

    Attributes:
        columns: The known columns.
        unique: The columns whose combination must be unique.
        extra: The handling of unknown columns. `keep` reads them as labels.
        numeric_column_pattern: Matches the headings of additional numeric columns.
        max_rows: The row limit.
        compact: Whether text may be returned as Categorical, which takes a quarter of the memory.
    """

    columns: tuple[Column, ...]
    unique: tuple[str, ...] = ()
    extra: Literal["forbid", "keep", "ignore"] = "forbid"
    numeric_column_pattern: re.Pattern[str] | None = None
    max_rows: int = 2_000_000
    compact: bool = False

    @property
    def column_names(self) -> list[str]:
        """The names of `columns`."""
        return [column.name for column in self.columns]

    def get_columns_by_heading(self) -> dict[str, Column]:
        """Return the columns by their normalized names and aliases."""
        return {
            _get_heading_key(alias): column
            for column in self.columns
            for alias in (column.name, *column.aliases)
        }

    def score_header(self, row: Row) -> HeaderScore:
        """Return how well `row` matches this schema as a header."""
        columns_by_heading = self.get_columns_by_heading()
        matches = {
            columns_by_heading[heading]
            for heading in map(_get_heading_key, row[:MAX_COLUMNS])
            if heading in columns_by_heading
        }
        return HeaderScore(
            all(column in matches for column in self.columns if column.required),
            len(matches),
            sum(map(bool, row)),
        )


def _normalize_heading(cell: str | None) -> str:
    return re.sub(r"[\s\-]+", "_", unicodedata.normalize("NFKC", cell or "").strip().lower()).lstrip("_")


def _get_heading_key(cell: str | None) -> str:
    return re.sub(r"[\W_]", "", _normalize_heading(cell))


def match_header(path: Path, header: Row, schema: TableSchema) -> tuple[dict[int, Column], list[int]]:
    """Match the headings of a file to `schema`.

    Returns:
        The columns to read by their indices, and the indices of the columns without a heading.

    Raises:
        UserError: A column is missing, repeated or unknown, or there are more than `MAX_COLUMNS`.
    """
    if len(header) > MAX_COLUMNS + (header[-1:] == [None]):
        raise UserError(f"{path} is above the limit of {MAX_COLUMNS:,} columns. Remove the unused ones.")
    columns_by_heading = schema.get_columns_by_heading()
    absent_columns = [
        column
        for column in schema.columns
        if column not in map(columns_by_heading.get, map(_get_heading_key, header))
    ]
    columns: dict[int, Column] = {}
    unnamed_indices, messages = [], []
    for index, cell in enumerate(header):
        name = _normalize_heading(cell)
        if column := columns_by_heading.get(_get_heading_key(cell)):
            columns[index] = column
        elif _UNNAMED.fullmatch(name):
            if index:  # An unnamed first column is the row index that R and pandas write.
                unnamed_indices.append(index)
        elif _PANDAS_INDEX.fullmatch(name) or name in _COMMENT_COLUMNS:
            continue
        elif is_column_pattern(name):
            messages.append(f"a column cannot be called '{cell}'; rename it")
        elif schema.numeric_column_pattern and schema.numeric_column_pattern.fullmatch(name):
            columns[index] = Column(name, "number", blank=True)
        elif schema.extra == "forbid" or difflib.get_close_matches(
            name, [column.name for column in absent_columns], cutoff=0.85
        ):
            messages.append(f"unknown column '{redact_url(cell)}'. {suggest_name(name, schema.column_names)}")
        elif schema.extra == "keep":
            columns[index] = Column(name, required=False, na_is_text=True)
    counts = Counter(column.name for column in columns.values())
    messages += [f"the column '{name}' appears twice; remove one" for name in counts if counts[name] > 1]
    if missing := [column.name for column in absent_columns if column.required]:
        headings = ", ".join(map(redact_url, filter(None, header)))[:300] or "nothing"
        messages.append(f"the header needs {', '.join(missing)}; it has {headings}")
    raise_file_errors(path, messages)
    return columns, unnamed_indices
