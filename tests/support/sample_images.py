"""A small reference image, and encodings of it."""

import io

import numpy as np
from PIL import ExifTags, Image

GRAY_LEVELS = np.tile(np.linspace(0, 255, 48).astype(np.uint8), (32, 1))
REFERENCE_IMAGE = Image.fromarray(GRAY_LEVELS).convert("RGB")


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_rotated(image_format):
    """Encode `REFERENCE_IMAGE` rotated by 90 degrees, with the EXIF orientation that reverses it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_image(REFERENCE_IMAGE.rotate(90, expand=True), image_format, exif=exif, quality=100)
