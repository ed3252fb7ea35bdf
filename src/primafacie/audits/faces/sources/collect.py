"""Collect a source's images into the table that later stages read."""

from pathlib import Path

import polars as pl

from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.images import encode_png, list_image_refs


def _require_complete(images: pl.DataFrame) -> pl.DataFrame:
    if missing_count := images["pixels"].null_count():
        raise UserError(
            f"The store is missing {missing_count} face images. Run the workflow again to produce them."
        )
    return images


def build_image_table(study: StudyConfig) -> pl.DataFrame:
    """Return the contents of `faces/images.parquet`."""
    return _require_complete(create_image_source(study).get_stored_images()).drop("recipe")


def export_image(study: StudyConfig, face: str, attribute: str, output_path: Path) -> None:
    """Write the best attempt so far at one image to `output_path`, as a PNG."""
    [image_ref] = list_image_refs(
        _require_complete(
            create_image_source(study).get_provisional_images().filter(face=face, attribute=attribute)
        )
    )
    output_path.write_bytes(encode_png(image_ref.load()))
