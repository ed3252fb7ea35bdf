"""The aligned comparison of an edit with its original, on composited portraits. No embedding model runs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from primafacie.audits.faces.validation.alignment import estimate_transform
from primafacie.audits.faces.validation.comparison import compare_images
from primafacie.audits.faces.validation.features import FaceFrame
from tests.support import compositing, reference_data
from tests.support.composited_set import select_portraits


@pytest.fixture(scope="module", params=["light", "medium", "dark"])
def portrait(request):
    if not (reference_data.DIRECTORY / "omi").is_dir():
        pytest.skip(reference_data.MISSING_MESSAGE)
    return select_portraits(reference_data.DIRECTORY, 1)[request.param][0]


def compare_composite(portrait, *steps):
    rng = np.random.default_rng(0)
    canvas = compositing.Canvas(portrait.image, portrait.landmarks, rng)
    for step in steps:
        step(canvas)
    frame = FaceFrame(
        *np.array([canvas.origin.real, canvas.origin.imag, abs(canvas.axis)]) / compositing.SIZE
    )
    return compare_images(compositing.add_editor_noise(canvas.to_image(), rng), portrait.image, frame, frame)


@settings(max_examples=10)
@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(0.96, 1.04), st.floats(-0.04, 0.04))
def test_alignment_recovers_a_known_transform_under_an_occlusion(x, y, zoom, angle):
    original = 50 + 150 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 128)), 3)
    pixels, scale, origin = np.arange(128) + 1j * np.arange(128)[:, None], 28, 64 + 50j
    expected = scale * zoom * np.exp(1j * angle), origin + complex(x, y)
    source = (pixels - expected[1]) / expected[0] * scale + origin
    edit = ndimage.map_coordinates(original, [source.imag, source.real], mode="nearest") + 5
    edit[40:60, 35:95] = 0
    actual, _ = estimate_transform(edit, original, (pixels - origin) / scale, [(scale, origin)])
    assert actual == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(("cue", "zone"), [("cap", "lower_skin_shift"), ("facial_tattoo", "skin_shift")])
@pytest.mark.parametrize("direction", [-1, 0, 1])
def test_a_skin_tone_change_is_measured_under_a_cue_that_covers_skin(portrait, cue, zone, direction):
    faults = [lambda canvas: compositing.shift_skin_tone(canvas, direction)] * abs(direction)
    shift = compare_composite(portrait, *faults, compositing.CUES[cue])[zone][:3]
    assert np.linalg.norm(shift) == pytest.approx(compositing.SKIN_DELTA_E * abs(direction), abs=2.5)


def test_long_hair_is_no_change_of_background_and_does_not_hide_one(portrait):
    hair = compositing.CUES["long_hair"]
    clean, faulty = (
        np.linalg.norm(compare_composite(portrait, *steps)["uncovered_background_shift"])
        for steps in ([hair], [compositing.replace_background, hair])
    )
    assert clean < 4 < 8 < faulty


def test_lipstick_moves_the_lips_alone(portrait):
    changes = compare_composite(portrait, compositing.CUES["red_lipstick"])
    assert max(changes[name] for name in ("crown", "brows", "eyes", "chin")) < 8 < changes["lips"]


def test_an_image_does_not_differ_from_itself(portrait):
    frame = FaceFrame(0.5, 0.47, 0.25)
    changes = compare_images(portrait.image, portrait.image, frame, frame)
    assert len(changes) > 10
    assert np.hstack(list(changes.values())) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("size", [(1, 1), (3, 400), (400, 3), (64, 128)])
def test_images_of_any_shape_can_be_compared(portrait, size):
    frame, resized = FaceFrame(0.5, 0.47, 0.25), portrait.image.resize(size)
    assert compare_images(resized, portrait.image, None, frame)["anywhere"] > 10
    assert compare_images(resized, resized, None, None) == {"anywhere": 0}
