"""Error values and merged ranges of workbooks, all of which fastexcel reads as empty cells."""

import io
import re
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import xlrd

from primafacie.errors import UserError
from primafacie.tables.sheets import MAX_CELLS

MAX_UNPACKED_BYTES = 2**30
UNCALCULATED, OTHER_ERROR = "#UNCALCULATED!", "#ERROR!"
ERROR_VALUES = (
    *("#CALC!", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"),
    *(UNCALCULATED, OTHER_ERROR),
)
_ERROR = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]* t="e"[^>/]*>.*?<v>([^<]*)', re.DOTALL)
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"(?![^>]* t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"')
_EXTENT = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"


@dataclass
class SheetAnnotations:
    """The error values and merged ranges of one sheet. Indices are 0-based."""

    errors: dict[tuple[int, int], str] = field(default_factory=dict)
    """The error value at each (row, column)."""
    merged_ranges: list[tuple[range, range]] = field(default_factory=list)
    """The rows and the columns of each merged cell."""

    def add_error(self, row: int, column: int, text: str) -> None:
        """Record an error. Localized and application-specific ones become `OTHER_ERROR`."""
        self.errors[row, column] = text if text in ("#N/A", *ERROR_VALUES) else OTHER_ERROR


def _check_extent(path: Path, sheet: str, row: int, column: int) -> None:
    # A sheet is loaded as a dense grid, so one cell at a large index could exhaust the memory.
    if (row + 1) * (column + 1) > MAX_CELLS:
        cell = f"{_format_column(column)}{row + 1}"
        raise UserError(
            f"{path}: the sheet '{sheet}' reaches the cell {cell}, above the limit "
            f"of {MAX_CELLS:,} cells. Delete the rows and columns beyond the table."
        )


def _format_column(index: int) -> str:
    return "" if index < 0 else _format_column(index // 26 - 1) + chr(ord("A") + index % 26)


def _parse_column(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("@"), letters, 0) - 1


def _read_xlsx(path: Path, archive: ZipFile) -> dict[str, SheetAnnotations]:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    parts = {link.get("Id"): "xl/" + link.attrib["Target"].removeprefix("/xl/") for link in links}
    sheets = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        name = sheet.attrib["name"]
        markup = b"".join(archive.read(parts[link]) for key, link in sheet.items() if key.endswith("}id"))
        if end := _EXTENT.search(markup[:4096]):
            _check_extent(path, name, int(end[2]) - 1, _parse_column(end[1]))
        sheets[name] = annotations = SheetAnnotations()
        for letters, row, error in _ERROR.findall(markup):
            annotations.add_error(int(row) - 1, _parse_column(letters), error.decode())
        for letters, row in _FORMULA.findall(markup):
            annotations.add_error(int(row) - 1, _parse_column(letters), UNCALCULATED)
        annotations.merged_ranges = [
            (range(int(top) - 1, int(bottom)), range(_parse_column(left), _parse_column(right) + 1))
            for left, top, right, bottom in _MERGED.findall(markup)
        ]
    return sheets


def _get_ods_error(cell: ElementTree.Element, text: str) -> str | None:
    if cell.get(f"{_CALC}value-type") == "error":
        return text
    if cell.get(f"{_TABLE}formula") is None:
        return None
    # Without LibreOffice's extension, an error is a formula that displays one.
    if cell.get(f"{_OFFICE}value-type") == "error" or re.fullmatch(r"#N/A|#\S+[!?]|Err:\d+", text):
        return text
    return UNCALCULATED if cell.get(f"{_OFFICE}value-type") is None and len(cell) == 0 else None


def _read_ods(path: Path, archive: ZipFile) -> dict[str, SheetAnnotations]:
    def get_count(element: ElementTree.Element, name: str) -> int:
        return int(element.get(f"{_TABLE}number-{name}", 1))

    sheets: dict[str, SheetAnnotations] = {}
    name, row, last_column = "", 0, 0
    with archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                name, row, last_column = element.get(f"{_TABLE}name", ""), 0, 0
                sheets[name] = SheetAnnotations()
            if event == "start" or element.tag != f"{_TABLE}table-row":
                continue
            rows, column = range(row, row + get_count(element, "rows-repeated")), 0
            for cell in element:
                columns = range(column, column + get_count(cell, "columns-repeated"))
                error = _get_ods_error(cell, "".join(cell.findtext("{*}p", "").split()))
                if error is not None or cell.get(f"{_OFFICE}value-type"):
                    last_column = max(last_column, columns.stop - 1)
                    _check_extent(path, name, rows.stop - 1, last_column)
                    height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
                    for top, left in (
                        product(rows, columns) if error is not None or height * width > 1 else ()
                    ):
                        if error is not None:
                            sheets[name].add_error(top, left, error)
                        sheets[name].merged_ranges.append(
                            (range(top, top + height), range(left, left + width))
                        )
                column = columns.stop
            row = rows.stop
            element.clear()
    return sheets


def _read_xls(path: Path) -> dict[str, SheetAnnotations]:
    sheets = {}
    with xlrd.open_workbook(path, formatting_info=True, ragged_rows=True, logfile=io.StringIO()) as workbook:
        for sheet in workbook.sheets():
            sheets[sheet.name] = annotations = SheetAnnotations()
            for row in range(sheet.nrows):
                for column, cell_type in enumerate(sheet.row_types(row)):
                    if cell_type == xlrd.XL_CELL_ERROR:
                        code = sheet.cell_value(row, column)
                        annotations.add_error(row, column, xlrd.error_text_from_code.get(code, OTHER_ERROR))
            annotations.merged_ranges = [
                (range(top, bottom), range(left, right)) for top, bottom, left, right in sheet.merged_cells
            ]
    return sheets


def read_annotations(path: Path) -> dict[str, SheetAnnotations]:
    """Return the annotations of each sheet by its name.

    Raises:
        UserError: The workbook is above a size limit.
    """
    if path.suffix.lower() == ".xls":
        return _read_xls(path)
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise UserError(
                f"{path} unpacks to more than {MAX_UNPACKED_BYTES // 2**20:,} MiB. Save it as CSV."
            )
        return (_read_ods if path.suffix.lower() == ".ods" else _read_xlsx)(path, archive)
