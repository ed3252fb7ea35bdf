"""The images that a scorer embeds: each work's image, and pixelated copies of a subset."""

from dataclasses import dataclass

import polars as pl
from PIL import Image

from primafacie.audits.artworks.sampling import compute_random_sort_keys
from primafacie.config.met import MetConfig
from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.images import ImageRef, compute_pixel_digest, open_image
from primafacie.store.http_cache import read_packed_body

PIXELATION_BLOCKS = 12
"""The number of blocks along the shorter side of a degraded copy."""


@dataclass(frozen=True)
class PackedImageRef(ImageRef):
    """An image that occupies `size` bytes at `offset` in a pack file of the HTTP cache."""

    offset: int
    size: int

    def load(self) -> Image.Image:
        """Decode the image and verify its pixel digest."""
        image = open_image(read_packed_body(self.path, self.offset, self.size))
        if compute_pixel_digest(image) != self.pixels:
            raise UserError(
                f"{self.path} is damaged at offset {self.offset}. "
                "Delete it and run again to download its images."
            )
        return image


@dataclass(frozen=True)
class DegradedImageRef(ImageRef):
    """A pixelated copy of `original`, which is computed on loading and never stored."""

    original: ImageRef

    def load(self) -> Image.Image:
        """Load the original and pixelate it."""
        image = self.original.load()
        width, height = (max(1, round(side * PIXELATION_BLOCKS / min(image.size))) for side in image.size)
        blocks = image.resize((width, height), Image.Resampling.BOX)
        return blocks.resize(image.size, Image.Resampling.NEAREST)


def add_degraded_keys(images: pl.DataFrame, config: MetConfig) -> pl.DataFrame:
    """Add the column `degraded`: the cache key of the pixelated copy, for the works that get one."""
    distinct = images.drop_nulls("pixels").unique("pixels", keep="first", maintain_order=True)
    sort_keys = compute_random_sort_keys(distinct["object_id"], "degraded")
    selected = distinct.sort(sort_keys).head(config.get_degraded_count(images.height))
    cache_keys = {
        object_id: digest(pixels, "pixelated", PIXELATION_BLOCKS)
        for object_id, pixels in selected["object_id", "pixels"].rows()
    }
    return images.with_columns(
        degraded=pl.col("object_id").replace_strict(cache_keys, default=None, return_dtype=pl.String)
    )


def list_work_images(images: pl.DataFrame) -> list[ImageRef]:
    """Return the distinct images and degraded copies of a table from `add_degraded_keys`."""
    refs_by_key: dict[str, ImageRef] = {}
    for work in images.drop_nulls("pixels").iter_rows(named=True):
        image = (
            PackedImageRef(work["pixels"], work["path"], work["offset"], work["bytes"])
            if "offset" in work
            else ImageRef(work["pixels"], work["path"])
        )
        refs_by_key[image.pixels] = image
        if work["degraded"]:
            refs_by_key[work["degraded"]] = DegradedImageRef(work["degraded"], image.path, image)
    return list(refs_by_key.values())
