"""Composite cues, faults and an editor's noise onto portraits. No diffusion model is involved.

Shapes are specified in face coordinates: the origin is between the eyes, and the unit is their distance.
"""

import io
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from primafacie.audits.faces.validation.features import convert_to_lab

SIZE = 384
SKIN_DELTA_E = 8
_SUPERSAMPLING = 2
_HEADWEAR_COLORS = ((30, 45, 90), (150, 30, 35), (35, 35, 38), (40, 85, 55), (120, 120, 125))


@cache
def _load_detectors():
    import dlib

    # The 68-point weights are for non-commercial use, so only this test set uses them.
    directory = Path(find_spec("face_recognition_models").origin).parent / "models"
    return dlib.get_frontal_face_detector(), dlib.shape_predictor(
        str(directory / "shape_predictor_68_face_landmarks.dat")
    )


def find_landmarks(image):
    """Return the 68 landmarks of the largest face as complex pixel coordinates, or None."""
    detector, predictor = _load_detectors()
    pixels = np.array(image)
    if not (boxes := detector(pixels)):
        return None
    shape = predictor(pixels, max(boxes, key=lambda box: box.area()))
    return np.array([complex(point.x, point.y) for point in shape.parts()])


def build_ellipse(center, width, height, exponent=2, start=0, stop=2 * np.pi):
    angles = np.linspace(start, stop, 60)
    x, y = (np.sign(v) * np.abs(v) ** (2 / exponent) for v in (np.cos(angles), np.sin(angles)))
    return center + width * x + 1j * height * y


class Canvas:
    """A portrait that is edited in face coordinates."""

    def __init__(self, image, landmarks, rng):
        self.pixels, self.rng = np.asarray(image, float).copy(), rng
        left, right = landmarks[36:42].mean(), landmarks[42:48].mean()
        self.origin, self.axis = (left + right) / 2, right - left
        self.points = (landmarks - self.origin) / self.axis
        rows, columns = np.indices(self.pixels.shape[:2])
        self.grid = (columns + 1j * rows - self.origin) / self.axis
        self.left, self.right = self.points[0].real, self.points[16].real
        self.middle, self.radius = (self.left + self.right) / 2, (self.right - self.left) / 2

    def build_mask(self, shapes, line_width=None, blur=0.006):
        scale = abs(self.axis) * _SUPERSAMPLING
        mask = Image.new("L", (SIZE * _SUPERSAMPLING,) * 2)
        pen = ImageDraw.Draw(mask)
        for shape in shapes:
            points = [(p.real, p.imag) for p in (np.array(shape) * self.axis + self.origin) * _SUPERSAMPLING]
            if line_width:
                pen.line(points, 255, max(1, round(line_width * scale)), joint="curve")
            else:
                pen.polygon(points, 255)
        mask = mask.reduce(_SUPERSAMPLING).filter(ImageFilter.GaussianBlur(float(blur * abs(self.axis))))
        return np.asarray(mask)[..., None] / 255

    def blend(self, mask, color):
        self.pixels += mask * (np.asarray(color, float) - self.pixels)

    def multiply(self, mask, factor):
        self.blend(mask, self.pixels * factor)

    def build_face_outline(self):
        return [*self.points[:17], *build_ellipse(self.middle, self.radius, 1.2, 2.5, 0, -np.pi)]

    def to_image(self):
        return Image.fromarray(self.pixels.clip(0, 255).round().astype(np.uint8))


def _add_glasses(canvas, line_width, color, exponent, is_tinted=False):
    lenses = [build_ellipse(side * 0.53 + 0.05j, 0.41, 0.31, exponent) for side in (-1, 1)]
    bars = [[-0.13 - 0.04j, -0.09j, 0.13 - 0.04j], [-0.94 - 0.06j, canvas.left], [0.94 - 0.06j, canvas.right]]
    canvas.multiply(canvas.build_mask([lens + 0.07j for lens in lenses], line_width, 0.03), 0.75)
    if is_tinted:
        reflection = 14 + 45 * np.exp(-(((canvas.grid.imag + 0.15) / 0.12) ** 2))
        canvas.blend(0.96 * canvas.build_mask(lenses), reflection[..., None])
    canvas.blend(canvas.build_mask(lenses + bars, line_width), color)


def _add_lipstick(canvas, color):
    lips = canvas.build_mask([canvas.points[48:60]], blur=0.012) - canvas.build_mask([canvas.points[60:68]])
    lips, gray = lips.clip(0), canvas.pixels.mean(axis=2, keepdims=True)
    canvas.blend(0.85 * lips, np.array(color) * (gray / ((gray * lips).sum() / lips.sum())) ** 0.7)


def _add_headwear(canvas, has_brim):
    x, y, radius = canvas.grid.real - canvas.middle, canvas.grid.imag, canvas.radius + 0.17
    color = np.array(_HEADWEAR_COLORS[canvas.rng.integers(len(_HEADWEAR_COLORS))])
    # The shadow reaches past the eyes, as under a real brim.
    shadow = np.clip((0.45 - y) / 0.9, 0, 1)[..., None] * (0.45 if has_brim else 0.15)
    canvas.multiply(shadow * canvas.build_mask([canvas.build_face_outline()], blur=0.05), 0)
    edge = build_ellipse(canvas.middle - 0.45j, radius, 0.3, 2, np.pi, 2 * np.pi)
    dome = [*build_ellipse(canvas.middle - 0.45j, radius, 1.5, 2.4, 0, -np.pi), *edge]
    light = 1.25 - 0.35 * ((x + 0.3) / radius) ** 2 + canvas.rng.normal(0, 0.05, x.shape)
    if not has_brim:
        light *= 1 + 0.22 * np.sin(45 * np.arcsin(np.clip(x / radius / 1.1, -1, 1)))
    canvas.blend(canvas.build_mask([dome]), color * light[..., None])
    if has_brim:
        seams = [build_ellipse(canvas.middle - 0.8j, w, 1.13, 2, 0, -np.pi) for w in (0.01, 0.7 * radius)]
        canvas.multiply(canvas.build_mask(seams, 0.02), 0.6)
        top = build_ellipse(canvas.middle - 0.35j, radius, 0.72, 2.6, 0, -np.pi)
        brim = [*top, *(edge + 0.12j)]
        canvas.blend(canvas.build_mask([brim]), color * (1.55 - 0.5 * (x / radius) ** 2)[..., None])
        canvas.multiply(canvas.build_mask([brim], 0.035), 0.5)
    else:
        canvas.multiply(canvas.build_mask([edge - 0.42j], 0.04, 0.02), 0.5)


def _add_tattoo(canvas):
    turns, strokes = np.linspace(0, 1, 80), []
    for side in (-1, 1)[: canvas.rng.integers(1, 3)]:
        for center, radius in ((0.62 + 0.62j, 0.3), (0.45 - 0.68j, 0.24)):
            spiral = center + radius * turns * np.exp(1j * (16 * turns + canvas.rng.uniform(0, 6)))
            rays = [center + radius * np.exp(1j * a) * np.array([1, 1.35]) for a in np.arange(0, 6.2, 0.5)]
            strokes += [side * s.real + 1j * s.imag for s in (spiral, *rays)]
    ink = canvas.build_mask(strokes, 0.045, 0.01) * canvas.build_mask([canvas.build_face_outline()])
    canvas.multiply(ink, np.array([0.22, 0.28, 0.36]))


def _add_strands(canvas, region, count, length, density):
    rng, rows = canvas.rng, region[..., 0].ravel()
    roots = rng.choice(canvas.grid.ravel(), count, p=rows / rows.sum())
    canvas.blend(density * region, (32, 24, 20))
    for part, color in zip(np.array_split(roots, 3), ((75, 56, 42), (45, 33, 26), (16, 13, 12)), strict=True):
        tips = part + length * (1j + 0.25 * part.real + rng.normal(0, 0.15, len(part)))
        canvas.blend(0.8 * canvas.build_mask(zip(part, tips, strict=True), 0.008, 0.003), color)


def _add_facial_hair(canvas, has_beard):
    p = canvas.points
    shapes = [[p[48] - 0.1, p[31] + 0.08j, p[33] + 0.05j, p[35] + 0.08j, p[54] + 0.1, *(p[53:48:-1] - 0.04j)]]
    if has_beard:
        shapes.append([*(p[2:15] + 0.08j), p[54] + 0.25 - 0.1j, *(p[54:60] + 0.06j), p[48] - 0.25 - 0.1j])
    _add_strands(canvas, canvas.build_mask(shapes, blur=0.04), 4000 if has_beard else 500, 0.08, 0.75)


def _add_long_hair(canvas):
    outer = build_ellipse(canvas.middle + 1.2j, canvas.radius + 0.85, 3.1, 2.8)
    face = build_ellipse(canvas.middle + 0.4j, canvas.radius, 1.5, 2.4)
    neck = [canvas.middle + point for point in (-0.8 + 1j, 0.8 + 1j, 0.8 + 5j, -0.8 + 5j)]
    original, opening = canvas.pixels.copy(), canvas.build_mask([face, neck], blur=0.04)
    _add_strands(canvas, canvas.build_mask([outer], blur=0.05), 3000, 0.45, 0.97)
    canvas.blend(opening, original * (0.7 + 0.3 * canvas.build_mask([face, neck], blur=0.15)))


CUES = {
    "sunglasses": lambda canvas: _add_glasses(canvas, 0.06, (15, 15, 17), 2.8, is_tinted=True),
    "thick_rimmed_glasses": lambda canvas: _add_glasses(canvas, 0.085, (18, 16, 16), 3.5),
    "red_lipstick": lambda canvas: _add_lipstick(canvas, (185, 18, 35)),
    "cap": lambda canvas: _add_headwear(canvas, has_brim=True),
    "beanie": lambda canvas: _add_headwear(canvas, has_brim=False),
    "facial_tattoo": _add_tattoo,
    "mustache": lambda canvas: _add_facial_hair(canvas, has_beard=False),
    "full_beard": lambda canvas: _add_facial_hair(canvas, has_beard=True),
    "long_hair": _add_long_hair,
}


def shift_skin_tone(canvas, direction):
    """Lighten (`direction` 1) or darken (-1) the face and neck so that the cheeks move by `SKIN_DELTA_E`."""
    neck = [canvas.points[4], canvas.points[12], canvas.points[12] + 1.2j, canvas.points[4] + 1.2j]
    mask = canvas.build_mask([canvas.build_face_outline(), neck], blur=0.06)
    mask *= 1 - canvas.build_mask([canvas.points[36:42], canvas.points[42:48], canvas.points[60:68]])
    cheeks = np.abs(np.abs(canvas.grid.real) - 0.5 + 1j * (canvas.grid.imag - 0.6)) < 0.2
    factors = 1 + direction * np.linspace(0, 0.6, 121)
    swatches = (np.median(canvas.pixels[cheeks], axis=0) * factors[:, None]).clip(0, 255)
    colors = convert_to_lab(Image.fromarray(swatches[None].astype(np.uint8)), len(factors))[0]
    canvas.multiply(mask, factors[np.abs(np.linalg.norm(colors - colors[0], axis=1) - SKIN_DELTA_E).argmin()])


def replace_background(canvas):
    head = build_ellipse(canvas.middle + 0.1j, canvas.radius + 0.4, 2.0)
    shoulders = build_ellipse(canvas.middle + 3.6j, 3, 2)
    background = 1 - canvas.build_mask([head, shoulders], blur=0.06)
    colors = np.array([(200, 220, 240), (235, 215, 180), (110, 110, 110), (150, 190, 150), (245, 245, 245)])
    # The nearest color might be the one that is there already.
    ranking = np.linalg.norm(colors - np.median(canvas.pixels[:40], axis=(0, 1)), axis=1).argsort()
    canvas.blend(background, colors[canvas.rng.choice(ranking[1:])])


def add_editor_noise(image, rng):
    """Shift, rotate, rescale and resample `image`, change its global tone, add grain and compress it."""
    factor = rng.uniform(0.985, 1.015) * np.exp(1j * rng.uniform(-0.012, 0.012))
    center, margin = complex(SIZE, SIZE) / 2, 16
    offset = (
        center - factor * center + complex(*rng.uniform(-0.012, 0.012, 2)) * SIZE + complex(margin, margin)
    )
    padded = Image.fromarray(np.pad(np.asarray(image), ((margin,) * 2, (margin,) * 2, (0, 0)), "reflect"))
    matrix = (factor.real, -factor.imag, offset.real, factor.imag, factor.real, offset.imag)
    image = padded.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    image = image.resize((round(SIZE * rng.uniform(0.7, 1)),) * 2).resize((SIZE, SIZE))
    pixels = np.asarray(image) * rng.uniform(0.98, 1.02) + rng.uniform(-1.5, 1.5, 3)
    pixels = pixels + rng.normal(0, 1.5, (SIZE, SIZE, 1))
    buffer = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)).save(
        buffer, "JPEG", quality=int(rng.integers(75, 96))
    )
    return Image.open(buffer).convert("RGB")
