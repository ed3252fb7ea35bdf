"""Resolves each artist's gender from `met.gender_sources`, and records the source of the label."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from primafacie.audits.artworks.attribution import wikidata
from primafacie.audits.artworks.attribution.credits import ONE_ARTIST, identify_artists
from primafacie.config.met import MetConfig
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema

UNKNOWN = "unknown"
IMPORTED_SOURCE = "given"
"""The `gender_source` of a label that came with the works."""
GENDER = Column("gender", choices=("male", "female", "non-binary", "other", UNKNOWN))
_OVERRIDE_TABLE = TableSchema((Column("artist"), GENDER), unique=("artist",), extra="ignore")
_FIRST_NAME_TABLE = TableSchema((Column("name"), GENDER), unique=("name",), extra="ignore")
# Characters that NFKD does not decompose into an ASCII character and combining marks.
_TRANSLITERATIONS = {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "ß": "ss", "æ": "ae", "œ": "oe"}
_TRANSLITERATIONS |= {"\u2018": "'", "’": "'", "“": '"', "”": '"', "–": "-"}
log = logging.getLogger(__name__)


def normalize_name(text: pl.Expr) -> pl.Expr:
    """Return the comparison key of a name or title, which ignores case, diacritics and whitespace."""
    stripped = text.str.normalize("NFKD").str.to_lowercase().str.replace_all(r"[\u0300-\u036f\s]", "")
    return stripped.str.replace_many(_TRANSLITERATIONS)


def read_overrides(config: MetConfig, encoding: str | None = None) -> pl.DataFrame:
    """Return `artist, gender` from `met.overrides`. The table is empty if that key is not set."""
    if config.overrides is None:
        return pl.DataFrame(schema={"artist": pl.String, "gender": pl.String})
    table = read_table(config.overrides, _OVERRIDE_TABLE, encoding)
    has_conflict = pl.col("gender").n_unique().over(normalize_name(pl.col("artist"))) > 1
    table.flag_rows(has_conflict, "'{}' has another gender under another spelling; keep one row", "artist")
    return table.get_valid_rows()


def read_first_names(config: MetConfig, encoding: str | None) -> pl.DataFrame:
    """Return `name, gender` from `met.first_names`."""
    return read_table(config.first_names, _FIRST_NAME_TABLE, encoding).get_valid_rows()


def get_attribution_settings(config: MetConfig, encoding: str | None) -> list[Any]:
    """Return all settings that decide a record's labels. Their digest is part of the sample's cache key."""
    return [
        config.model_dump(mode="json", include={"gender_sources", "first_listed", "makers", "centuries"}),
        [*config.media.items(), *config.makers.not_one_artist],
        read_overrides(config, encoding),
        "first_name" in config.gender_sources and read_first_names(config, encoding),
        "wikidata" in config.gender_sources and config.services.wikidata,
    ]


def _look_up_name(name: pl.Expr, table: pl.DataFrame, name_column: str) -> pl.Expr:
    genders = dict(table.select(normalize_name(pl.col(name_column)), "gender").rows())
    return normalize_name(name).replace_strict(genders, default=None, return_dtype=pl.String)


def _label_from_overrides(study: StudyConfig, artists: pl.DataFrame) -> pl.Expr:
    return _look_up_name(pl.col("artist"), read_overrides(study.met, study.encoding), "artist")


def _label_from_museum(study: StudyConfig, artists: pl.DataFrame) -> pl.Expr:
    # The field's only value is "Female": blank does not mean male.
    return pl.when(pl.col("museum_gender").str.to_lowercase() == "female").then(pl.lit("female"))


def _label_from_wikidata(study: StudyConfig, artists: pl.DataFrame) -> pl.Expr:
    unresolved = artists.filter(pl.col("gender").is_null())["wikidata"].drop_nulls().unique().to_list()
    genders = wikidata.look_up_genders(study, unresolved)
    return pl.col("wikidata").replace_strict(genders, default=None, return_dtype=pl.String)


def _label_from_first_name(study: StudyConfig, artists: pl.DataFrame) -> pl.Expr:
    first_name = pl.col("artist").str.extract(r"^(\p{L}+)")
    return _look_up_name(first_name, read_first_names(study.met, study.encoding), "name")


_GENDER_SOURCES: dict[str, Callable[[StudyConfig, pl.DataFrame], pl.Expr]] = {
    "overrides": _label_from_overrides,
    "met": _label_from_museum,
    "wikidata": _label_from_wikidata,
    "first_name": _label_from_first_name,
}


def _list_artist_credits(works: pl.DataFrame) -> pl.DataFrame:
    """Return each distinct credit of a sole artist. `artist_id` merges spellings and separates namesakes."""
    name, entity = normalize_name(pl.col("artist")), pl.col("wikidata")
    unique_entity = pl.when(entity.drop_nulls().n_unique().over(name) == 1).then(entity.max().over(name))
    return (
        works.filter(attribution=ONE_ARTIST)
        .select("artist", "wikidata", "museum_gender")
        .unique()
        .with_columns(
            artist_id=pl.coalesce(entity, unique_entity, name),
            gender=pl.lit(None, pl.String),
            gender_source=pl.lit(None, pl.String),
        )
    )


def _resolve_genders(study: StudyConfig, artists: pl.DataFrame, sources: Sequence[str]) -> pl.DataFrame:
    """Fill in `gender` from the first of `sources` with a consistent label for the `artist_id`."""
    for source in sources:
        artists = artists.with_columns(candidate=_GENDER_SOURCES[source](study, artists))
        candidates = pl.col("candidate").drop_nulls()
        is_consistent = candidates.n_unique().over("artist_id") <= 1
        if source == "overrides" and (names := artists.filter(~is_consistent)["artist"].sort().to_list()):
            raise UserError(
                f"{study.met.overrides} assigns two genders to one person: {', '.join(names)}. Keep one row."
            )
        label = pl.when(is_consistent).then(candidates.max().over("artist_id"))
        artists = artists.with_columns(
            gender=pl.coalesce("gender", label),
            gender_source=pl.coalesce("gender_source", pl.when(label.is_not_null()).then(pl.lit(source))),
        )
    return artists.drop("candidate", strict=False)


def attribute_works(
    study: StudyConfig, records: pl.DataFrame, sources: Sequence[str] | None = None
) -> pl.DataFrame:
    """Add `attribution`, `artist`, `artist_id`, `gender` and `gender_source` to a record table.

    Args:
        study: The study.
        records: A record table.
        sources: The gender sources, in order of precedence. By default `met.gender_sources`.
    """
    works = identify_artists(records, study.met.makers, first_listed=study.met.first_listed)
    sources = study.met.gender_sources if sources is None else sources
    artists = _resolve_genders(study, _list_artist_credits(works), sources)
    return (
        works.join(
            artists.with_columns(attribution=pl.lit(ONE_ARTIST)),
            on=["attribution", "artist", "wikidata", "museum_gender"],
            how="left",
            nulls_equal=True,
            maintain_order="left",
        )
        .with_columns(pl.col("gender").fill_null(UNKNOWN))
        .drop("wikidata", "museum_gender")
    )


def warn_about_unused_overrides(config: MetConfig, works: pl.DataFrame, encoding: str | None) -> None:
    """Log the names in `met.overrides` that label none of `works`, since they may be misspelt."""
    name = normalize_name(pl.col("artist"))
    used_names = works.filter(gender_source="overrides").select(name.unique()).to_series()
    unused = read_overrides(config, encoding).filter(~name.is_in(used_names.implode()))["artist"]
    if len(unused):
        log.warning(
            "%d names in met.overrides match no work, such as: %s", len(unused), "; ".join(unused.head(10))
        )
