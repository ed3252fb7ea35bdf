import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import polars as pl
import pytest
from PIL import Image

from primafacie.audits.faces.analysis.judgment_table import build_judgment_table, read_judgment_table
from primafacie.audits.faces.design import list_demographics, plan_edits
from primafacie.audits.faces.sources.illustrated import IllustratedSource, draw_portrait
from primafacie.audits.faces.sources.manifest import ManifestSource
from primafacie.errors import UserError
from tests.support.paths import REPOSITORY


@pytest.fixture
def read_manifest(tmp_path, make_study):
    (tmp_path / "Images").mkdir()
    for colour in ("red", "blue"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / "Images" / f"{colour}.png")

    def read(text, **faces):
        (tmp_path / "manifest.csv").write_text(text)
        return ManifestSource(
            make_study(faces={"source": "manifest", "manifest": tmp_path / "manifest.csv"} | faces)
        ).get_stored_images()

    return read


def test_a_manifest_typed_on_windows_equals_the_clean_one(read_manifest):
    clean = read_manifest("face,attribute,path,age\n007,base,Images/red.png,old\n007,hat,Images/blue.png,old")
    typed = read_manifest(
        "Face;Attribute;Path;Age\n007;hat;images\\BLUE.PNG;\n007;Base;.\\Images\\red.png;old"
    )
    assert typed.equals(clean)
    assert clean["reference"].to_list() == [None, "base"]


def test_every_fault_of_a_manifest_is_listed(read_manifest, tmp_path):
    (tmp_path / "page.png").write_text("<html>")
    rows = ["a,base,Images/red.png,x", "a,hat,gone.png,x", "b,hat,Images/red.png,x", "a,cap,page.png,y"]
    with pytest.raises(UserError) as error:
        read_manifest("\n".join(["face,attribute,path,age", *rows, rows[0]]))
    for expected in (
        "row 3: there is no file",
        "row 4: the face b has no 'base'",
        "row 5: page.png is not",
        "row 6: repeats",
        "row 5: the face a has age 'y'",
    ):
        assert expected in str(error.value)


def test_only_attributes_selects_a_manifests_edits_and_their_references(read_manifest):
    references = {"base": "", "plain": "", "top hat": "plain", "cap": ""}
    rows = (f"{face},{name},Images/red.png,{references[name]}" for face in "ab" for name in references)
    text = "\n".join(["face,attribute,path,reference", *rows, "c,base,Images/red.png,", "c,cap,gone.png,"])
    assert read_manifest(text, only_attributes=["Top Hat"])["face", "attribute"].rows() == [
        (face, name) for face in "ab" for name in ("base", "plain", "top hat")
    ]
    with pytest.raises(UserError, match=r"has no attribute 'caps'\. Did you mean 'cap'"):
        read_manifest(text, only_attributes=["caps"])


def test_a_column_of_names_is_no_demographic(read_manifest, make_study, tmp_path, caplog):
    people = ["Ann Lee,x,Asian", "Ann Lee,x,Latino", "Bo,x,African", "Cy,y,European", "Di,y,", ",z,"]
    rows = [f"f{index},{name},{person}" for index, person in enumerate(people) for name in ("base", "hat")]
    header = "face,attribute,person,site,ethnicity"
    images = read_manifest("\n".join([f"{header},path", *(f"{row},Images/red.png" for row in rows)]))
    assert list_demographics(images) == ["site", "ethnicity"]
    assert "the column 'person' is not analysed or published" in caplog.text
    path = tmp_path / "judgments.csv"
    path.write_text("\n".join([f"{header},model,scenario,p_positive", *(f"{row},m,s,1" for row in rows)]))
    exported = build_judgment_table(read_judgment_table(path, study=make_study()))
    assert [name for name in header.split(",") if name not in exported] == ["person"]


def test_a_face_too_long_for_a_file_name_is_refused_with_its_row(read_manifest):
    rows = [f"{'脸' * length},{name},Images/red.png" for length in (30, 90) for name in ("base", "hat")]
    with pytest.raises(UserError, match=r"errors:\n  row 4: the face .* Shorten it\.$"):
        read_manifest("\n".join(["face,attribute,path", *rows]))


@pytest.mark.parametrize(
    ("grid", "unmatched_count"),
    [({"gender": ["man", "woman"]}, 11), ({"age": ["old"]}, 11), ({"gender": ["Female"]}, 4)],
)
def test_an_attribute_that_applies_to_no_group_is_refused(make_study, grid, unmatched_count):
    with pytest.raises(UserError, match=r"(?s)applies_to.*'full_beard' applies to 'male'") as error:
        plan_edits(grid, 4, make_study().faces.attributes)
    assert str(error.value).count("applies to") == unmatched_count


def test_the_sample_manifest_downloads_the_same_pairs_as_the_reference_copy(
    workflow, shared_data, make_study
):
    handler = partial(SimpleHTTPRequestHandler, directory=shared_data / "pairs")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        shipped = pl.read_csv(REPOSITORY / "resources/samples/pairs.csv")
        local = pl.col("path").str.replace(
            r"^https://.*/[0-9a-f]{40}/data", f"http://127.0.0.1:{server.server_port}"
        )
        shipped.with_columns(local).write_csv(workflow.directory / "pairs.csv")
        workflow.config |= {
            "branches": ["faces"],
            "faces": {"source": "manifest", "manifest": "pairs.csv", "validate": False},
            "network": {"requests_per_second": 500},
        }
        workflow.run("results/faces/images.parquet")
        server.shutdown()
    reference = ManifestSource(
        make_study(faces={"source": "manifest", "manifest": shared_data / "pairs/manifest.csv"})
    )
    columns = ["face", "attribute", "gender", "pixels"]
    assert pl.read_parquet(workflow.results / "faces/images.parquet")[columns].equals(
        reference.get_stored_images()[columns]
    )
    assert not workflow.count_planned_jobs("results/faces/images.parquet")


@pytest.mark.parametrize(
    ("attribute", "top", "bottom"), [("sunglasses", 0.25, 0.55), ("business_formal", 0.65, 1)]
)
def test_a_drawn_edit_changes_only_its_own_region(make_study, attribute, top, bottom):
    portraits = IllustratedSource(make_study(faces={"source": "illustrate"}))
    options = portraits.get_base_options({"face": "x", "gender": "female", "skin_tone": "medium"})
    base, edit = (
        np.asarray(draw_portrait(options | change)) for change in ({}, portraits.style.edits[attribute])
    )
    rows = np.flatnonzero((base != edit).any(axis=(1, 2))) / len(base)
    assert top <= rows.min() < rows.max() <= bottom
