"""CSV and TSV readers: a tolerant one for small files, and a streaming one for large files."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from primafacie.errors import UserError
from primafacie.tables.sheets import MAX_CELLS, HeaderScore, HeaderScorer, Row, Sheet, find_best_header
from primafacie.tables.text import ENCODING_HINT, decode_table, get_utf8_source

STREAMING_THRESHOLD_BYTES = 64 * 2**20
_HEADER_SEARCH_CHARACTERS = 2**16
_SEPARATORS = ",;\t|"


class _Header(NamedTuple):
    score: HeaderScore
    cells: Row
    separator: str
    row_number: int  # 1-based, as in a spreadsheet
    last_line: int


def _list_header_candidates(
    lines: Sequence[str], separator: str, score_header: HeaderScorer
) -> Iterator[_Header]:
    split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    score, index, cells = find_best_header(split(lines), score_header)
    list(islice(reader := split(lines), index + 1))
    yield _Header(score, cells, separator, index + 1, reader.line_num)
    # Also parse each line separately: an unclosed quotation mark in a title would include the header.
    score, index, cells = find_best_header((next(split([line])) for line in lines), score_header)
    yield _Header(score, cells, separator, index + 1, index + 1)


def _find_header(head: str, score_header: HeaderScorer) -> _Header:
    """Return the best header over all of `_SEPARATORS`."""
    lines = list(io.StringIO(head, newline=None))
    candidates = (
        header
        for separator in _SEPARATORS
        for header in _list_header_candidates(lines, separator, score_header)
    )
    return max(candidates, key=lambda header: (header.score, len(header.cells)))


def _build_schema(header: Row) -> pl.Schema:
    # One additional column detects rows that have more cells than the header.
    return pl.Schema(dict.fromkeys(map(str, range(len(header) + 1)), pl.String))


def scan_large_csv(path: Path, score_header: HeaderScorer, encoding: str | None) -> Sheet:
    """Scan a file lazily with polars, which requires standard quoting."""
    source = get_utf8_source(path, encoding)
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as handle:
        head = handle.read(4 * _HEADER_SEARCH_CHARACTERS).decode("utf-8-sig", errors="replace")[
            :_HEADER_SEARCH_CHARACTERS
        ]
    _, header, separator, header_row, last_line = _find_header(head, score_header)
    # polars refuses invalid UTF-8 in the cells, but never sees the header.
    if any("\ufffd" in (cell or "") for cell in header):
        raise UserError(f"{path} is not UTF-8 text. {ENCODING_HINT}")
    cells = pl.scan_csv(
        source,
        has_header=False,
        separator=separator,
        skip_lines=last_line,
        schema=_build_schema(header),
        missing_columns="insert",
        glob=False,
    )
    return Sheet([*header, None], cells, header_row + 1)


def read_small_csv(path: Path, score_header: HeaderScorer, encoding: str | None) -> Sheet:
    """Read a file into memory, tolerating ragged rows and spaces around quoted cells."""
    text = decode_table(path, encoding)
    _, header, separator, header_row, last_line = _find_header(text[:_HEADER_SEARCH_CHARACTERS], score_header)
    # Remove spaces after a closing quotation mark, which csv.reader rejects with strict=True.
    lines = io.StringIO(re.sub(rf'"(?<!"") +(?=[{separator}\r\n]|\Z)', '"', text), newline=None)
    list(islice(lines, last_line))
    width, row_number = len(header), header_row

    def iterate_rows() -> Iterator[list[str]]:
        nonlocal row_number
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            if (row_number := row_number + 1) * width > MAX_CELLS:
                raise UserError(f"{path} is above the limit of {MAX_CELLS:,} cells. Remove unused columns.")
            row[width:] = ["".join(row[width:])]
            yield row + [""] * (width + 1 - len(row))

    parts, remaining = [_build_schema(header).to_frame()], iterate_rows()
    try:
        while chunk := list(islice(remaining, 1 + 100_000 // (width + 1))):
            parts.append(pl.DataFrame(list(zip(*chunk, strict=True)), _build_schema(header), orient="col"))
    except csv.Error:
        raise UserError(
            f"{path}, row {row_number + 1}: a quotation mark is out of place or never closed, "
            "or a cell is above "
            f'the limit of {csv.field_size_limit():,} characters. Write the cell "Big" hat as """Big"" hat".'
        ) from None
    return Sheet([*header, None], pl.concat(parts, rechunk=True).lazy(), header_row + 1)
