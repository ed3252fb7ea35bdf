"""A large table, streamed and held as categories, is the same table."""

from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from primafacie.errors import UserError
from primafacie.tables import delimited
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema

SCHEMA = TableSchema(
    (Column("name"), Column("note", "text"), Column("size", "number"), Column("kept", "flag")),
    unique=("name", "size"),
)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_compact_reading_gives_the_same_rows_and_errors(tmp_path, monkeypatch, suffix):
    sizes = [*map(str, range(398)), "0", "much"]
    names, notes = ["Ann ", "ann", "ann", "Bö"] * 100, ['two\nlines, "quoted"', "'=1+1"] * 200
    rows, path = (
        pl.DataFrame({"name": names, "note": notes, "size": sizes, "kept": "yes"}),
        tmp_path / f"t.{suffix}",
    )
    rows.write_csv(path) if suffix == "csv" else rows.write_parquet(path)
    reference = read_table(path, SCHEMA)
    monkeypatch.setattr(delimited, "STREAMING_THRESHOLD_BYTES", 2000)
    compact = read_table(path, replace(SCHEMA, compact=True))
    assert compact.rows["name"].dtype == pl.Categorical
    assert_frame_equal(compact.rows.cast({pl.Categorical: pl.String}), reference.rows)
    assert compact.error_messages == reference.error_messages
    assert len(reference.error_messages) == 2


def test_a_large_file_may_have_a_title_and_blank_rows_and_keeps_its_row_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "STREAMING_THRESHOLD_BYTES", 0)
    text = '"A\ntitle"\n\nName;Note;Size;Kept\na;b;0,5;yes\n\nc;d;1;no;e\nf;g;many;no\n'
    (path := tmp_path / "t.csv").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    table = read_table(path, SCHEMA)
    assert table.rows.row(0) == (4, "a", "b", 0.5, True)
    assert [message[:20] for message in table.error_messages] == [
        "row 6: has a cell un",
        "row 7: size 'many' i",
    ]


@pytest.mark.parametrize("rows", [b"Zo\xeb,b,1,no\n", b'5" tall,b,1,no\nc,d,1,no\n', b"a,b,1,no,,e\n"])
def test_a_large_file_must_be_standard(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(delimited, "STREAMING_THRESHOLD_BYTES", 0)
    (path := tmp_path / "t.csv").write_bytes(b"name,note,size,kept\n" + rows)
    with pytest.raises(UserError, match="must be UTF-8 with standard quoting"):
        read_table(path, SCHEMA)
