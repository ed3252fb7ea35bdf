"""Imports the score tables of `met.scores`, in this package's layout or in the published audit's."""

import hashlib
import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import polars as pl

from primafacie.audits.artworks.attribution.credits import NO_ARTIST, ONE_ARTIST
from primafacie.audits.artworks.attribution.gender import GENDER, IMPORTED_SOURCE, UNKNOWN, normalize_name
from primafacie.audits.artworks.scoring import (
    COMPOSITE_SCORE,
    MEASURES,
    SCORE,
    add_composites,
    get_prompt_columns,
)
from primafacie.audits.artworks.sources.base import OBJECT_ID
from primafacie.audits.artworks.works import UNLABELLED_REASON, WORK_SCHEMA, cast_to_work_schema
from primafacie.config.met import ScoreTableConfig
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.http_client import HttpClient
from primafacie.store.http_cache import HttpCache
from primafacie.store.store import Store
from primafacie.tables.coercion import FALSE_VALUES
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema
from primafacie.tables.writer import CAVEAT, add_caveats, get_caveats
from primafacie.urls import redact_url

_TYPED_COLUMNS = (
    OBJECT_ID,
    Column("artist", "text", blank=True, aliases=("artistDisplayName",)),
    replace(GENDER, blank=True, aliases=("inferred_gender",)),
    Column("medium_group", required=False, aliases=("medium_category",)),
    Column("century", required=False),
    *(Column(name, "number", required=False, bounds=(1e-9, 1e9)) for name in ("aspect_ratio", "weight")),
)
_TEXT_COLUMNS = [
    Column(name, "text", required=False)
    for name in (*WORK_SCHEMA, CAVEAT)
    if name not in {column.name for column in _TYPED_COLUMNS}
]
_MEASURE_PATTERN = re.compile(rf"({'|'.join(MEASURES)})_(?:set_\d+_)?(.+)")
_SCORE_TABLE = TableSchema(
    (*_TYPED_COLUMNS, *_TEXT_COLUMNS),
    unique=("object_id",),
    extra="ignore",
    numeric_column_pattern=_MEASURE_PATTERN,
)
_CONSISTENT_COLUMNS = ("title", "artist", "gender", "century", "medium_group")
"""The labels on which all tables that hold a work must agree."""


def open_download_cache(store: Store) -> HttpCache:
    """Return the HTTP cache of the score tables that have a URL."""
    return HttpCache(store, "score tables", {})


def _verify_checksum(location: object, data: bytes, expected: str | None) -> None:
    if expected and (actual := hashlib.sha256(data).hexdigest()) != expected:
        raise UserError(
            f"{redact_url(location)} has the SHA-256 {actual}, but met.scores has sha256={expected}. "
            "Correct the path, the URL or the checksum."
        )


def _check_response(sha256: str | None, response: httpx.Response) -> dict[str, Any]:
    if response.is_error:
        raise UserError(
            f"{redact_url(response.url)} returned HTTP {response.status_code}. "
            "Set met.scores to the path of a local copy."
        )
    _verify_checksum(response.url, response.content, sha256)
    return {}


def read_scores(path: Path, encoding: str | None = None) -> pl.DataFrame:
    """Return a score table's labels under the names of `WORK_SCHEMA`, and its `{measure}_{prompt}` columns.

    Raises:
        UserError: The table is invalid, has no score column, or has an included work without a score.
    """
    table = read_table(path, _SCORE_TABLE, encoding)
    normalized_names = {
        name: "_".join(match.groups())
        for name in table.rows.columns
        if (match := _MEASURE_PATTERN.fullmatch(name))
    }
    pair_columns = [
        name
        for name, normalized in normalized_names.items()
        if normalized.startswith(SCORE) and normalized != COMPOSITE_SCORE
    ]
    if not pair_columns or len(set(normalized_names.values())) < len(normalized_names):
        raise UserError(f"{path} needs one column for each prompt pair, named like score_quality.")
    excluded = pl.col("excluded")
    table.rows = table.rows.with_columns(
        pl.when(~excluded.str.to_lowercase().is_in(FALSE_VALUES)).then(excluded)
    )
    is_missing = pl.any_horizontal(pl.col(pair_columns).is_null()) & excluded.is_null()
    table.flag_rows(is_missing, "a score is missing; fill it in, or state a reason in the column excluded")
    return table.get_valid_rows().rename(normalized_names).sort("object_id")


def _load_scores(study: StudyConfig, config: ScoreTableConfig) -> pl.DataFrame:
    if config.path:
        if config.sha256:
            _verify_checksum(config.path, config.path.read_bytes(), config.sha256)
        return read_scores(config.path, study.encoding)
    assert config.url
    data = open_download_cache(study.store).fetch_body(
        HttpClient(**study.network.model_dump()), config.url, partial(_check_response, config.sha256)
    )
    _verify_checksum(config.url, data, config.sha256)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"download{Path(httpx.URL(config.url).path).suffix}")
        path.write_bytes(data)
        try:
            return read_scores(path, study.encoding)
        except UserError as error:
            raise UserError(str(error).replace(str(path), redact_url(config.url))) from None


class ImportedScores:
    """The tables of `met.scores`, downloaded if necessary.

    Attributes:
        tables: The result of `read_scores`, by model.
        caveats: The study's caveats and those that the tables carry.
    """

    def __init__(self, study: StudyConfig) -> None:
        self.tables = {model: _load_scores(study, study.met.scores[model]) for model in study.met.models}
        self.caveats = study.get_caveats("met") + get_caveats(*self.tables.values())

    def get_labels(self) -> pl.DataFrame:
        """Return the rows of all tables, with `WORK_SCHEMA` and the Boolean `scored`. Works may repeat."""
        is_scored = pl.col(COMPOSITE_SCORE).is_not_null().alias("scored")
        return pl.concat(
            cast_to_work_schema(table).hstack(add_composites(table).select(is_scored))
            for table in self.tables.values()
        )

    def get_works(self) -> pl.DataFrame:
        """Return one row of `WORK_SCHEMA` for each work, with the imported labels and the caveats.

        Raises:
            UserError: The tables disagree on a work's labels, or an artist has more than one gender.
        """
        labels = self.get_labels()
        for name in _CONSISTENT_COLUMNS:
            variant_count = normalize_name(pl.col(name)).drop_nulls().n_unique().over("object_id")
            if (conflicts := labels.filter(variant_count > 1)).height:
                raise UserError(
                    f"The tables of met.scores disagree on the {name} of object {conflicts['object_id'][0]}. "
                    "Correct one of them, or set met.labels to museum."
                )
        artist, gender = pl.col("artist"), pl.col("gender")
        # A work without an artist's name cannot be assigned to a cluster, so it is not compared.
        attribution = pl.when(artist.is_null()).then(pl.lit(NO_ARTIST)).otherwise(pl.lit(ONE_ARTIST))
        artist_id = pl.when(attribution=ONE_ARTIST).then(normalize_name(artist))
        gender_source = pl.when(gender != UNKNOWN).then(pl.lit(IMPORTED_SOURCE))
        works = (
            labels.group_by("object_id")
            .agg(pl.all().drop_nulls().first())
            .with_columns(gender.fill_null(UNKNOWN), attribution=pl.coalesce("attribution", attribution))
            .with_columns(
                artist_id=pl.coalesce("artist_id", artist_id),
                gender_source=pl.coalesce("gender_source", gender_source),
                excluded=pl.coalesce("excluded", UNLABELLED_REASON),
            )
        )
        included = works.filter(pl.col("excluded").is_null())
        if (conflicts := included.filter(gender.n_unique().over("artist_id") > 1).sort("artist")).height:
            raise UserError(
                f"met.scores assigns {conflicts['artist'][0]} more than one gender. Correct the rows, "
                "distinguish artists of the same name in a column artist_id, or set met.labels to museum."
            )
        return add_caveats(cast_to_work_schema(works), self.caveats)

    def get_scores(self, model: str) -> pl.DataFrame:
        """Return `object_id` and the non-empty measures of `model`, with their composites."""
        table = self.tables[model]
        empty_columns = [
            name
            for measure in MEASURES
            for name in get_prompt_columns(table, measure).values()
            if not table[name].count()
        ]
        return add_composites(table.drop(empty_columns))
