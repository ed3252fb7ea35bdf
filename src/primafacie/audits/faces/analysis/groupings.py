"""Assigns the faces of a panel to demographic groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from primafacie.paired.panel import Panel
from primafacie.tables.normalization import look_up_name

MAX_GROUP_COUNT = 50


@dataclass(frozen=True)
class Grouping:
    """The groups of one demographic that have at least `min_unit_count` faces.

    Attributes:
        members: For each group, a mask over the panel's faces.
        exclusion_note: Why some faces are in no group, if any are.
    """

    demographic: str
    members: Mapping[str, np.ndarray]
    exclusion_note: str | None


def _build_grouping(values: pl.Series, order: Sequence[str], min_face_count: int) -> Grouping:
    groups = values.drop_nulls().value_counts(name="_size").filter(pl.col("_size") >= min_face_count)
    if groups.height > MAX_GROUP_COUNT:
        return Grouping(values.name, {}, f"it has more than {MAX_GROUP_COUNT} groups")
    ranks = {group: rank for rank, group in enumerate(order, 1)}
    names = sorted(groups[values.name], key=lambda name: (look_up_name(name, ranks) or np.inf, name))
    members = {name: values.eq_missing(name).to_numpy() for name in names}
    excluded_count = len(values) - int(groups["_size"].sum())
    note = f"leaves out {excluded_count} faces that are in no group of {min_face_count} or more"
    return Grouping(values.name, members, note if excluded_count else None)


def build_groupings(panel: Panel, group_order: Mapping[str, Sequence[str]]) -> list[Grouping]:
    """Return a grouping for each demographic, with its groups in `group_order` and then by name."""
    return [
        _build_grouping(values, group_order.get(values.name, ()), panel.config.min_unit_count)
        for values in panel.unit_groups
    ]
