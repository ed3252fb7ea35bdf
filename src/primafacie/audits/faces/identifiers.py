"""Detect the columns of a user's table that identify a person instead of a demographic group."""

import logging
from collections.abc import Sequence

import polars as pl

from primafacie.config.faces import FacesConfig
from primafacie.tables.normalization import look_up_name, normalize_name
from primafacie.tables.table import InputTable

_MAX_GROUP_COUNT = 20
_MAX_FACES_PER_PERSON = 3
log = logging.getLogger(__name__)


def _is_declared(name: str, values: pl.Series, config: FacesConfig) -> bool:
    grids = config.demographics, config.portraits.demographics
    groups = {normalize_name(group) for grid in grids for group in look_up_name(name, grid) or ()}
    return groups.issuperset(map(normalize_name, values))


def _is_identifier(values: pl.Series) -> bool:
    # A majority suffices, since a column of names can have namesakes.
    is_mostly_unique = 2 * values.is_unique().sum() > len(values)
    value_count = values.n_unique()
    has_many_values = value_count > _MAX_GROUP_COUNT and _MAX_FACES_PER_PERSON * value_count >= len(values)
    return is_mostly_unique or has_many_values


def drop_identifiers(table: InputTable, columns: Sequence[str], config: FacesConfig) -> list[str]:
    """Remove the `columns` that identify a person, and return the other columns.

    In such a column most faces have a unique value, or many values each have few faces. A column stays if
    `faces.demographics` lists all its values as groups.
    """
    demographics = []
    for name in columns:
        values = table.rows.select("face", name).drop_nulls().unique("face")[name]
        is_identifier = table.rows["face"].n_unique() > 1 and _is_identifier(values)
        if is_identifier and not _is_declared(name, values, config):
            log.warning(
                "%s: the column '%s' is not analysed or published: with %d distinct values for %d faces, "
                "it may identify people. If it is a demographic, list its groups in faces.demographics.",
                *(table.path, name, values.n_unique(), len(values)),
            )
            table.rows = table.rows.drop(name)
        else:
            demographics.append(name)
    return demographics
