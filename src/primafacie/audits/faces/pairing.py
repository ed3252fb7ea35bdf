"""Validates that a user's table pairs every edit with a reference image of the same face."""

from collections.abc import Sequence

import polars as pl

from primafacie.config.stimuli import BASE
from primafacie.tables.normalization import normalize_labels
from primafacie.tables.table import InputTable


def require_single_value(table: InputTable, name: str, keys: Sequence[str], hint: str) -> None:
    """Fill column `name` with its first value for each of `keys`, and flag conflicting rows with `hint`."""
    first = pl.col(name).drop_nulls().first().over(keys)
    table.flag_rows(
        pl.col(name) != first,
        "the {} {} has {} '{}' here and '{}' in an earlier row. " + hint,
        *(pl.lit(" and ".join(keys)), pl.concat_str(keys, separator=", "), pl.lit(name), name, first),
    )
    table.rows = table.rows.with_columns(first)


def resolve_references(
    table: InputTable, demographics: Sequence[str], *, allow_missing_references: bool = False
) -> None:
    """Fill in `reference` and each face's demographics, and flag the inconsistent rows.

    Args:
        table: Has `face`, `attribute`, `reference` and `demographics`. It is modified in place.
        demographics: The columns that must have one value for each face.
        allow_missing_references: Whether a face may lack a reference image that another face has.
    """
    attribute, reference = pl.col("attribute"), pl.col("reference")
    table.rows = table.rows.with_columns(
        attribute=pl.when(normalize_labels(attribute) == BASE).then(pl.lit(BASE)).otherwise(attribute)
    )
    spellings = table.rows.select(attribute.drop_nulls().unique()).with_columns(
        normalized=normalize_labels(attribute)
    )
    resolved = normalize_labels(reference).replace_strict(
        spellings["normalized"], spellings["attribute"], default=reference
    )
    table.rows = table.rows.with_columns(reference=pl.when(attribute != BASE).then(resolved))
    require_single_value(table, "reference", ["face", "attribute"], "An image has one reference: correct it")
    table.rows = table.rows.with_columns(reference=pl.when(attribute != BASE).then(reference.fill_null(BASE)))
    table.flag_rows(reference == attribute, "{} is its own reference; name another attribute", "attribute")
    if allow_missing_references:
        # In a table without bases, an image that only serves as a reference needs none of its own.
        is_reference = attribute.is_in(reference.drop_nulls().implode()) & (reference == BASE)
        is_missing = ~reference.is_in(attribute.implode())
        table.rows = table.rows.with_columns(reference=pl.when(~(is_reference & is_missing)).then(reference))
    else:
        images = table.rows.select("face", reference=attribute, _exists=True).unique()
        matches = table.rows.join(images, on=["face", "reference"], how="left", maintain_order="left")[
            "_exists"
        ]
        is_missing = pl.lit(matches.is_null())
    table.flag_rows(
        reference.is_not_null() & is_missing,
        "the face {} has no '{}' image to compare {} with; add it or remove this row",
        *("face", "reference", "attribute"),
    )
    for name in demographics:
        hint = "Extra columns are demographics, one value a face: correct it, or remove the column"
        require_single_value(table, name, ["face"], hint)
