"""Image decoding, and references to image files by the digest of their pixels."""

import io
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from PIL import ExifTags, Image, ImageCms, ImageOps

from primafacie.errors import UserError
from primafacie.hashing import digest_bytes

MAX_PIXELS = 80_000_000
DECODING_VERSION = 1
"""Part of the cache namespace of downloads. Incrementing it downloads every image again."""
_STORED_IMAGE = re.compile(r"images/([0-9a-f]{2})/\1[0-9a-f]{30}\.\w+")


class UnreadableImageError(UserError):
    """An image cannot be decoded. The message is a predicate, to be prefixed with the image's name."""


def _convert_to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode == "F":
        raise UnreadableImageError("has floating-point pixels, whose range is unknown; save it as PNG")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values, which turns nearly everything white.
        levels, transparent_level = np.asarray(image), image.info.get("transparency")
        image = Image.fromarray((levels / 257).round().clip(0, 255).astype(np.uint8))
        if transparent_level is not None:
            image.putalpha(Image.fromarray(levels != transparent_level))
    alpha = None
    if image.has_transparency_data:
        # A grayscale ICC profile cannot be applied to an RGB image.
        has_gray_profile = image.mode in ("L", "LA") and profile and profile[16:20] == b"GRAY"
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
        image = image.convert("L" if has_gray_profile else "RGB")
    if image.mode not in ("RGB", "CMYK", "L"):
        image = image.convert("RGB")
    if profile:
        # Image viewers also ignore an ICC profile that is corrupt or does not match the mode.
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def open_image(source: Path | bytes) -> Image.Image:
    """Decode an image to 8-bit sRGB, with EXIF orientation applied and transparency composited on white.

    Raises:
        UnreadableImageError: The data is not an image, is corrupt, or exceeds `MAX_PIXELS`.
    """
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            decoded = _convert_to_srgb(image)
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"is above the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImageError("is not an image; save it as JPEG, PNG or WebP") from None
    except (OSError, SyntaxError, ValueError) as error:
        if getattr(error, "errno", None):
            raise  # An I/O error does not show that the image is corrupt.
        raise UnreadableImageError(f"is damaged ({error}); replace it") from None
    # exif_transpose rewrites all EXIF tags, and raises on the malformed ones that some cameras write.
    decoded.info.clear()
    decoded.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(decoded, in_place=True)
    return decoded


def compute_pixel_digest(image: Image.Image) -> str:
    """Return a digest of the mode, size and pixels, which is independent of the file format."""
    return digest_bytes(f"{image.mode}{image.size}".encode(), image.tobytes())


def encode_png(image: Image.Image) -> bytes:
    """Return `image` as PNG data, with the fastest compression."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def is_stored_image(path: Path) -> bool:
    """Return whether `path` has the form of a file in the image cache, `images/ab/ab….png`."""
    return bool(_STORED_IMAGE.fullmatch("/".join(path.parts[-3:])))


def request_verification(path: Path) -> None:
    """Make the next plan hash a stored image that failed to load, by updating its modification time.

    Corruption on the storage medium changes no timestamp. Users' own files are left untouched.
    """
    if is_stored_image(path):
        with suppress(OSError):
            os.utime(path)


@dataclass(frozen=True)
class ImageRef:
    """A reference to an image file.

    Attributes:
        pixels: The expected result of `compute_pixel_digest`.
        path: The file's path.
    """

    pixels: str
    path: str

    def load(self) -> Image.Image:
        """Decode the file and verify its digest, so that no output is cached under another image's key.

        Raises:
            UserError: The file is missing, is corrupt, or does not match `pixels`.
        """
        with suppress(UnreadableImageError, FileNotFoundError):
            if compute_pixel_digest(image := open_image(Path(self.path))) == self.pixels:
                return image
        request_verification(Path(self.path))
        raise UserError(
            f"{self.path} was changed, damaged or removed after this run was planned. "
            "Run again: a corrupt image in the store is then replaced."
        )


def list_image_refs(table: pl.DataFrame) -> list[ImageRef]:
    """Return the distinct images of a table with the columns `pixels` and `path`, in row order."""
    rows = table.drop_nulls("pixels").unique("pixels", keep="first", maintain_order=True)
    return [ImageRef(*row) for row in rows.select("pixels", "path").iter_rows()]
