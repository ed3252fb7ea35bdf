"""The table of works: each record's labels, and the first reason for its exclusion."""

import polars as pl

from primafacie.audits.artworks.attribution.credits import ONE_ARTIST, build_word_pattern
from primafacie.audits.artworks.attribution.gender import IMPORTED_SOURCE, UNKNOWN, attribute_works
from primafacie.audits.artworks.labels import UNLABELLED_GROUPS, Group
from primafacie.config.met import MetConfig
from primafacie.config.study import StudyConfig
from primafacie.tables.expressions import select_first_label

MAX_YEAR = 2100
WORK_SCHEMA = {
    "object_id": pl.Int64,
    **dict.fromkeys(["title", "artist", "gender", "gender_source", "excluded", "attribution"], pl.String),
    **dict.fromkeys(
        ["artist_id", "nationality", "department", "medium", "medium_group", "century"], pl.String
    ),
    "aspect_ratio": pl.Float64,
    "stratum": pl.String,
    "weight": pl.Float64,
}
GROUP = select_first_label(
    [
        (Group.UNATTRIBUTED.value, pl.col("attribution") != ONE_ARTIST),
        (Group.GENDER_UNKNOWN.value, pl.col("gender") == UNKNOWN),
        (Group.WOMEN.value, pl.col("gender") == "female"),
        (Group.MEN.value, pl.col("gender") == "male"),
    ],
    Group.OTHER_GENDERS.value,
)
"""A work's `Group`."""
INCOMPLETE_RECORD_FILTERS = {
    "not in the public domain": ~pl.col("public_domain"),
    "no title": pl.col("title").is_null(),
    "no medium": pl.col("medium").is_null(),
    "no date": pl.col("century").is_null(),
}
"""Exclusion reasons and their predicates, in the order in which they apply."""
UNLABELLED_REASON = pl.when(GROUP.is_in(UNLABELLED_GROUPS)).then(GROUP)
"""The exclusion reason of a work in `UNLABELLED_GROUPS`, and null for other works."""


def _add_medium_group(records: pl.DataFrame, config: MetConfig) -> pl.DataFrame:
    fields = ["medium", "classification"]
    matches = (
        (group, pl.col(field).str.contains(build_word_pattern(words)))
        for field in fields
        for group, words in config.media.items()
    )
    groups = records.select(fields).unique().with_columns(medium_group=select_first_label(matches, "other"))
    return records.join(groups, on=fields, how="left", nulls_equal=True, maintain_order="left")


def _build_century_label(config: MetConfig) -> pl.Expr:
    year = pl.col("begin_year")
    # The Met encodes a missing date as the year range 0 to 0.
    is_dated = (year <= MAX_YEAR) & ((year != 0) | (pl.col("end_year") != 0))
    descending_centuries = sorted(config.centuries, key=lambda row: -row.from_year)
    return pl.when(is_dated).then(
        select_first_label((row.century, year >= row.from_year) for row in descending_centuries)
    )


def add_medium_and_century(records: pl.DataFrame, config: MetConfig) -> pl.DataFrame:
    """Add the columns `medium_group` and `century`."""
    return _add_medium_group(records, config).with_columns(century=_build_century_label(config))


def cast_to_work_schema(table: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `WORK_SCHEMA`, sorted by `object_id`. Missing columns are null."""
    return table.select(
        (pl.col(name) if name in table else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in WORK_SCHEMA.items()
    ).sort("object_id")


def build_work_table(study: StudyConfig, records: pl.DataFrame) -> pl.DataFrame:
    """Return one row of `WORK_SCHEMA` for each record.

    Args:
        study: The study.
        records: A record table with the column `problem`, as `Collection.build_table` returns. A column
            `given_gender` replaces `met.gender_sources`.
    """
    if "given_gender" in records:
        works = attribute_works(study, records, sources=()).with_columns(
            gender=pl.col("given_gender"), gender_source=pl.lit(IMPORTED_SOURCE)
        )
    else:
        works = attribute_works(study, records)
    has_record = pl.col("public_domain").is_not_null()
    incomplete_reason = pl.when(has_record).then(select_first_label(INCOMPLETE_RECORD_FILTERS.items()))
    return cast_to_work_schema(
        add_medium_and_century(works, study.met).with_columns(
            excluded=pl.coalesce(incomplete_reason, "problem", UNLABELLED_REASON),
            attribution=pl.when(has_record).then("attribution").otherwise(pl.lit("no record")),
            medium_group=pl.when(has_record).then("medium_group"),
        )
    )
