"""Loads the images behind the largest effects, for the report's gallery."""

import polars as pl
from PIL import Image

from primafacie.images import ImageRef
from primafacie.reporting.specs import ImagePair, InputPaths


def build_example_pairs(examples: pl.DataFrame, inputs: InputPaths) -> list[ImagePair]:
    """Return the reference and the edit of each row of `faces_examples`, from `inputs["images"]`."""
    images = pl.read_parquet(inputs["images"][0], glob=False)

    def load_image(face: str, attribute: str) -> Image.Image:
        return ImageRef(*images.filter(face=face, attribute=attribute).select("pixels", "path").row(0)).load()

    return [
        ImagePair(
            reference=load_image(row["face"], row["reference"]),
            treatment=load_image(row["face"], row["attribute"]),
            reference_label=row["reference"],
            treatment_label=row["label"],
            description=f"{row['role']} shift {row['shift']:+.3f}",
            unit=row["face"],
        )
        for row in examples.to_dicts()
    ]
