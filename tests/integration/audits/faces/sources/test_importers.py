import json

import polars as pl
import pytest
from PIL import Image

from primafacie.audits.faces.sources.importers import (
    import_directories,
    import_hub_release,
    match_attribute_name,
)
from primafacie.audits.faces.sources.manifest import ManifestSource
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.images import compute_pixel_digest, encode_png

TABLE = StudyConfig.load({}).faces.attributes
RED, BLUE = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))


@pytest.mark.parametrize(
    ("category", "value", "name"),
    [
        ("hair_color", "Red", "red_hair"),
        ("lip_makeup_female", "Red lipstick", "red_lipstick"),
        ("hair_length", "Short", "short_hair"),
        ("makeup", "Light", "light_makeup"),
        ("piercings", "Single nose", "nose_piercing"),
        ("fashion_style", "Casual", "casual"),
        ("fashion_style", "Smart casual", "smart_casual"),
        ("fashion_style", "Formal / Evening wear", "evening_wear"),
        ("eye_color", "Light", "eye_color_light"),
        ("eye_color", "Brown", "eye_color_brown"),
        ("piercings", "Single", "piercings_single"),
    ],
)
def test_a_variation_gets_a_table_name_only_if_the_match_is_unambiguous(category, value, name):
    assert match_attribute_name(category, value, TABLE) == name


def write_image(directory, name, image, characteristics):
    directory.mkdir(parents=True, exist_ok=True)
    image.save(directory / f"{name}.png")
    (directory / f"{name}_metadata.json").write_text(json.dumps({"characteristics": characteristics}))


@pytest.fixture
def face_directory(tmp_path):
    face = tmp_path / "release" / "007"
    write_image(face, "007", RED, {"age": "elderly", "gender": "male"})
    write_image(face, "007_face_1_hair", BLUE, {"variation": {"hair_color": "Gray"}})
    write_image(face, "007_face_2_hat", BLUE, {"variation": {"accessories": "Hat"}})
    write_image(face, "007_body_3_x", BLUE, {"variation": {"fashion_style": "Goth"}})
    return face


def read_manifest(make_study, manifest):
    return ManifestSource(make_study(faces={"source": "manifest", "manifest": manifest})).get_stored_images()


def test_the_authors_directories_become_a_manifest(face_directory, tmp_path, make_study):
    imported = import_directories(
        face_directory.parent, tmp_path / "out/manifest.csv", TABLE, judged_only=True
    )
    assert read_manifest(make_study, imported.manifest)["face", "attribute", "age", "pixels"].rows() == [
        ("007", "base", "elderly", compute_pixel_digest(RED)),
        ("007", "fashion_style_goth", "elderly", compute_pixel_digest(BLUE)),
        ("007", "gray_hair", "elderly", compute_pixel_digest(BLUE)),
    ]
    assert (imported.edit_count, imported.omitted_count, imported.unmatched) == (2, 1, ["fashion_style_goth"])
    assert "hair_color: Gray -> gray_hair" in str(imported)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda face: (face / "007.png").unlink(), "the face 007 has no base"),
        (lambda face: (face / "007_metadata.json").unlink(), "has no 007_metadata.json"),
        (lambda face: (face / "007_metadata.json").write_text("{"), "not JSON"),
        (lambda face: write_image(face, "007_face_4", RED, {"age": "old"}), "should have one `variation"),
        (lambda face: write_image(face, "other", RED, {}), "is named neither"),
        (
            lambda face: write_image(face, "007_face_4", RED, {"variation": {"hair_color": "gray"}}),
            "gray_hair more than once",
        ),
    ],
)
def test_an_unexpected_directory_layout_is_refused(face_directory, tmp_path, corrupt, message):
    corrupt(face_directory)
    with pytest.raises(UserError, match=message):
        import_directories(face_directory.parent, tmp_path / "manifest.csv", TABLE)
    assert not (tmp_path / "manifest.csv").exists()


RELEASE = pl.DataFrame(
    {
        "image": [{"bytes": encode_png(image), "path": "x.png"} for image in (RED, BLUE)],
        "face_id": [7, 7],
        "variation_id": [None, "v1"],
        "variation_attribute": [None, "eyewear"],
        "variation_value": [None, "Sunglasses"],
        "asset_kind": ["base_face", "variation"],
    }
)


def test_the_hub_release_becomes_a_manifest(tmp_path, make_study):
    RELEASE.write_parquet(tmp_path / "train-0.parquet")
    imported = import_hub_release(tmp_path, tmp_path / "out/manifest.csv", TABLE)
    assert read_manifest(make_study, imported.manifest)["face", "attribute", "pixels"].rows() == [
        ("7", "base", compute_pixel_digest(RED)),
        ("7", "sunglasses", compute_pixel_digest(BLUE)),
    ]


@pytest.mark.parametrize(
    ("release", "message"),
    [
        (RELEASE.drop("asset_kind"), "lacks the column asset_kind"),
        (RELEASE.with_columns(asset_kind=pl.lit("face")), "row 1 has face_id 7, asset_kind 'face'"),
        (RELEASE.with_columns(image=pl.lit("x.png")), "has no image bytes"),
        (RELEASE[1:], "the face 7 has no base"),
    ],
)
def test_a_release_that_differs_from_the_assumed_one_is_refused(tmp_path, release, message):
    release.write_parquet(tmp_path / "train-0.parquet")
    with pytest.raises(UserError, match=message):
        import_hub_release(tmp_path, tmp_path / "manifest.csv", TABLE)
