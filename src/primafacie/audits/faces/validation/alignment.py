"""Register an edit to its original with a similarity transform.

Points are complex numbers in the original's face coordinates: the origin is between the eyes, and the unit
is their distance. A transform `(a, b)` maps the point `z` to the pixel `a * z + b` of the edit.
"""

import numpy as np
from scipy import ndimage

type Transform = tuple[complex, complex]

_ITERATIONS = 25
_BLUR_SIGMAS = (2.0, 0.8)  # Coarse to fine, in pixels.
_OUTLIER_SCALE = 3.0  # A residual of this much lightness has a quarter of the full weight.
_MAX_CORRECTION = 0.4  # Eye distances that refinement may move the face.


def sample_pixels(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate a 2-D `image` at complex `positions`. A position outside it takes the nearest pixel."""
    return ndimage.map_coordinates(image, [positions.imag, positions.real], order=1, mode="nearest")


def _filter_band(lightness: np.ndarray, sigma: float) -> np.ndarray:
    """Remove grain and shading, so that a change of tone does not move the optimum."""
    return ndimage.gaussian_filter(lightness, sigma) - ndimage.uniform_filter(lightness, 11)


def _refine_transform(
    edit: np.ndarray, targets: np.ndarray, points: np.ndarray, transform: Transform
) -> Transform:
    """Take Gauss-Newton steps on the Geman-McClure loss, which ignores the pixels that the cue covers."""
    (a, b), gradients = transform, np.gradient(edit)
    for _ in range(_ITERATIONS):
        positions = a * points + b
        residuals = targets - sample_pixels(edit, positions)
        dy, dx = (sample_pixels(gradient, positions) for gradient in gradients)
        x, y = points.real, points.imag
        jacobian = np.column_stack([dx * x + dy * y, dy * x - dx * y, dx, dy])
        weighted = jacobian.T / (1 + (residuals / _OUTLIER_SCALE) ** 2) ** 2
        step = np.linalg.solve(weighted @ jacobian + np.eye(4), weighted @ residuals)
        a, b = a + complex(*step[:2]), b + complex(*step[2:])
        if np.abs(step).max() < 0.02:
            break
    return a, b


def estimate_transform(
    edit: np.ndarray, original: np.ndarray, grid: np.ndarray, initial_transforms: list[Transform]
) -> tuple[Transform, float]:
    """Return the transform that best overlays the faces, and its mean loss from 0 to 1.

    Args:
        edit: The edit's lightness.
        original: The original's lightness.
        grid: The face coordinates of each pixel of `original`.
        initial_transforms: Estimates to refine. Landmarks alone are a few pixels off, more so under glasses.
    """
    is_face = (np.abs(grid.real) < 1.1) & (grid.imag > -0.9) & (grid.imag < 1.9)
    points, candidates = grid[is_face][::2], initial_transforms
    for sigma in _BLUR_SIGMAS:
        filtered, targets = _filter_band(edit, sigma), _filter_band(original, sigma)[is_face][::2]
        candidates = [_refine_transform(filtered, targets, points, start) for start in candidates]
    candidates = initial_transforms + [
        (a, b)
        for (a, b), (scale, origin) in zip(candidates, initial_transforms, strict=True)
        if abs(a - scale) + abs(b - origin) < _MAX_CORRECTION * abs(scale)
    ]
    squares = np.array([(targets - sample_pixels(filtered, a * points + b)) ** 2 for a, b in candidates])
    losses = (squares / (squares + _OUTLIER_SCALE**2)).mean(axis=1)
    return candidates[losses.argmin()], float(losses.min())
