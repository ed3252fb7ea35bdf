"""Compare an edit with its original pixel by pixel, after aligning their faces.

Skin is compared where the edit left its texture intact, and the background where both images show it.
Positions are in eye distances from the point between the eyes, and colours are CIELAB.
"""

from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from primafacie.audits.faces.validation.alignment import Transform, estimate_transform, sample_pixels
from primafacie.audits.faces.validation.features import (
    BACKGROUND_SHIFTS,
    CENTRED_PORTRAIT,
    DRAWN_REGIONS,
    MAX_ZOOM,
    REGIONS,
    SKIN_ZONES,
    FaceFrame,
    convert_to_lab,
)

_EYE_PIXELS = 28
_MAX_LOSS_WITHOUT_FACE = 0.25
_MARGIN = 0.04  # The fraction of each side that an editor may pad or crop.
_MODE_BANDWIDTH = 2.5  # ΔE
_BACKGROUND_TOLERANCE, _NOISE = 12, 4  # ΔE
# A brim or a fringe may shade these regions down to this fraction of their lightness.
_MIN_SHADE = {"brows": 0.65, "eyes": 0.65, "cheeks": 0.75}
_DEFAULT_MIN_SHADE = 0.85


def _compute_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each pixel's ΔE to the range of its 3 × 3 neighbours in the other image, to allow resampling."""

    def compute_excess(image: np.ndarray, other: np.ndarray) -> np.ndarray:
        low, high = (f(other, (3, 3, 1)) for f in (ndimage.minimum_filter, ndimage.maximum_filter))
        return np.linalg.norm(image - image.clip(low, high), axis=2)

    return np.maximum(compute_excess(first, second), compute_excess(second, first))


def _remove_shade(after: np.ndarray, before: np.ndarray, min_shade: float) -> np.ndarray:
    """Undo smooth darkening. Dimming a surface multiplies L + 16, a and b by one factor."""
    offset = np.array([16, 0, 0], np.float32)
    smooth_after, smooth_before = (ndimage.uniform_filter(x[..., 0] + 16, 7) for x in (after, before))
    return (after + offset) / (smooth_after / smooth_before).clip(min_shade, 1)[..., None] - offset


def _find_mode(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the center of the densest cluster of the rows of `values`."""
    centers = values[:: 1 + len(values) // 100]
    for _ in range(3):
        squares = (centers**2).sum(axis=1)[:, None] + (values**2).sum(axis=1) - 2 * centers @ values.T
        kernel = weights * np.exp(-squares / (2 * _MODE_BANDWIDTH**2))
        densest = kernel[kernel.sum(axis=1).argmax()]
        centers = (densest @ values / densest.sum())[None]
    return centers[0]


def compute_skin_weights(after: np.ndarray, before: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return each pixel's weight as unedited skin, from 0 to 1.

    It is 0 unless the original shows skin there. A change of tone leaves the difference between the images
    locally flat, while ink, hair and the edge of a shadow do not.
    """
    is_face = np.hypot(grid.real / 0.9, (grid.imag - 0.4) / 1.3) < 1
    is_face &= np.hypot((np.abs(grid.real) - 0.5) / 0.36, (grid.imag + 0.1) / 0.32) > 1
    if not is_face.any():
        return np.zeros(grid.shape)
    typical = np.median(before[is_face], axis=0)
    is_skin = is_face & (np.linalg.norm((before - typical) * [0.5, 1, 1], axis=2) < 12)
    difference = after[..., 0].astype(float) - before[..., 0]
    variance = ndimage.uniform_filter(difference**2, 5) - ndimage.uniform_filter(difference, 5) ** 2
    return is_skin / (1 + variance.clip(0) / 2)


def _compare_skin(after: np.ndarray, before: np.ndarray, grid: np.ndarray, weights: np.ndarray) -> dict:
    """For each of `SKIN_ZONES`: the shift in L, a and b, and the left side's shift in L minus the right's."""
    difference, shifts = (after - before).astype(float), {}
    for name, (top, bottom) in SKIN_ZONES.items():
        zone = (weights > 0) & (grid.imag > top) & (grid.imag < bottom)
        if zone.sum() < 20:
            continue
        sides = [zone & (side * grid.real > 0.2) for side in (-1, 1)]
        asymmetry = 0.0
        if all(side.any() for side in sides):
            left, right = (_find_mode(difference[side], weights[side])[0] for side in sides)
            asymmetry = left - right
        shifts[name] = [*_find_mode(difference[zone], weights[zone]), asymmetry]
    return shifts


def find_background(colors: np.ndarray, grid: np.ndarray, side: int) -> np.ndarray:
    """Return the pixels beside the head that have the colour of the top left (`side` -1) or right corner."""
    height, width = grid.shape
    corner = colors[:, ::-side][
        round(0.03 * height) : 1 + height // 10, round(0.02 * width) : 1 + width // 12
    ]
    is_similar = np.linalg.norm(colors - np.median(corner, axis=(0, 1)), axis=2) < _BACKGROUND_TOLERANCE
    is_outside_head = np.hypot(grid.real / 1.5, grid.imag / 2.2) > 1
    return is_similar & is_outside_head & (side * grid.real > 0) & (grid.imag < 1.5)


def _compare_background(after: np.ndarray, before: np.ndarray, grid: np.ndarray) -> dict:
    """Return the shift of the side that moved most, and that of a part which hair does not hide."""
    difference, shifts, uncovered = after - before, [], []
    for side in (-1, 1):
        was_background = find_background(before, grid, side)
        if (shared := was_background & find_background(after, grid, side)).sum() >= 10:
            shifts.append(np.median(difference[shared], axis=0))
        is_retained = was_background & (np.linalg.norm(difference, axis=2) < _NOISE)
        if is_retained.sum() >= max(10, 0.2 * was_background.sum()):
            uncovered.append(np.median(difference[is_retained], axis=0))
    if not shifts:
        return {}
    extremes = max(shifts, key=np.linalg.norm), min(shifts + uncovered, key=np.linalg.norm)
    return {name: shift.tolist() for name, shift in zip(BACKGROUND_SHIFTS, extremes, strict=True)}


def _compare_regions(
    views: list[np.ndarray], before: np.ndarray, grid: np.ndarray, is_visible: np.ndarray, regions: dict
) -> dict[str, float]:
    """`views` are the edit aligned and as it is, since an editor may move the head and not the body."""
    changes = {}
    for name, (inner, outer, top, bottom) in regions.items():
        across = np.abs(grid.real)
        mask = is_visible & (inner <= across) & (across < outer) & (top <= grid.imag) & (grid.imag < bottom)
        if mask.sum() < 20:
            continue
        [box] = ndimage.find_objects(mask.astype(np.int8))
        box = tuple(slice(max(0, part.start - 3), part.stop + 3) for part in box)
        # A drawing has no shadows.
        min_shade = 1 if regions is DRAWN_REGIONS else _MIN_SHADE.get(name, _DEFAULT_MIN_SHADE)
        distances = (
            _compute_distance(_remove_shade(view[box], before[box], min_shade), before[box]) for view in views
        )
        changes[name] = min(float(np.quantile(distance[mask[box]], 0.95)) for distance in distances)
    return changes


def _get_transform(frame: FaceFrame, width: int) -> Transform:
    return complex(frame.eyes * width), complex(frame.x * width - 0.5, frame.y * width - 0.5)


def _is_inside(positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    x, y = (positions.real + 0.5) / shape[1], (positions.imag + 0.5) / shape[0]
    return (np.abs(x - 0.5) < 0.5 - _MARGIN) & (np.abs(y - 0.5) < 0.5 - _MARGIN)


def align_edit(
    after: np.ndarray, before: np.ndarray, frame: FaceFrame | None, original_frame: FaceFrame
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return `after` resampled onto `before`, the pixels' face coordinates, and which pixels both show.

    Returns None if the images do not show a face at a similar scale.
    """
    width = before.shape[1]
    scale, origin = unmoved = _get_transform(original_frame, width)
    pixels = np.arange(width) + 1j * np.arange(len(before))[:, None]
    grid, transforms = (pixels - origin) / scale, [unmoved] * (after.shape == before.shape)
    if frame and abs(np.log(frame.eyes / original_frame.eyes)) > np.log(MAX_ZOOM):
        return None
    if frame and (frame != original_frame or not transforms):
        transforms.append(_get_transform(frame, width))
    if not transforms or min(len(after), len(before)) < _EYE_PIXELS:
        return None
    (a, b), loss = estimate_transform(after[..., 0], before[..., 0], grid, transforms)
    if frame is None and loss > _MAX_LOSS_WITHOUT_FACE:
        return None
    positions = a * grid + b
    aligned = np.dstack([sample_pixels(channel, positions) for channel in np.moveaxis(after, 2, 0)])
    return aligned, grid, _is_inside(pixels, before.shape) & _is_inside(positions, after.shape)


def compare_images(
    edit: Image.Image, original: Image.Image, frame: FaceFrame | None, original_frame: FaceFrame | None
) -> dict[str, Any]:
    """Return the ΔE of the most changed spot (`anywhere`), and whatever else can be measured.

    If the faces align, that is the ΔE of each of `REGIONS`, and the shifts of `SKIN_ZONES` and
    `BACKGROUND_SHIFTS`.
    """
    width = int(np.clip(_EYE_PIXELS / (original_frame or CENTRED_PORTRAIT).eyes, 128, 384))
    after, before = (convert_to_lab(image, width).astype(np.float32) for image in (edit, original))
    is_same_shape = after.shape == before.shape
    if not (original_frame and (alignment := align_edit(after, before, frame, original_frame))):
        # Another shape counts as far as black is from white.
        return {
            "anywhere": float(np.quantile(_compute_distance(after, before), 0.999)) if is_same_shape else 100
        }
    aligned, grid, is_visible = alignment
    tone = np.median((aligned - before)[is_visible], axis=0).clip(-_NOISE / 2, _NOISE / 2)
    distances = _compute_distance(aligned - tone, before)[is_visible]
    # A drawing has no landmarks, and its proportions are not a photograph's.
    regions = DRAWN_REGIONS if np.allclose(original_frame, CENTRED_PORTRAIT) else REGIONS
    views = [aligned, after] if is_same_shape else [aligned]
    return {
        "anywhere": float(np.partition(distances, -3)[-3]),  # Three moles are three pixels.
        **_compare_regions(views, before, grid, is_visible, regions),
        **_compare_skin(aligned, before, grid, compute_skin_weights(aligned, before, grid) * is_visible),
        **_compare_background(views[-1], before, grid),
    }
