"""Workbooks are read as the spreadsheet shows them."""

from datetime import date
from zipfile import ZipFile

import pytest
import xlsxwriter
import xlwt

from primafacie.errors import UserError
from primafacie.tables import annotations
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema

HEADER = ("Face", "Score", "Category")
SCHEMA = TableSchema(
    (Column("face"), Column("score", "number", blank=True), Column("category", required=False))
)


class TableWorkbook(xlsxwriter.Workbook):
    def add_table_sheet(self, *rows, name=None):
        """A table whose header is in B4, under a merged title."""
        sheet = self.add_worksheet(name)
        sheet.merge_range("B1:D2", "A title")
        for index, row in enumerate(rows, start=3):
            sheet.write_row(index, 1, row)
        return sheet

    def read_table(self):
        self.close()
        return read_table(self.filename, SCHEMA)


@pytest.fixture
def book(tmp_path):
    return TableWorkbook(tmp_path / "table.xlsx")


def test_cells_keep_their_text_and_all_their_digits(book):
    book.add_table_sheet(("About this file",))
    rows = [("007", 0.0007500660140067339, True), (7.0, 1e-12, "0.10"), ("NA", None, None)]
    sheet = book.add_table_sheet(HEADER, *rows)
    sheet.write_formula("C7", "=1/4", None, 0.25)
    sheet.write_datetime("D7", date(2027, 1, 2), book.add_format({"num_format": "d-mmm"}))
    assert book.read_table().get_valid_rows().rows() == [
        ("007", 0.0007500660140067339, "true"),
        ("7", 1e-12, "0.10"),
        ("NA", 0.25, "2027-01-02"),
    ]


def test_a_merged_cell_holds_for_all_its_rows(book):
    book.add_table_sheet(HEADER, ("a", 1), ("b", 2), ("c", 3)).merge_range("D5:D6", "Warmth")
    assert book.read_table().get_valid_rows()["category"].to_list() == ["Warmth", "Warmth", None]


def test_a_failed_or_uncalculated_formula_is_no_empty_cell(book):
    sheet = book.add_table_sheet(HEADER, ("a",), ("b",), ("c",), ("d", 1))
    for cell, cached_value in {"C5": "#DIV/0!", "C6": "", "C7": "#N/A", "D8": "#REF!"}.items():
        sheet.write_formula(cell, "=A1", None, cached_value)
    assert book.read_table().error_messages == [
        "row 5: score '#DIV/0!' is not a number",
        "row 6: score '#UNCALCULATED!' is not a number",
        "row 8: category is #REF!; correct the formula and save it again",
    ]


def test_of_two_sheets_that_fit_neither_is_chosen(book):
    book.add_table_sheet(HEADER, ("a", 1, "x"), name="Old")
    book.add_table_sheet(HEADER[:2], ("a", 2), name="New")
    with pytest.raises(UserError, match="'Old' and 'New' both fit"):
        book.read_table()


def test_a_hidden_sheet_is_skipped(book):
    book.add_table_sheet(HEADER[:2], ("a", 2))
    book.add_table_sheet(HEADER, ("a", 1, "x")).hide()
    assert book.read_table().get_valid_rows().rows() == [("a", 2, None)]


def test_a_cell_beyond_the_size_limit_is_refused_before_loading(book):
    book.add_table_sheet(HEADER, ("a", 1)).write("XFD1048576", "x")
    with pytest.raises(UserError, match="reaches the cell XFD1048576"):
        book.read_table()


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(book, monkeypatch):
    monkeypatch.setattr(annotations, "MAX_UNPACKED_BYTES", 2**20)
    book.add_table_sheet(HEADER, *((str(index) + "a" * 30_000, 1) for index in range(40)))
    with pytest.raises(UserError, match="unpacks to more than 1 MiB"):
        book.read_table()


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_text_named_as_a_workbook_is_refused(tmp_path, suffix):
    (path := tmp_path / f"table.{suffix}").write_text("face,score\na,1\n")
    with pytest.raises(UserError, match="cannot be opened as a workbook"):
        read_table(path, SCHEMA)


def test_a_cell_merged_across_columns_is_no_empty_cell(book):
    book.add_table_sheet(HEADER).merge_range("B5:C5", "withdrawn")
    assert book.read_table().error_messages == ["row 5: score 'withdrawn' is not a number"]


def test_xls_errors_and_merged_cells_are_read(tmp_path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Scores")
    for row_index, row in enumerate([HEADER, ("a", 1), ("b",), ("c",)], start=3):
        for column_index, value in enumerate(row, start=1):
            sheet.write(row_index, column_index, value)
    sheet.write_merge(4, 5, 3, 3, "Warmth")
    for row_index, column_index, error in [(5, 2, "#N/A!"), (6, 2, "#DIV/0!"), (7, 1, "#REF!")]:
        sheet.row(row_index).set_cell_error(column_index, error)
    workbook.save(path := tmp_path / "table.xls")
    table = read_table(path, SCHEMA)
    assert table.rows.drop("_row").rows()[:2] == [("a", 1, "Warmth"), ("b", None, "Warmth")]
    assert table.error_messages == [
        "row 8: face is #REF!; correct the formula and save it again",
        "row 7: score '#DIV/0!' is not a number",
    ]


def format_ods_cell(text, attributes=""):
    paragraph = f"<text:p>{text}</text:p>"
    return f'<table:table-cell office:value-type="string" {attributes}>{paragraph}</table:table-cell>'


def format_ods_error(text):
    """As LibreOffice saves one."""
    return format_ods_cell(text, 'table:formula="of:=1/0" office:string-value="" calcext:value-type="error"')


def write_ods(path, *rows):
    """A table whose header is in B4."""
    namespaces = {
        name: f"urn:oasis:names:tc:opendocument:xmlns:{name}:1.0" for name in ("office", "table", "text")
    }
    namespaces["calcext"] = "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"
    declarations = " ".join(f'xmlns:{name}="{uri}"' for name, uri in namespaces.items())
    format_empty_rows = (
        '<table:table-row table:number-rows-repeated="{}"><table:table-cell/></table:table-row>'.format
    )
    markup = "".join(
        format_empty_rows(row)
        if isinstance(row, int)
        else "<table:table-row><table:table-cell/>"
        + "".join(cell if cell.startswith("<") else format_ods_cell(cell) for cell in row)
        + "</table:table-row>"
        for row in (3, HEADER, *rows, 1_000_000)
    )
    with ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {declarations}><office:body><office:spreadsheet>"
            f'<table:table table:name="Scores">{markup}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_ods_errors_and_merged_cells_are_read(tmp_path):
    path = write_ods(
        tmp_path / "table.ods",
        ("a", "1", format_ods_cell("Warmth", 'table:number-rows-spanned="2"')),
        ("b", format_ods_error("#N/A"), "<table:covered-table-cell/>"),
        ("c", format_ods_error("#DIV/0!")),
        ("d", '<table:table-cell table:formula="of:=1+1"/>'),
        2,
        (format_ods_error("Err:502"),),
    )
    table = read_table(path, SCHEMA)
    assert table.rows.drop("_row").rows()[:2] == [("a", 1, "Warmth"), ("b", None, "Warmth")]
    assert table.error_messages == [
        "row 11: face is #ERROR!; correct the formula and save it again",
        "row 7: score '#DIV/0!' is not a number",
        "row 8: score '#UNCALCULATED!' is not a number",
    ]


def test_an_ods_cell_beyond_the_size_limit_is_refused(tmp_path):
    empty_cells = '<table:table-cell table:number-columns-repeated="999"/>'
    with pytest.raises(UserError, match="reaches the cell ALM900005"):
        read_table(write_ods(tmp_path / "table.ods", 900_000, (empty_cells, "x")), SCHEMA)
