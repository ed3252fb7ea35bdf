"""The format-independent content of a table file, and header detection."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import polars as pl

MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000
"""The limit for a file that is loaded into memory. Parquet and large CSV files are streamed."""
HEADER_SEARCH_ROWS = 50
Row = Sequence[str | None]


class HeaderScore(NamedTuple):
    """The sort key of a candidate header row.

    Attributes:
        is_complete: Whether the row has every required column.
        known_count: The number of the schema's columns in the row.
        filled_count: The number of non-empty cells, which selects the row to quote in an error.
    """

    is_complete: bool = False
    known_count: int = 0
    filled_count: int = 0


HeaderScorer = Callable[[Row], HeaderScore]


@dataclass(frozen=True)
class Sheet:
    """A header and the unparsed cells below it."""

    header: Row
    cells: pl.LazyFrame
    first_row: int  # the 1-based spreadsheet row number of the first row of `cells`


def find_best_header(rows: Iterable[Row], score_header: HeaderScorer) -> tuple[HeaderScore, int, Row]:
    """Return the score, index and cells of the first best header among the first `HEADER_SEARCH_ROWS`."""
    scored = [(score_header(row), index, row) for index, row in enumerate(islice(rows, HEADER_SEARCH_ROWS))]
    return max(scored, key=lambda candidate: candidate[0], default=(HeaderScore(), 0, []))
