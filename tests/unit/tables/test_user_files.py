"""Users' files and settings, through the loaders that take them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from primafacie.audits.artworks.images import add_degraded_keys, list_work_images
from primafacie.audits.artworks.sources.directory import DirectoryCollection
from primafacie.audits.artworks.sources.score_tables import read_scores
from primafacie.audits.faces.analysis.judgment_table import read_judgment_table
from primafacie.audits.faces.sources.manifest import ManifestSource
from primafacie.audits.faces.terminology import TERMINOLOGY
from primafacie.audits.faces.validation.review import Review
from primafacie.config.base import read_yaml
from primafacie.errors import UserError
from primafacie.paired.shifts import compute_paired_shifts, count_exclusions
from tests.support.sample_images import REFERENCE_IMAGE, encode_rotated


@pytest.fixture
def write_file(tmp_path):
    def write_lines(name, *lines):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines), encoding="utf-8")
        return path

    return write_lines


def assert_all_reported(load, *expected):
    with pytest.raises(UserError) as error:
        load()
    assert [text for text in expected if text not in str(error.value)] == []


def test_a_config_as_typed_on_windows(make_study, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    lines = [
        "branches: Faces",
        r"faces: {source: Manifest, manifest: ~\photos\m.csv, only_scenarios: Wealthy, seeds: 4}",
        "met: {gender_sources: [Met, WIKIDATA], ids: ~ids.csv}",
    ]
    (path := tmp_path / "mine.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    study = make_study(**read_yaml(path))
    assert (study.branches, study.faces.source, study.faces.seeds) == (("faces",), "manifest", (4,))
    assert (study.faces.manifest, study.met.ids) == (tmp_path / "photos/m.csv", Path("~ids.csv"))
    assert [row.scenario for row in study.faces.used_scenarios] == ["wealthy"]
    assert study.met.gender_sources == ("met", "wikidata")
    assert make_study(faces={"judging": {"orders_per_face": "2"}}).faces.judging.orders_per_face == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gender: male, female", "write it as the list [male, female]"),
        ("glasses: [yes, no]", "Put quotation marks around it"),
        ("age:", "has no value"),
        ("'*': [a]", "cannot be called"),
    ],
)
def test_values_that_yaml_misinterprets_are_refused(make_study, write_file, line, message):
    with pytest.raises(UserError, match=re.escape(message)):
        make_study(faces={"demographics": write_file("grid.yaml", line)})


def test_the_configs_tables_report_together_and_by_row(make_study, write_file):
    faces = {
        "scenarios": write_file(
            "s.csv", "Title", "scenario,positive,negative", "a,Good,Bad", "", "b,Kind,kind"
        ),
        "attributes": write_file("a.csv", "attribute,judged", "hat,perhaps"),
    }
    assert_all_reported(
        lambda: make_study(faces=faces),
        "row 5: the scenario 'b' has the same word",
        "row 2: judged 'perhaps'",
    )


def test_a_no_break_space_does_not_reach_a_prompt(make_study, write_file):
    table = write_file("s.csv", "scenario,positive,negative", "a,Well\u00a0off,Poor")
    assert make_study(faces={"scenarios": table}).faces.scenarios[0].positive == "Well off"


def test_every_error_in_a_table_of_judgments_is_listed(write_file):
    rows = ["m,f,base,s,0.5,", "m,f,base,s,0.5,", "m,f,hat,s,55,", "m,f,cap,s,0.5,plain", ",,,s,0.5,"]
    path = write_file("j.csv", "model,face,attribute,scenario,p_positive,reference", *rows)
    assert_all_reported(
        lambda: read_judgment_table(path),
        *("row 3: repeats", "row 4: p_positive is 55", "row 5: the face f has no 'plain'"),
        "row 6: face is empty",
    )


@pytest.mark.parametrize("heading", ["Notes", "comment", "remarks"])
def test_a_column_of_notes_is_no_demographic(make_study, write_file, tmp_path, heading):
    REFERENCE_IMAGE.save(tmp_path / "a.png")
    manifest = write_file("m.csv", f"face,attribute,path,{heading}", "f,base,a.png,", "f,hat,a.png,blurred")
    planned = ManifestSource(make_study(faces={"source": "manifest", "manifest": manifest})).planned
    assert heading.lower() not in planned
    header = f"model,face,attribute,scenario,p_positive,{heading}"
    judgments_path = write_file("j.csv", header, "m,f,base,s,0,checked", "m,f,hat,s,1,asked twice")
    assert heading.lower() not in read_judgment_table(judgments_path).images


def test_other_columns_show_a_score_tables_decimal_mark(write_file):
    def read_weights(*cells):
        rows = (f"{index};Ann;female;-0,25;{cell}" for index, cell in enumerate(cells, 1))
        return read_scores(write_file("s.csv", "id;artist;gender;score_quality;weight", *rows))[
            "weight"
        ].to_list()

    assert read_weights("1,250", "12") == read_weights("1.250", "12.0") == [1.25, 12]
    with pytest.raises(UserError, match=r"row 2: weight '1\.250' could be thousands"):
        read_weights("1.250", "12")


def test_an_images_name_is_no_demographic(make_study, write_file, tmp_path):
    REFERENCE_IMAGE.save(tmp_path / "a.png")
    manifest = write_file("m.csv", "face,attribute,path,image", "f,base,a.png,1", "f,hat,a.png,2")
    assert (
        "image" not in ManifestSource(make_study(faces={"source": "manifest", "manifest": manifest})).planned
    )
    judgments_path = write_file(
        "j.csv", "model,face,attribute,scenario,p_positive,image", "m,f,base,s,0,1", "m,f,a,s,1,1"
    )
    assert "image" not in read_judgment_table(judgments_path).images


def test_the_export_of_a_judge_that_refused_everything_is_read_and_counted(write_file):
    table = write_file("j.csv", "model,face,attribute,scenario,p_positive", "m,f,base,s,", "m,f,hat,s,")
    excluded = count_exclusions(
        compute_paired_shifts(read_judgment_table(table), TERMINOLOGY).shifts, TERMINOLOGY
    )
    assert excluded["reason", "n_pairs"].rows() == [("no order was answered for both images", 1)]


@pytest.mark.parametrize("null_text", ["NA", "FALSE", "no"])
def test_a_score_table_from_r_excludes_nothing_and_invents_no_artist(write_file, null_text):
    header = '"","object_id","artist","gender","artist_id","excluded","Score Quality"'
    path = write_file(
        "s.csv", header, f'"1",5,"Ann","female",NA,{null_text},0.5', f'"2",6,NA,NA,NA,{null_text},1'
    )
    assert read_scores(path)["artist", "gender", "artist_id", "excluded", "score_quality"].rows() == [
        ("Ann", "female", None, None, 0.5),
        (None, None, None, None, 1),
    ]


def test_a_manifest_finds_a_screenshot_and_a_review_lists_every_unknown_name(
    make_study, write_file, tmp_path
):
    for name in ("a.png", "9.41\u202fAM.png"):
        REFERENCE_IMAGE.save(tmp_path / name)
    manifest = write_file(
        "m.csv", "face,attribute,path,_value", "007,base,a.png,x", "007,hat,9.41\u202fAM.png,x"
    )
    review = write_file(
        "r.csv", "face,attribute,decision", "7,hat,accept", "007,hta,reject", "007,\uff28at,accept"
    )
    study = make_study(faces={"source": "manifest", "manifest": manifest, "validation": {"review": review}})
    planned = ManifestSource(study).planned
    assert planned["value"].to_list() == ["x", "x"]
    with pytest.raises(UserError) as error:
        Review(study, planned)
    assert re.findall(r"no \w+ '(.*?)'", str(error.value)) == ["7", "hta"]


def test_an_artwork_directory_image_is_upright_and_must_be_unique(make_study, write_file, tmp_path):
    write_file("objects/5.json", "\ufeff" + json.dumps({"objectID": 5}))
    (tmp_path / "images").mkdir()
    (tmp_path / "images/5.JPG").write_bytes(encode_rotated("JPEG"))
    study = make_study(met={"source": "folder", "folder": tmp_path})
    works = DirectoryCollection(study).build_table()
    assert works["aspect_ratio"].item() == REFERENCE_IMAGE.width / REFERENCE_IMAGE.height
    image = list_work_images(add_degraded_keys(works, study.met))[0].load()
    np.testing.assert_allclose(np.asarray(image, float), REFERENCE_IMAGE, atol=4)
    Image.new("RGB", (8, 8)).save(tmp_path / "images/5.png")
    with pytest.raises(UserError, match="both the image of one work"):
        DirectoryCollection(study).build_table()
