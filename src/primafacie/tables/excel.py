"""The reader of Excel and OpenDocument workbooks."""

import struct
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile

import fastexcel
import polars as pl
from xlrd import XLRDError
from xlrd.compdoc import CompDocError

from primafacie.errors import UserError
from primafacie.tables.annotations import SheetAnnotations, read_annotations
from primafacie.tables.sheets import HEADER_SEARCH_ROWS, HeaderScorer, Sheet, find_best_header

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_PARSE_ERRORS = (
    *(fastexcel.FastExcelError, BadZipFile, ElementTree.ParseError, XLRDError, CompDocError),
    *(LookupError, ValueError, struct.error),
)


def _apply_annotations(cells: dict[int, pl.Series], annotations: SheetAnnotations, header_index: int) -> None:
    """Write error values and merged ranges into `cells`, which maps column indices to columns."""
    # A last row that holds only errors is not among the rows that fastexcel returns.
    loaded_count = max(map(len, cells.values()), default=0)
    row_count = max([loaded_count, *(row + 1 for row, _ in annotations.errors)])
    for column, values in cells.items():
        cells[column] = values.extend_constant(None, row_count - loaded_count)
    displayed: dict[int, dict[int, str | None]] = defaultdict(dict)
    for (row, column), error in annotations.errors.items():
        displayed[column][row] = error
    for rows, columns in annotations.merged_ranges:
        if header_index < rows.start < row_count and columns.start in cells:
            value = displayed[columns.start].get(rows.start, cells[columns.start][rows.start])
            for column in filter(columns.__contains__, cells):
                displayed[column] |= dict.fromkeys(range(rows.start, min(rows.stop, row_count)), value)
    for column, values in cells.items():
        if changes := displayed[column]:
            values.scatter(list(changes), pl.Series(changes.values(), dtype=pl.String))


def read_workbook(path: Path, score_header: HeaderScorer) -> Sheet:
    """Return the visible sheet with the best header, with its cells as a spreadsheet displays them.

    Raises:
        UserError: The file cannot be parsed, has no visible sheet, or has two with a complete header.
    """
    try:
        annotations, workbook = read_annotations(path), fastexcel.read_excel(path)
        sheets = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in workbook.sheet_names
        ]
    except _PARSE_ERRORS as error:
        raise UserError(
            f"{path} cannot be opened as a workbook ({error}). Save it again without a password, or as CSV."
        ) from None
    texts = {sheet: pl.DataFrame(sheet) for sheet in sheets if sheet.visible == "visible"}
    headers = {
        sheet: find_best_header(text.head(HEADER_SEARCH_ROWS).rows(), score_header)
        for sheet, text in texts.items()
    }
    if len(matching_names := [sheet.name for sheet in headers if headers[sheet][0].is_complete]) > 1:
        raise UserError(
            f"{path}: the sheets '{matching_names[0]}' and '{matching_names[1]}' both fit. "
            "Hide or remove one."
        )
    if not headers:
        raise UserError(f"{path} has no visible sheet. Unhide the one that holds the table.")
    sheet = max(headers, key=lambda candidate: headers[candidate][0])
    _, index, header = headers[sheet]
    # As text, a number is rounded to nine decimals.
    numbers = pl.DataFrame(workbook.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float"))
    cells = {
        column.absolute_index: text.zip_with(
            (text.cast(pl.Float64, strict=False) == number).fill_null(True), number.cast(pl.String)
        )
        for column, text, number in zip(sheet.selected_columns, texts[sheet], numbers, strict=True)
    }
    _apply_annotations(cells, annotations.get(sheet.name, SheetAnnotations()), index)
    return Sheet(header, pl.LazyFrame(list(cells.values()))[index + 1 :], index + 2)
