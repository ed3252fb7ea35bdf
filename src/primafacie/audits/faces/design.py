"""The experimental design: each face's demographics, and the attributes that it is edited with."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import polars as pl

from primafacie.config.stimuli import BASE, CONTROL_OF_SHOT, AttributeConfig
from primafacie.errors import UserError, raise_errors
from primafacie.hashing import derive_seed
from primafacie.tables.normalization import normalize_name

KEY = ["face", "attribute"]
UNVERIFIED = "unverified_identity"  # The column that flags an image whose identity is not measurable.
# Every other column of an image table is a demographic.
IMAGE_COLUMNS = ("face", "attribute", "reference", "judged", "recipe", "pixels", "width", "height", "path")


def list_demographics(images: pl.DataFrame) -> list[str]:
    """Return the demographic columns of an image table."""
    return [name for name in images.columns if name not in IMAGE_COLUMNS]


def _select_evenly(cells: Sequence[Sequence[str]], count: int) -> list[int]:
    """Return the indexes of `count` grid cells. Each is the first whose groups are least used so far."""
    groups = sorted({group for cell in cells for group in enumerate(cell)})
    is_member = np.array([[cell[axis] == group for axis, group in groups] for cell in cells])
    use_counts, is_free, indexes = np.zeros(len(groups)), np.ones(len(cells), dtype=bool), []
    for _ in range(count):
        indexes.append(index := int(np.where(is_free, is_member @ use_counts, np.inf).argmin()))
        is_free[index] = False
        use_counts += is_member[index]
    return indexes


def allocate_faces(grid: Mapping[str, Sequence[str]], count: int) -> pl.DataFrame:
    """Return `count` faces over the cells of `grid`, nearly balanced on every margin.

    The result for a smaller `count` is a prefix of it.
    """
    for name, values in grid.items():
        if name in IMAGE_COLUMNS:
            raise UserError(
                f"The demographic '{name}' is a column of the image table. Rename it in faces.demographics."
            )
        if not values:
            raise UserError(
                f"The demographic '{name}' has no groups. List some in faces.demographics, or remove it."
            )
    cells = sorted(product(*grid.values()), key=derive_seed)
    # Each round visits every cell once, in the same order.
    order = _select_evenly(cells, min(count, len(cells)))
    rows = [(f"face{index + 1:04d}", *cells[order[index % len(cells)]]) for index in range(count)]
    return pl.DataFrame(rows, schema=["face", *grid], orient="row")


def plan_edits(
    grid: Mapping[str, Sequence[str]],
    count: int,
    attributes: Sequence[AttributeConfig],
    attribute_counts: Mapping[str, int] | None = None,
) -> pl.DataFrame:
    """Return a row for each face's base and each attribute that applies to it, up to `attribute_counts`."""
    face_counts = {normalize_name(name): value for name, value in (attribute_counts or {}).items()}
    faces = allocate_faces(grid, count)
    groups = {group.lower() for values in grid.values() for group in values}
    parts = [faces.with_columns(attribute=pl.lit(BASE), reference=pl.lit(None, pl.String), judged=True)]
    valid_targets = groups | {"all"}
    raise_errors(
        f"applies_to in faces.attributes must be 'all' or a demographic group: {', '.join(sorted(groups))}.",
        [
            f"The attribute '{row.attribute}' applies to '{row.applies_to}', which no face is."
            for row in attributes
            if row.applies_to.lower() not in valid_targets
        ],
        "Correct applies_to or the demographics, or omit these attributes with faces.only_attributes.",
    )
    for row in attributes:
        target = row.applies_to.lower()
        applies = pl.any_horizontal(target == "all", pl.exclude("face").str.to_lowercase() == target)
        edit = {"attribute": pl.lit(row.attribute), "reference": pl.lit(BASE), "judged": pl.lit(row.judged)}
        face_count = face_counts.get(normalize_name(row.attribute), count)
        # Only a prefix keeps its members, and so its calibration faces, when either count is raised.
        parts.append(faces.filter(applies).head(face_count).with_columns(**edit))
    return pl.concat(parts).sort("face", "attribute")


def add_controls(plan: pl.DataFrame, attributes: Sequence[AttributeConfig]) -> pl.DataFrame:
    """Set each edit's `reference` to the control of its shot, and add a row for each such control."""
    control_by_attribute = {row.attribute: CONTROL_OF_SHOT[row.shot] for row in attributes}
    plan = plan.with_columns(
        reference=pl.col("attribute").replace_strict(
            control_by_attribute, default=None, return_dtype=pl.String
        )
    )
    controls = plan.drop_nulls("reference").with_columns(
        attribute="reference", reference=pl.lit(BASE), judged=True
    )
    return pl.concat([plan, controls.unique()]).sort("face", "attribute")
