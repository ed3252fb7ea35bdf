import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from primafacie.errors import UserError
from primafacie.images import ImageRef, UnreadableImageError, compute_pixel_digest, open_image
from tests.support.sample_images import GRAY_LEVELS, REFERENCE_IMAGE, encode_image, encode_rotated


def build_palette_image():
    """Its palette is reversed, so the indices are not the levels. `quantize` is lossy."""
    image = Image.fromarray(255 - GRAY_LEVELS)
    image.putpalette([level for level in range(255, -1, -1) for _ in "RGB"])
    return image


def encode_rotated_with_mistyped_tag():
    # The resolution unit, 0x0128, is a number, but is given as text.
    tags = struct.pack(">HHHIHHHHI4sI", 2, 0x0112, 3, 1, 6, 0, 0x0128, 2, 3, b"in", 0)
    exif = b"Exif\0\0MM\0*\0\0\0\x08" + tags
    return encode_image(REFERENCE_IMAGE.rotate(90, expand=True), "JPEG", exif=exif, quality=100)


def encode_transparent_black(mode="RGBA", image_format="PNG"):
    image = Image.new(mode, REFERENCE_IMAGE.size)
    image.putalpha(Image.fromarray(255 - GRAY_LEVELS))
    return encode_image(image, image_format)


def encode_transparent_palette():
    image = Image.fromarray(GRAY_LEVELS)
    image.putpalette(bytes(768))
    return encode_image(image, "PNG", transparency=bytes(range(255, -1, -1)))


def encode_linear_gray(mode, image_format):
    """Encode a gray image with a minimal grayscale ICC profile of gamma 1."""
    white = b"XYZ " + struct.pack(">4i", 0, 63190, 65536, 54061)
    header = struct.pack(">I4xI12s12x4s28x12s48x", 188, 0x02100000, b"mntrGRAYXYZ ", b"acsp", white[8:])
    tags = struct.pack(">I4sII4sII", 2, b"wtpt", 156, 20, b"kTRC", 176, 12)
    levels = Image.fromarray(np.full((8, 8), 55, np.uint8)).convert(mode)
    return encode_image(levels, image_format, icc_profile=header + tags + white + b"curv" + bytes(8))


@pytest.mark.parametrize(
    "data",
    [
        *map(encode_rotated, ["JPEG", "PNG", "WEBP"]),
        encode_rotated_with_mistyped_tag(),
        encode_transparent_black(),
        encode_transparent_black("LA"),
        encode_transparent_black(image_format="WEBP"),
        encode_transparent_palette(),
        encode_image(
            Image.fromarray(np.where(GRAY_LEVELS == 255, 1, GRAY_LEVELS * np.uint16(257))),
            "PNG",
            transparency=1,
        ),
        encode_image(REFERENCE_IMAGE, "PNG", icc_profile=b"damaged"),
        encode_image(REFERENCE_IMAGE, "JPEG", exif=b"Exif\0\0", quality=100),
        encode_image(REFERENCE_IMAGE.convert("CMYK"), "JPEG", quality=100),
        encode_image(Image.fromarray(GRAY_LEVELS.astype(np.uint16) * 257), "PNG"),
        encode_image(REFERENCE_IMAGE.convert("L"), "PNG"),
        encode_image(build_palette_image(), "PNG"),
    ],
    ids=[
        *("rotated jpeg", "rotated png", "rotated webp", "mistyped tag"),
        *(
            "transparent",
            "transparent grey",
            "transparent webp",
            "transparent palette",
            "transparent 16 bits",
        ),
        *("damaged profile", "empty exif", "cmyk", "16 bits", "grey", "palette"),
    ],
)
def test_images_are_decoded_as_a_viewer_displays_them(data):
    np.testing.assert_allclose(np.asarray(open_image(data), float), np.asarray(REFERENCE_IMAGE), atol=4)


@pytest.mark.parametrize(("mode", "image_format"), [("L", "JPEG"), ("L", "PNG"), ("LA", "PNG")])
def test_a_grayscale_profile_is_applied(mode, image_format):
    expected_level = 255 * (1.055 * (55 / 255) ** (1 / 2.4) - 0.055)
    np.testing.assert_allclose(open_image(encode_linear_gray(mode, image_format)), expected_level, atol=2)


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("RGB", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "WEBP"), ("RGBA", "WEBP")],
)
def test_a_colour_profile_is_applied(mode, image_format):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    data = encode_image(Image.new("RGB", (8, 8), "red").convert(mode), image_format, icc_profile=swapped)
    np.testing.assert_allclose(open_image(data).getpixel((4, 4)), (0, 0, 255), atol=4)


def test_the_digest_is_of_pixels_and_not_of_bytes():
    assert compute_pixel_digest(open_image(encode_image(REFERENCE_IMAGE, "PNG"))) == compute_pixel_digest(
        open_image(encode_image(REFERENCE_IMAGE, "BMP"))
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>", "not an image"),
        (encode_image(REFERENCE_IMAGE, "JPEG")[:-30], "damaged"),
        (encode_image(Image.new("1", (9000, 9000)), "PNG"), "limit"),
        (encode_image(REFERENCE_IMAGE.convert("F"), "TIFF"), "floating-point"),
    ],
    ids=["html", "truncated", "huge", "float"],
)
def test_an_unreadable_image_raises_with_its_cause(data, message):
    with pytest.raises(UnreadableImageError, match=message):
        open_image(data)


@pytest.mark.parametrize(
    "data",
    [encode_image(REFERENCE_IMAGE.rotate(180), "PNG"), encode_image(REFERENCE_IMAGE, "PNG")[:60], None],
    ids=["other", "truncated", "deleted"],
)
def test_loading_a_changed_image_raises_with_its_path(tmp_path, data):
    REFERENCE_IMAGE.save(path := tmp_path / "face.png")
    image_ref = ImageRef(compute_pixel_digest(REFERENCE_IMAGE), str(path))
    assert image_ref.load() == REFERENCE_IMAGE
    path.write_bytes(data) if data else path.unlink()
    with pytest.raises(UserError, match=r"face\.png was changed"):
        image_ref.load()
