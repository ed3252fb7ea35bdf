"""Counts of works by group, over the sampling frame and after each filter."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from primafacie.audits.artworks.labels import ALL_WORKS, NOT_RECORDED, UNLABELLED_GROUPS, Group, Scope
from primafacie.audits.artworks.sampling import OUTSIDE_DEPARTMENTS
from primafacie.audits.artworks.works import GROUP, INCOMPLETE_RECORD_FILTERS

FILTER_DIMENSION, NOT_DRAWN = "filter", "not drawn"
DIMENSION_COLUMNS = {
    "century": "century",
    "department": "department",
    "medium": "medium_group",
    "nationality": "nationality",
}
COUNTS_SCHEMA = dict.fromkeys(["dimension", "level", "group"], pl.String) | dict.fromkeys(
    ["works", "artists"], pl.Int64
)


def count_works(works: pl.DataFrame) -> pl.DataFrame:
    """Count works and artists by dimension, level and group. `FILTER_DIMENSION` counts the exclusions."""
    levels = {ALL_WORKS: pl.lit(ALL_WORKS), FILTER_DIMENSION: pl.col("excluded")} | {
        dimension: pl.col(column).fill_null(NOT_RECORDED) for dimension, column in DIMENSION_COLUMNS.items()
    }
    works = works.with_columns(group=GROUP, artist_id=pl.col("artist_id").rank("dense"))
    counts = pl.concat(
        works.with_columns(level=level)
        .drop_nulls("level")
        .group_by("level", "group")
        .agg(works=pl.len(), artists=pl.col("artist_id").drop_nulls().n_unique())
        .with_columns(dimension=pl.lit(dimension))
        for dimension, level in levels.items()
    )
    return counts.select(*COUNTS_SCHEMA).cast(pl.Schema(COUNTS_SCHEMA)).sort("dimension", "level", "group")


def _build_sort_key(column: str, order: Iterable[str]) -> pl.Expr:
    """Return the index in `order` of each value of `column`. Other values sort last."""
    values = list(map(str, order))
    indices = {value: index for index, value in enumerate(values)}
    return pl.col(column).replace_strict(indices, default=len(values))


def compute_representation(
    frame_counts: pl.DataFrame, works: pl.DataFrame, centuries: Sequence[str]
) -> pl.DataFrame:
    """Return each group's proportion of every level, in the sampling frame and among the records.

    Args:
        frame_counts: `count_works` of the sampling frame. Empty if the works were not sampled.
        works: The works, with `WORK_SCHEMA`.
        centuries: The century labels in chronological order.
    """
    counts_by_scope = {Scope.FRAME: frame_counts, Scope.RECORDS: count_works(works)}
    return (
        pl.concat(
            counts.select(pl.lit(scope.value).alias("scope"), *COUNTS_SCHEMA)
            for scope, counts in counts_by_scope.items()
        )
        .filter(pl.col("dimension") != FILTER_DIMENSION)
        .with_columns(total=pl.col("works").sum().over("scope", "dimension", "level"))
        .sort(
            "scope",
            _build_sort_key("dimension", [ALL_WORKS, *DIMENSION_COLUMNS]),
            pl.when(dimension="century")
            .then(_build_sort_key("level", centuries))
            .otherwise(-pl.col("total")),
            "level",
            _build_sort_key("group", Group),
        )
        .with_columns(share=pl.col("works") / pl.col("total"))
        .drop("total")
    )


def _list_filter_steps(counts: pl.DataFrame, stage: str) -> list[dict[str, Any]]:
    """Return a row for each filter that excludes works, with each group's remaining count."""

    def sum_by_group(rows: pl.DataFrame) -> dict[str, int]:
        return {group.column_name: int(rows.filter(group=group)["works"].sum()) for group in Group}

    first_reasons = [OUTSIDE_DEPARTMENTS, *INCOMPLETE_RECORD_FILTERS]
    last_reasons = [NOT_DRAWN, *UNLABELLED_GROUPS]
    exclusions = counts.filter(dimension=FILTER_DIMENSION)
    other_reasons = sorted(set(exclusions["level"]) - {*first_reasons, *last_reasons})
    remaining = sum_by_group(counts.filter(dimension=ALL_WORKS))
    steps = [{"stage": stage, "step": f"all {stage}", "removed": 0} | remaining]
    for reason in (*first_reasons, *other_reasons, *last_reasons):
        removed = sum_by_group(exclusions.filter(level=reason))
        if removed_count := sum(removed.values()):
            remaining = {column: count - removed[column] for column, count in remaining.items()}
            steps.append({"stage": stage, "step": reason, "removed": removed_count} | remaining)
    return steps


def compute_filter_flow(frame_counts: pl.DataFrame, works: pl.DataFrame) -> pl.DataFrame:
    """Return the number of works that each filter removes and leaves.

    The two stages can disagree, because sampled works are relabelled from their API records, which are
    newer than the frame.
    """
    steps = _list_filter_steps(frame_counts, "works of the frame") if frame_counts.height else []
    steps += _list_filter_steps(count_works(works), "records")
    group_columns = [group.column_name for group in Group]
    return pl.DataFrame(steps).select(
        "stage", "step", "removed", pl.sum_horizontal(group_columns).alias("left"), *group_columns
    )
