"""Columns that identify a person are dropped, even if each person has several faces."""

import pytest

from primafacie.audits.faces.identifiers import drop_identifiers
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema


@pytest.mark.parametrize(
    ("value_count", "faces_per_value", "expected"),
    [(21, 2, []), (30, 3, []), (20, 2, ["label"]), (30, 4, ["label"])],
)
def test_a_column_with_many_distinct_values_is_an_identifier(
    make_study, tmp_path, value_count, faces_per_value, expected
):
    rows = [f"f{index},v{index % value_count}" for index in range(value_count * faces_per_value)]
    (path := tmp_path / "table.csv").write_text("\n".join(["face,label", *rows]))
    table = read_table(path, TableSchema((Column("face"),), extra="keep"))
    assert drop_identifiers(table, ["label"], make_study().faces) == expected
    assert ("label" in table.rows) == bool(expected)
