"""The cache of generated and downloaded images, and the cached descriptions of users' image files.

A cached image's file name is its digest. Hashing every image of a large study would take minutes for each
plan, so planning hashes only the files modified after their commit. `ImageRef.load` verifies the pixels.
"""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from PIL import Image

from primafacie.hashing import digest_bytes
from primafacie.images import UnreadableImageError, compute_pixel_digest, encode_png, open_image
from primafacie.store.file_hashes import describe_files_cached, get_sha256s
from primafacie.store.keys import StoreDirectory
from primafacie.store.store import CacheTable, Store

_FILE_DESCRIPTION_NAMESPACE = {"of": "pixels", "version": 2}
_DESCRIPTION_SCHEMA = {"pixels": pl.String, "width": pl.Int32, "height": pl.Int32}


def _describe_image(image: Image.Image) -> dict[str, Any]:
    return {"pixels": compute_pixel_digest(image), "width": image.width, "height": image.height}


def _describe_image_file(path: Path) -> dict[str, Any]:
    try:
        return _describe_image(open_image(path))
    except UnreadableImageError as error:
        return {"problem": str(error)}


def describe_image_files(store: Store, paths: Sequence[Path]) -> pl.DataFrame:
    """Return `pixels`, `width` and `height` for each path, or a decoding error in the column `problem`."""
    schema = _DESCRIPTION_SCHEMA | {"problem": pl.String}
    return describe_files_cached(store, _FILE_DESCRIPTION_NAMESPACE, schema, _describe_image_file, paths)


def filter_intact_images(store: Store, entries: pl.DataFrame) -> pl.DataFrame:
    """Return the entries whose file exists and is unchanged, without the column `written`.

    Args:
        store: The store that caches the digests.
        entries: Rows with `path`, `bytes` and `written`, from `CacheTable.read_with_timestamps`.
    """
    is_intact = [False] * entries.height
    modified: dict[int, Path] = {}
    for index, (path, size, commit_time) in enumerate(entries.select("path", "bytes", "written").iter_rows()):
        try:
            stat = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
        except FileNotFoundError:
            continue
        is_intact[index] = stat.st_size == size
        if is_intact[index] and stat.st_mtime_ns > commit_time:
            modified[index] = Path(path)
    if modified:
        for index, sha256 in zip(modified, get_sha256s(store, list(modified.values())), strict=True):
            is_intact[index] = sha256.startswith(modified[index].stem)
    return entries.filter(pl.Series(is_intact, dtype=pl.Boolean)).drop("written")


@dataclass(frozen=True)
class ImageCache:
    """Drawn, generated or downloaded images, indexed by their generation key (the column `recipe`).

    Attributes:
        store: The store that holds the files and their index.
        namespace: The producer of the images, and those of its settings that affect all of them.
    """

    store: Store
    namespace: Mapping[str, Any]

    @property
    def table(self) -> CacheTable:
        """The index from generation keys to files."""
        schema = {"recipe": pl.String, "file": pl.String, "bytes": pl.Int64} | _DESCRIPTION_SCHEMA
        return self.store.get_table(
            StoreDirectory.GENERATED_IMAGES, self.namespace, ["recipe", "file"], schema
        )

    def save(self, generation_key: str, image: Image.Image | bytes) -> pl.DataFrame:
        """Write the image file and return its entry, which the caller commits to `table`."""
        if isinstance(image, bytes):
            data, decoded = image, open_image(image)
            suffix = str(Image.open(io.BytesIO(data)).format).lower()
        else:
            decoded = image.convert("RGB")
            data, suffix = encode_png(decoded), "png"
        name = digest_bytes(data)
        file = f"{StoreDirectory.IMAGES}/{name[:2]}/{name}.{suffix}"
        self.store.write(self.store.root / file, data)
        entry = {"recipe": generation_key, "file": file, "bytes": len(data)}
        return pl.DataFrame([entry | _describe_image(decoded)])

    def find(self, table: pl.DataFrame) -> pl.DataFrame:
        """Join `pixels`, `width`, `height` and `path` on `recipe`; null for a missing or corrupt file."""
        entries = self.table.read_with_timestamps(recipe=table["recipe"])
        entries = entries.with_columns(path=pl.lit(f"{self.store.root}/") + pl.col("file"))
        intact = filter_intact_images(self.store, entries).unique("recipe", keep="first")
        return table.join(intact.drop("file", "bytes"), on="recipe", how="left", maintain_order="left")
