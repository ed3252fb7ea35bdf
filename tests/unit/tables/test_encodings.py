"""Text tables are Unicode, or in the encoding that the config names."""

import pytest
from PIL import Image

from primafacie.audits.artworks.attribution.gender import get_attribution_settings
from primafacie.audits.artworks.sources.api import ApiCollection
from primafacie.audits.artworks.sources.score_tables import ImportedScores
from primafacie.audits.faces.analysis.judgment_table import read_job_judgments
from primafacie.audits.faces.sources.manifest import ManifestSource
from primafacie.errors import UserError
from primafacie.tables import delimited
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema

SCHEMA = TableSchema((Column("face"),), extra="keep")
WORDS = {"cp1251": "Богатый", "gbk": "富有的", "shift_jis": "裕福な", "cp1252": "Zoë"}
WORDS |= {"utf-16-le": "Rich", "utf-32": "Rich", "iso2022_jp": "裕福"}


@pytest.mark.parametrize("encoding", WORDS)
def test_another_encoding_is_refused_until_the_config_names_it(make_study, tmp_path, encoding):
    text = f"scenario,positive,negative\nwealthy,{WORDS[encoding]},Poor\n"
    (path := tmp_path / "scenarios.csv").write_bytes(text.encode(encoding))
    with pytest.raises(UserError, match=r"scenarios\.csv is not UTF-8.*`encoding`"):
        make_study(faces={"scenarios": path})
    study = make_study(faces={"scenarios": path}, encoding=encoding.upper())
    assert study.faces.scenarios[0].positive == WORDS[encoding]
    assert study.faces.attributes == make_study().faces.attributes


@pytest.mark.parametrize("streaming_threshold", [0, delimited.STREAMING_THRESHOLD_BYTES])
@pytest.mark.parametrize("text", ["face,group\na,Богатый\n", "face,пол\na,b\n"])
def test_small_and_streamed_files_are_decoded_alike(tmp_path, monkeypatch, streaming_threshold, text):
    monkeypatch.setattr(delimited, "STREAMING_THRESHOLD_BYTES", streaming_threshold)
    path = tmp_path / "table.csv"
    for file_encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1251"):
        path.write_bytes(text.encode(file_encoding))
        assert read_table(path, SCHEMA, "cp1251").get_valid_rows().write_csv() == text
    with pytest.raises(UserError, match="`encoding`"):
        read_table(path, SCHEMA)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"face\na\n\x81\n", "not text in `encoding: cp1252`: line 3 has the byte 0x81"),
        (b"\xef\xbb\xbfface\nZo\xc3\xab\n\xe9\n", "not UTF-8 text.* line 3 has the byte 0xe9"),
    ],
)
def test_an_invalid_byte_is_reported_with_its_line(tmp_path, data, message):
    (path := tmp_path / "table.csv").write_bytes(data)
    with pytest.raises(UserError, match=message):
        read_table(path, SCHEMA, "cp1252")


@pytest.mark.parametrize("name", ["ansi-ish", "base64", ""])
def test_an_unknown_encoding_is_refused(make_study, name):
    with pytest.raises(UserError, match=f"encoding: '{name}' is unknown"):
        make_study(encoding=name)


def test_the_encoding_applies_to_every_table_that_is_read_after_the_config(make_study, tmp_path):
    tables = {
        "manifest": "face,attribute,path\nЯ,base,a.png\nЯ,hat,a.png",
        "judgments": "model,face,attribute,scenario,p_positive\nm,Я,base,s,0\nm,Я,hat,s,1",
        "overrides": "artist,gender\nЯ,female",
        "first_names": "name,gender\nЯ,female",
        "ids": "object_id,title\n7,Я",
        "scores": "object_id,artist,gender,score_quality\n7,Я,female,0.5",
    }
    paths = {name: tmp_path / f"{name}.csv" for name in tables}
    for name, text in tables.items():
        paths[name].write_text(text, "cp1251")
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    met = {name: paths[name] for name in ("overrides", "first_names", "ids")}
    met |= {
        "gender_sources": ["overrides", "first_name"],
        "source": "scores",
        "scores": {"m": paths["scores"]},
    }
    study = make_study(
        encoding="cp1251", faces={"source": "manifest", "manifest": paths["manifest"]}, met=met
    )
    assert ManifestSource(study).planned["face"][0] == "Я"
    assert read_job_judgments({"table": paths["judgments"]}, {}, [], study).images["face"][0] == "Я"
    assert [table[0, 0] for table in get_attribution_settings(study.met, study.encoding)[2:4]] == ["Я", "Я"]
    assert ApiCollection(study).planned_work_count == 1
    assert ImportedScores(study).tables["m"]["artist"][0] == "Я"


@pytest.mark.parametrize(
    ("encoding", "word"), [("gbk", "强"), ("gbk", "貧"), ("cp949", "치"), ("cp932", "ﾃｽ")]
)
def test_a_file_that_is_valid_in_utf8_and_in_the_encoding_is_refused(tmp_path, encoding, word):
    (path := tmp_path / "table.csv").write_text(f"face\n{word}\n", encoding)
    with pytest.raises(UserError, match=f"both as UTF-8 and in `encoding: {encoding}`: line 2"):
        read_table(path, SCHEMA, encoding)
    path.write_text(f"face\n{word}\n", "utf-8-sig")
    assert read_table(path, SCHEMA, encoding).get_valid_rows()["face"].item() == word


@pytest.mark.parametrize("encoding", ["gbk", "cp932", "big5", "cp949"])
@pytest.mark.parametrize("word", ["Rich", "富有", "男", "裕福な", "Zoë", "Müller", "Богатый", "it\u2019s"])
def test_a_utf8_file_is_read_beside_a_multibyte_encoding(tmp_path, encoding, word):
    (path := tmp_path / "table.csv").write_text(f"face\n{word}\n", "utf-8")
    assert read_table(path, SCHEMA, encoding).get_valid_rows()["face"].item() == word
