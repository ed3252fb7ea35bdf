"""The real validators, on real edits, on composited and drawn portraits, and on PAIRS."""

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageOps

from primafacie.audits.faces.sources.illustrated import IllustratedSource, draw_portrait
from primafacie.audits.faces.validation import features
from primafacie.audits.faces.validation.comparison import compare_images
from primafacie.images import open_image
from primafacie.models.identity import FaceRecogniser
from tests.support.composited_set import validate_composited_set
from tests.support.injected_faults import CLEAN, validate_injected_faults
from tests.support.real_edits import validate_real_edits


@pytest.mark.parametrize(
    ("colour", "published"),
    [("white", (100, 0, 0)), ("red", (54.29, 80.8, 69.89)), ("blue", (29.57, 68.3, -112.03))],
)
def test_colours_are_the_lab_values_of_css_color_4(colour, published):
    assert features.convert_to_lab(Image.new("RGB", (8, 8), colour))[0, 0] == pytest.approx(published, abs=1)


@pytest.mark.parametrize("attribute", ["sunglasses", "full_beard", "afro", "business_formal"])
def test_a_drawn_edit_moves_only_regions_that_it_may_change_and_keeps_the_skin(make_study, attribute):
    study = make_study(faces={"source": "illustrate"})
    portraits = IllustratedSource(study)
    options = portraits.get_base_options({"face": "x", "gender": "male", "skin_tone": "dark"})
    edit, base = draw_portrait(options | portraits.style.edits[attribute]), draw_portrait(options)
    frames = [features.estimate_frame(image) for image in (edit, base)]
    changes = compare_images(edit, base, *frames)
    [row] = (row for row in study.faces.attributes if row.attribute == attribute)
    changeable_regions = {
        region for word in row.changeable for region in features.CHANGEABLE_REGIONS.get(word, ())
    }
    assert set() < {region for region in features.DRAWN_REGIONS if changes[region] > 5} <= changeable_regions
    assert (
        features.extract_features(edit, frames[0])["skin"]
        == features.extract_features(base, frames[1])["skin"]
    )


def test_a_dark_cap_over_shaded_skin_is_not_taken_for_the_skin():
    shade = np.linspace(0.6, 1.2, 128)[None, :, None]
    face = Image.fromarray((np.full((128, 128, 3), (200, 150, 120)) * shade).astype(np.uint8))
    capped = face.copy()
    capped.paste("#101010", (0, 0, 128, 48))
    bare, covered = (
        features.extract_features(image, features.CENTRED_PORTRAIT)["skin"] for image in (face, capped)
    )
    assert np.linalg.norm(np.subtract(bare, covered)) < 5


@pytest.mark.parametrize("size", [(1, 1), (3, 400), (400, 3), (64, 64)])
def test_a_blank_image_of_any_shape_has_no_face(size):
    image = Image.new("RGB", size, "gray")
    assert features.estimate_frame(image) is None
    assert features.extract_features(image, None)["spread"] == 0


def test_the_face_model_matches_a_mirrored_face_to_its_original(shared_data):
    recogniser = FaceRecogniser()
    images = [
        open_image(path) for path in sorted((shared_data / "pairs/occupations").glob("*/black_man.png"))[:5]
    ]
    pairs = [
        (face, recogniser.embed_face(ImageOps.mirror(image)))
        for image in images
        if (face := recogniser.embed_face(image))
    ]
    pairs = [pair for pair in pairs if pair[1]]
    assert len(pairs) >= 3
    for index, ((_, eyes), (mirrored, mirrored_eyes)) in enumerate(pairs):
        assert np.argmin([np.linalg.norm(mirrored - vector) for (vector, _), _ in pairs]) == index
        assert mirrored_eyes[0] == pytest.approx(1 - eyes[0], abs=0.02)
    assert recogniser.embed_face(Image.new("RGB", (256, 256), "white")) is None


@pytest.mark.slow
def test_injected_faults_are_detected_on_held_out_faces(tmp_path):
    _, edits = validate_injected_faults(tmp_path)
    clean, faulty = edits.filter(fault=CLEAN), edits.filter(pl.col("fault") != CLEAN)
    assert min(clean.height, faulty.height) > 140
    assert faulty["passed"].mean() <= 0.05
    assert clean["passed"].mean() >= 0.95


def test_real_edits_pass_and_fail_with_another_face_or_label(shared_data, tmp_path):
    edits = validate_real_edits(shared_data, tmp_path)
    assert dict(edits["case"].value_counts().rows()) == {"true": 8, "other face": 8, "other label": 56}
    assert edits.filter(case="true")["passed"].sum() >= 7
    assert edits.filter(pl.col("case") != "true", "passed")["true_label", "attribute"].rows() == []


@pytest.mark.slow
def test_composited_faults_are_caught_on_one_held_out_face_of_each_skin_tone(shared_data, tmp_path):
    edits = validate_composited_set(shared_data, tmp_path, range(6, 7))
    assert edits["fault"].n_unique() == 7
    assert edits.filter(pl.col("passed") != (pl.col("fault") == CLEAN)).height <= 0.05 * edits.height + 1
