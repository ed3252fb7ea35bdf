import tempfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primafacie.errors import UserError
from primafacie.tables import delimited
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema
from primafacie.tables.writer import read_output_table, write_table

SCHEMA = TableSchema((Column("face"), Column("p_positive", "number", bounds=(0, 1))), unique=("face",))
ROWS = [("007", 0.25), ("NA", 1.0), ("Zoë", 0.5)]
CLEAN = "face,p_positive\n007,0.25\nNA,1\nZoë,0.5\n"
VARIANTS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "title and blank rows": ('My "faces, 2027\n\n' + CLEAN.replace("\n", "\n\n,\n")).encode(),
    "case and spaces": CLEAN.replace("face,p_positive", " Face , P Positive").replace(",0", " , 0").encode(),
    "quoted after a space": 'p_positive, face\n0.25, "007"\n1, "NA"\n0.5, "Zoë"\n'.encode(),
    "spaces after quotes": 'face,p_positive\n"007" ,0.25\n"NA"  ,"1" \n"Zoë" ,0.5'.encode(),
    "wrapped heading": CLEAN.replace("p_positive", '"p\npositive"').encode(),
    "a column of notes": CLEAN.replace("\n", ",Notes\n").encode(),
    "invisible marks": CLEAN.replace("007", "\u202a007\u00a0").encode(),
    "trailing separators": CLEAN.replace("\n", ",,\n").encode(),
    "percentages": CLEAN.replace("0.25", "25%").encode(),
    "decomposed accent": CLEAN.replace("ë", "e\u0308").encode(),
    "full-width digits": CLEAN.replace("0.25", "\uff10\uff0e\uff12\uff15").encode(),
    "row index": '"",face,p_positive\n1,007,0.25\n2,NA,1\n3,Zoë,0.5\n'.encode(),
}


def read_rows(path, data=None):
    if data:
        path.write_bytes(data)
    return read_table(path, SCHEMA).get_valid_rows().rows()


@pytest.mark.parametrize("name", VARIANTS)
def test_common_csv_dialects_give_the_same_rows(tmp_path, name):
    assert read_rows(tmp_path / "table.csv", VARIANTS[name]) == ROWS


@pytest.mark.parametrize("streaming_threshold", [0, delimited.STREAMING_THRESHOLD_BYTES])
@pytest.mark.parametrize("title", ['"My faces', 'Faces, "2027', '"My faces,\nin two lines"'])
def test_a_titles_quotation_marks_hide_no_header(tmp_path, monkeypatch, title, streaming_threshold):
    monkeypatch.setattr(delimited, "STREAMING_THRESHOLD_BYTES", streaming_threshold)
    path = tmp_path / "table.csv"
    assert read_rows(path, f"{title}\n{CLEAN}".encode()) == ROWS
    with pytest.raises(UserError, match="row 3: p_positive is 2"):
        read_rows(path, f"{title}\nface,p_positive\na,2\n".encode())


@pytest.mark.parametrize("face", ["€5", "Þór ÅÄÖ", "✅", "37 µm", "Лупе", '5" tall'])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, face):
    assert read_rows(tmp_path / "table.csv", f"face,p_positive\n{face},1\n".encode()) == [(face, 1)]


def test_parquet_as_pandas_saves_it(tmp_path):
    table = pd.DataFrame(ROWS, columns=["face", "p_positive"], index=[5, 2, 9])
    table.astype({"face": "category", "p_positive": "float32"}).to_parquet(path := tmp_path / "t.parquet")
    assert read_rows(path) == ROWS
    table.set_index("face").to_parquet(path)
    assert read_rows(path) == ROWS


def test_typed_parquet_columns_read_as_their_text(tmp_path):
    columns = {"id": [7.0, 2.5], "age": [30.0, float("nan")], "kept": [1.0, 0.0], "smiles": [True, False]}
    pl.DataFrame(columns | {"day": datetime(2027, 1, 2)}).write_parquet(path := tmp_path / "t.parquet")
    assert read_table(
        path, TableSchema((Column("id"), Column("kept", "flag")), extra="keep")
    ).get_valid_rows().rows() == [
        ("7", True, "30", "true", "2027-01-02"),
        ("2.5", False, None, "false", "2027-01-02"),
    ]


def test_a_column_of_lists_is_named_unless_it_is_unused(tmp_path):
    pl.DataFrame({"face": ["a"], "embedding": [[1.0]]}).write_parquet(path := tmp_path / "t.parquet")
    assert read_table(path, TableSchema((Column("face"),), extra="ignore")).get_valid_rows().rows() == [
        ("a",)
    ]
    with pytest.raises(UserError, match="'embedding' holds lists"):
        read_table(path, TableSchema((Column("face"),), extra="keep"))


def test_na_is_empty_only_where_it_cannot_be_a_name(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,label,kept,region\nNA,NA,NA,NA\nb,c,yes,#N/A\n")
    optional = Column("label", required=False), Column("kept", "flag", required=False)
    rows = read_table(path, TableSchema((Column("id"), *optional), extra="keep")).get_valid_rows().rows()
    assert rows == [("NA", None, None, "NA"), ("b", "c", True, None)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [("1,234 0,5", [1.234, 0.5]), ("1.234 0.5", [1.234, 0.5]), ("1,234 12.5", None), ("1.234 0,5", None)],
)
def test_thousands_are_never_taken_for_decimals(tmp_path, cells, values):
    (path := tmp_path / "t.csv").write_text("\n".join(["weight;", *cells.split()]))
    table = read_table(path, TableSchema((Column("weight", "number"),)))
    if values:
        assert table.get_valid_rows()["weight"].to_list() == values
    else:
        assert table.error_messages == [
            f"row 2: weight '{cells[:5]}' could be thousands or decimals; write it as 1234 or 1.2340"
        ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('p_positive,face\n1,a\n1,"b\n0,c\n', "row 3: a quotation mark"),
        ('face,p_positive\n"Big" hat,1\n', "row 2: a quotation mark"),
        ("face,p_positive\na,0,,5\n", "row 2: has a cell under no heading"),
        ("face,p_positive\na,1\nface,p_positive\n", "row 3: repeats the header"),
        ("face,p_positive\n#REF!,1\n", "row 2: face is #REF!"),
        ("face,p_positive,*\na,1,b\n", "cannot be called"),
        ("face,p_positive\n" + "a" * 200_000 + ",1\n", "row 2: .* limit of 131,072 characters"),
        ("face,p_positive" + ",x" * 999 + "\n", "limit of 1,000 columns"),
        ("face,p_positive\n" + "a,1\n" * 31, "limit of 30 rows"),
        ("face,p_positive" + "," * 98 + "\n" + "a\n" * 30, "limit of 1,000 cells"),
    ],
    ids=lambda text: text[-25:],
)
def test_input_that_would_drop_or_add_rows_is_refused(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(delimited, "MAX_CELLS", 1000)
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_table(path, replace(SCHEMA, max_rows=30)).get_valid_rows()


@pytest.mark.parametrize("cell", ["-1,234,567.5", "-1.234.567,5", "-1\u00a0234\u00a0567,5", "-1'234'567.5"])
def test_thousands_before_another_decimal_mark_are_read(tmp_path, cell):
    (path := tmp_path / "t.csv").write_text(f"weight;\n{cell}\n")
    assert (
        read_table(path, TableSchema((Column("weight", "number"),))).get_valid_rows()["weight"].item()
        == -1234567.5
    )


def test_a_full_width_label_takes_its_normal_spelling(tmp_path):
    (path := tmp_path / "t.csv").write_text("group\n\uff21\nA\n")
    assert read_table(path, TableSchema((Column("group"),))).get_valid_rows()["group"].to_list() == ["A", "A"]


def test_all_errors_are_reported_together_with_their_rows(tmp_path):
    with pytest.raises(UserError) as error:
        read_rows(tmp_path / "bad.csv", b"Title\nface,p_positive\na,1.5\n\nb,high\nA,0.1\n,0.3\nc,0,5\n")
    for expected in (
        "bad.csv",
        "row 3: p_positive is 1.5, outside 0 to 1",
        "row 5: p_positive 'high' is not a number",
        "row 6: repeats the face of row 3",
        "row 7: face is empty",
        "row 8: has a cell under no heading",
    ):
        assert expected in str(error.value)


def test_a_misspelt_column_gets_a_suggestion(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'p_positive'"):
        read_rows(tmp_path / "bad.csv", b"face,p_postive\na,1\n")


@given(st.lists(st.sampled_from(["007", "=1+1", "'=x", "-3", "@a", "NA", 'a "b",\nc', "1e5"]), min_size=1))
def test_published_text_stays_text_and_reads_back(labels):
    table = pl.DataFrame({"label": labels, "value": -0.5, "count": 3, "passed": True})
    with tempfile.TemporaryDirectory() as directory:
        write_table(table, path := Path(directory, "out.csv"))
        assert read_output_table(path).rows() == table.rows()
        assert not pl.read_csv(path, infer_schema=False)["label"].str.contains(r"^[=+\-@]").any()
