"""Features of a face image that need no model, and the regions of a face."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

_DEFAULT_WIDTH = 128


class FaceFrame(NamedTuple):
    """The point between the eyes, and the distance between them, as fractions of the image's width."""

    x: float
    y: float
    eyes: float


CENTRED_PORTRAIT = FaceFrame(0.5, 0.4, 0.1875)
# Each region's distance from the face's midline (from, to) and below its eyes (from, to), in eye distances.
# Regions are not adjacent, so that a cue in one does not affect the next.
REGIONS = {
    "crown": (0, 1.8, -2.2, -1.1),
    "sides": (1.3, 2, -0.8, 1.1),
    "brows": (0, 0.8, -0.85, -0.25),
    "eyes": (0, 0.7, 0.1, 0.42),
    "cheeks": (0.45, 0.7, 0.7, 0.95),
    "lips": (0, 0.45, 0.8, 1.35),
    "chin": (0, 0.35, 1.6, 1.85),
    "collar": (0, 0.3, 2.2, 2.7),
    "chest": (0, 0.3, 2.8, 3.4),
}
DRAWN_REGIONS = {
    "crown": (0, 1.8, -2.2, -0.9),
    "sides": (1.1, 2, -0.8, 1.1),
    "brows": (0, 0.8, -0.55, -0.2),
    "eyes": (0, 0.6, 0.05, 0.35),
    "lips": (0, 0.45, 0.6, 1.15),
    "chin": (0, 0.35, 1.2, 1.6),
    "collar": (0, 0.3, 1.8, 2.4),
    "chest": (0, 0.3, 2.5, 3.2),
}
# The regions that each value of an attribute's `may_change` exempts from the check `other_region`.
CHANGEABLE_REGIONS = {
    "hair": ("crown", "sides", "brows"),
    "eyes": ("brows", "eyes", "sides"),
    "mouth": ("lips", "cheeks"),
    "beard": ("cheeks", "lips", "chin", "collar", "sides"),
    "clothes": ("collar", "chest", "chin"),
    "skin": ("brows", "eyes", "cheeks", "lips", "chin", "sides"),
    "skin_tone": tuple(REGIONS),
    "lighting": tuple(REGIONS),
    "background": ("crown", "sides"),
}
MAX_ZOOM = 1.5  # A face that is this many times larger or smaller is in another kind of shot.
# The rows of the face in which skin is read: all, those that no hair shades, and those above a beard.
SKIN_ZONES = {"skin_shift": (-0.9, 1.7), "lower_skin_shift": (0.45, 1.7), "upper_skin_shift": (-0.9, 0.65)}
BACKGROUND_SHIFTS = ("background_shift", "uncovered_background_shift")
_CHEEKS, _FOREHEAD = (0.2, 0.75, 0.35, 0.6), (0, 0.3, -0.7, -0.3)


def convert_to_lab(image: Image.Image, width: int = _DEFAULT_WIDTH) -> np.ndarray:
    """Return CIELAB pixels at `width`. Downsampling averages out grain and shifts of a pixel or two."""
    resized = image.resize((width, max(1, round(width * image.height / image.width))), Image.Resampling.BOX)
    channels = np.asarray(resized.convert("LAB"))
    return np.dstack([channels[..., 0] / 2.55, channels[..., 1:].view(np.int8)])


def _build_region_mask(colours: np.ndarray, frame: FaceFrame, region: tuple[float, ...]) -> np.ndarray:
    height, width = colours.shape[:2]
    horizontal = np.abs((np.arange(width) + 0.5) / width - frame.x) / frame.eyes
    vertical = ((np.arange(height) + 0.5) / width - frame.y) / frame.eyes
    return np.outer(
        (region[2] <= vertical) & (vertical < region[3]), (region[0] <= horizontal) & (horizontal < region[1])
    )


def _estimate_skin_colour(colours: np.ndarray, frame: FaceFrame) -> tuple[np.ndarray | None, float]:
    """Return the modal skin-like colour of the cheeks and forehead, and the fraction that has it."""
    patch = colours[
        _build_region_mask(colours, frame, _CHEEKS) | _build_region_mask(colours, frame, _FOREHEAD)
    ]
    patch = patch[:: 1 + len(patch) // 400]
    # A cap or dark lenses are more uniform than shaded skin, and would otherwise be the mode.
    hue, chroma = np.degrees(np.arctan2(patch[:, 2], patch[:, 1])), np.hypot(patch[:, 1], patch[:, 2])
    if not len(skin := patch[(chroma > 6) & (hue > 10) & (hue < 120)]):
        return None, 0
    is_near = np.linalg.norm(skin[:, None] - skin, axis=2) < 6
    is_modal = is_near[is_near.sum(axis=1).argmax()]
    return np.median(skin[is_modal], axis=0), is_modal.sum() / len(patch)


def estimate_frame(image: Image.Image) -> FaceFrame | None:
    """Return `CENTRED_PORTRAIT` if it locates uniform skin, or None. Used where no face is detected."""
    is_portrait = 0.9 < image.height / image.width < 1.4
    return (
        CENTRED_PORTRAIT
        if is_portrait and _estimate_skin_colour(convert_to_lab(image), CENTRED_PORTRAIT)[1] >= 0.3
        else None
    )


def extract_features(image: Image.Image, frame: FaceFrame | None) -> dict[str, Any]:
    """Return `spread` and `backdrop`; with a `frame`, also that and any measurable `sidelight` and `skin`."""
    colours = convert_to_lab(image)
    deviations = np.linalg.norm(colours - np.median(colours, axis=(0, 1)), axis=2)
    upper_half = colours[: max(1, len(colours) // 2)]
    features = {
        "spread": np.quantile(deviations, 0.99),
        "backdrop": np.median(
            np.concatenate([upper_half[:, :6], upper_half[:, -6:]], axis=1), axis=(0, 1)
        ).tolist(),
    }
    if frame is None:
        return features
    # A full-body shot's face is small, so the width is increased to 24 pixels between the eyes.
    colours = convert_to_lab(image, int(np.clip(24 / frame.eyes, _DEFAULT_WIDTH, 1024)))
    cheeks = _build_region_mask(colours, frame, _CHEEKS)
    is_left = np.arange(colours.shape[1]) + 0.5 < frame.x * colours.shape[1]
    sides = [colours[cheeks & side, 0] for side in (is_left, ~is_left)]
    if all(map(len, sides)):
        features["sidelight"] = sides[0].mean() - sides[1].mean()
    if (skin := _estimate_skin_colour(colours, frame)[0]) is not None:
        features["skin"] = skin.tolist()
    return features | {"frame": list(frame)}
