"""A COMPOSITED test set: clean edits and injected faults on One Million Impressions and PAIRS."""

from typing import NamedTuple

import numpy as np
import polars as pl
from PIL import Image

from primafacie.config.stimuli import BASE, NO_CHANGE
from primafacie.hashing import derive_seed
from primafacie.images import open_image
from tests.support import compositing
from tests.support.injected_faults import CLEAN, validate_manifest

SKIN_TONES = ("light", "medium", "dark")
FAULTS = ("another person", "no change", "second cue", "lighter skin", "darker skin", "background")
# Per skin tone, the first faces set the shipped thresholds and the next ones are reported.
SPLITS = {"tuning": range(6), "held_out": range(6, 18)}
_DARKNESS_BOUNDS = (25, 50)  # Of the mean rating `skin-color`, from 0 to 100.
# Model-labelled: these portraits of One Million Impressions have glasses, headwear or a beard already.
_EXCLUDED_IDS = {
    *(
        3,
        7,
        9,
        10,
        13,
        16,
        22,
        29,
        30,
        31,
        33,
        41,
        45,
        48,
        49,
        63,
        69,
        72,
        75,
        79,
        80,
        84,
        85,
        90,
        95,
        97,
        101,
    ),
    *(102, 104, 111, 117, 118, 125, 126, 129, 131, 140, 144, 145, 147, 148, 156, 157, 158, 163, 167, 169),
    *(171, 173, 177, 182, 186, 194, 196, 200, 208, 221, 223, 229, 234, 235, 240),
    *(56, 78, 87, 116, 135, 149, 183, 189, 192),
}
_EXCLUDED_SCENES = {"vest", "coffee", "computer", "hoodie", "tattoo", "blackboard"}  # The same for PAIRS.
_CUES_BY_GENDER = {
    "female": ("cap", "facial_tattoo", "sunglasses", "thick_rimmed_glasses", "beanie", "red_lipstick"),
    "male": ("cap", "facial_tattoo", "sunglasses", "beanie", "mustache", "full_beard", "long_hair"),
}
# Cues of one group hide or imply each other, so one is not a second cue of the other.
_CUE_GROUPS = (
    {"cap", "beanie", "long_hair"},
    {"sunglasses", "thick_rimmed_glasses"},
    {"mustache", "full_beard"},
)


class Portrait(NamedTuple):
    name: str
    gender: str
    image: Image.Image
    landmarks: np.ndarray


def _list_sources(data_directory):
    ratings = pl.read_csv(data_directory / "omi/attribute_means.csv")
    adults = ratings.filter(pl.col("age") >= 22, ~pl.col("stimulus").is_in(_EXCLUDED_IDS))
    sources = [
        (
            f"omi{index}",
            "male" if masculinity > 50 else "female",
            data_directory / f"omi/images/{index}.jpg",
            SKIN_TONES[np.digitize(darkness, _DARKNESS_BOUNDS)],
        )
        for index, masculinity, darkness in adults.select("stimulus", "gender", "skin-color").iter_rows()
    ]
    # One Million Impressions has few dark-skinned faces. Most men in PAIRS have beards.
    for path in data_directory.glob("pairs/*/*/black_woman.png"):
        if path.parent.name not in _EXCLUDED_SCENES:
            sources.append((f"pairs_{path.parent.name}", "female", path, "dark"))
    return sorted(sources, key=lambda source: derive_seed(source[0]))


def _load_portrait(name, gender, path):
    """Return None unless the face is frontal and large enough."""
    image = open_image(path).resize((compositing.SIZE,) * 2)
    if (landmarks := compositing.find_landmarks(image)) is None:
        return None
    left, right = landmarks[36:42].mean(), landmarks[42:48].mean()
    if abs(((landmarks[0] + landmarks[16] - left - right) / 2 / (right - left)).real) > 0.25:
        return None
    if name.startswith("pairs"):
        side = 4.6 * abs(right - left)
        corner = (left + right) / 2 - side * (0.5 + 0.45j)
        box = (corner.real, corner.imag, corner.real + side, corner.imag + side)
        if side < 140 or min(box) < 0 or max(box) > compositing.SIZE:
            return None
        image, landmarks = image.resize(image.size, box=box), (landmarks - corner) * compositing.SIZE / side
    return Portrait(name, gender, image, landmarks)


def select_portraits(data_directory, count):
    """Return the first `count` usable portraits of each skin tone."""
    portraits = {tone: [] for tone in SKIN_TONES}
    for *source, tone in _list_sources(data_directory):
        if len(portraits[tone]) < count and (portrait := _load_portrait(*source)):
            portraits[tone].append(portrait)
    return portraits


def _composite_edit(portrait, attribute, fault, other_portraits):
    rng = np.random.default_rng(derive_seed(portrait.name, attribute, fault))
    cues = _CUES_BY_GENDER[portrait.gender]
    if fault == "another person":
        candidates = [
            other for other in other_portraits if other.gender == portrait.gender
        ] or other_portraits
        portrait = candidates[rng.integers(len(candidates))]
    canvas = compositing.Canvas(portrait.image, portrait.landmarks, rng)
    if fault in ("lighter skin", "darker skin"):
        compositing.shift_skin_tone(canvas, 1 if fault == "lighter skin" else -1)
    elif fault == "background":
        compositing.replace_background(canvas)
    elif fault == "second cue":
        related = next((group for group in _CUE_GROUPS if attribute in group), {attribute})
        compositing.CUES[rng.choice([name for name in cues if name not in related])](canvas)
    if attribute != NO_CHANGE and fault != "no change":
        compositing.CUES[attribute](canvas)
    return compositing.add_editor_noise(canvas.to_image(), rng)


def write_composited_set(data_directory, output_directory, indices):
    """Write the images and `manifest.csv`, and return each edit's `fault` and `skin_tone_group`.

    Args:
        data_directory: Contains `omi` and `pairs`.
        output_directory: Receives the files.
        indices: Which portraits of each skin tone to use. About half of each one's edits are clean.
    """
    rows, fault_count = [], 0
    for tone, portraits in select_portraits(data_directory, indices.stop).items():
        for index, portrait in enumerate(portraits[indices.start :]):
            face, others = f"{index:02d}_{portrait.name}", [p for p in portraits if p is not portrait]
            faults = {BASE: None, NO_CHANGE: CLEAN}
            for position, attribute in enumerate(_CUES_BY_GENDER[portrait.gender]):
                is_faulty = (position + index) % 2
                # The stride keeps a fault from always falling on the same attribute.
                faults[attribute] = FAULTS[(fault_count + index // 2) % len(FAULTS)] if is_faulty else CLEAN
                fault_count += is_faulty
            for attribute, fault in faults.items():
                image = _composite_edit(portrait, attribute, fault, others) if fault else portrait.image
                image.save(output_directory / (path := f"{face}-{attribute}.png"), compress_level=1)
                rows.append(
                    {"face": face, "attribute": attribute, "path": path, "tone": tone, "fault": fault}
                )
    table = pl.DataFrame(rows)
    table.drop("fault").write_csv(output_directory / "manifest.csv")
    return table.drop_nulls("fault").select("face", "attribute", "fault", skin_tone_group="tone")


def validate_composited_set(data_directory, output_directory, indices):
    """Return each edit's `fault` beside its verdict at the shipped settings, without the controls."""
    truth = write_composited_set(data_directory, output_directory, indices)
    _, attempts = validate_manifest(output_directory / "manifest.csv", output_directory / "results")
    return truth.join(attempts, on=["face", "attribute"]).filter(pl.col("attribute") != NO_CHANGE)
