"""Checks the labels of imported score tables against the museum's records of the same object IDs."""

import html

import polars as pl

from primafacie.audits.artworks.attribution.credits import ONE_ARTIST
from primafacie.audits.artworks.attribution.gender import UNKNOWN, attribute_works, normalize_name
from primafacie.audits.artworks.labels import UNLABELLED_GROUPS, MismatchField
from primafacie.audits.artworks.mismatches import MISMATCH_SCHEMA, summarize_mismatches
from primafacie.audits.artworks.sources.directory import read_records
from primafacie.audits.artworks.sources.met_api import MetApi
from primafacie.audits.artworks.sources.score_tables import ImportedScores
from primafacie.audits.artworks.works import INCOMPLETE_RECORD_FILTERS, build_work_table
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.tables.writer import add_caveats


def load_museum_records(study: StudyConfig, object_ids: pl.Series) -> pl.DataFrame:
    """Return the record table of `object_ids`, from `met.folder` if it is set and otherwise from the API."""
    if study.met.folder:
        return read_records(study.met.folder, object_ids)
    api = MetApi(study)
    api.fetch_objects(object_ids, include_images=False)
    return api.read_records(object_ids)


def find_mismatches(study: StudyConfig, labels: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """Return a row of `MISMATCH_SCHEMA` for each of `labels` that `records` contradicts.

    A gender that the museum leaves blank contradicts no label.
    """
    sources = [source for source in study.met.gender_sources if source == "overrides"] + ["met"]
    museum = attribute_works(study, records, sources).select(
        "object_id", pl.col("title", "artist", "first_listed", "gender", "attribution").name.prefix("museum_")
    )
    label_pairs = labels.select("object_id", "title", "artist", "gender").join(
        museum, on="object_id", how="left"
    )
    gender, museum_gender = pl.col("gender"), pl.col("museum_gender")
    has_record = pl.col("museum_attribution").is_not_null()
    has_one_artist = pl.col("museum_attribution") == ONE_ARTIST

    def is_different(column: str, museum_column: str) -> pl.Expr:
        imported = pl.col(column).map_elements(html.unescape, pl.String)
        museum_value = normalize_name(pl.col(museum_column))
        return has_record & imported.is_not_null() & normalize_name(imported).ne_missing(museum_value)

    checks = {
        MismatchField.RECORD: (~has_record, pl.col("title"), pl.lit("not found")),
        MismatchField.TITLE: (is_different("title", "museum_title"), pl.col("title"), pl.col("museum_title")),
        MismatchField.ARTIST: (
            is_different("artist", "museum_artist") & is_different("artist", "museum_first_listed"),
            pl.col("artist"),
            pl.col("museum_artist"),
        ),
        MismatchField.GENDER: (
            (gender != UNKNOWN)
            & (~has_one_artist | ((museum_gender != UNKNOWN) & (museum_gender != gender))),
            gender,
            pl.when(has_one_artist)
            .then(museum_gender)
            .otherwise(pl.format("not one artist ({})", "museum_attribution")),
        ),
    }
    mismatches = pl.concat(
        label_pairs.filter(is_mismatch).select(
            "object_id", field=pl.lit(field.value), given=imported_value, museum=museum_value
        )
        for field, (is_mismatch, imported_value, museum_value) in checks.items()
    )
    return mismatches.unique().sort(*MISMATCH_SCHEMA)


def check_provenance(study: StudyConfig, imported: ImportedScores) -> pl.DataFrame:
    """Return the mismatches of the works that have a score. Other works affect no result."""
    labels = imported.get_labels().filter("scored")
    return find_mismatches(study, labels, load_museum_records(study, labels["object_id"].unique().sort()))


def _relabel_works(study: StudyConfig, imported: ImportedScores, mismatches: pl.DataFrame) -> pl.DataFrame:
    labels = (
        imported.get_labels()
        .group_by("object_id")
        .agg(pl.all().drop_nulls().first(), has_score=pl.any("scored"))
    )
    # If a row describes a different work, its aspect ratio, stratum and weight are invalid too.
    misidentified = mismatches.filter(pl.col("field") != MismatchField.GENDER)["object_id"]
    is_same_work = ~pl.col("object_id").is_in(misidentified.implode())
    records = labels.select(
        "object_id",
        "has_score",
        # Exclusions that follow from the labels are recomputed. The user's other reasons are kept.
        pl.when(~pl.col("excluded").is_in([*UNLABELLED_GROUPS, *INCOMPLETE_RECORD_FILTERS]))
        .then("excluded")
        .alias("user_reason"),
        pl.when(is_same_work).then(pl.col("aspect_ratio", "stratum", "weight")).name.keep(),
    ).join(load_museum_records(study, labels["object_id"].sort()), on="object_id", how="left")
    exclusion_reason = (
        pl.when(pl.col("public_domain").is_null())
        .then(pl.lit("the museum has no such record"))
        .when(pl.col("user_reason").is_not_null())
        .then("user_reason")
        .when(~pl.col("has_score"))
        .then(pl.lit("no score"))
    )
    works = build_work_table(study, records.with_columns(problem=exclusion_reason))
    return add_caveats(works, imported.caveats)


def resolve_work_labels(
    study: StudyConfig, imported: ImportedScores, mismatches: pl.DataFrame, mismatch_table_path: object
) -> pl.DataFrame:
    """Return the works with the labels that `met.labels` selects, and with their caveats.

    Args:
        study: The study.
        imported: The imported score tables.
        mismatches: The result of `check_provenance`.
        mismatch_table_path: The published list of `mismatches`, which the error message names.

    Raises:
        UserError: `met.labels` is `verified` and there are mismatches.
    """
    if study.met.labels == "museum":
        return _relabel_works(study, imported, mismatches)
    if study.met.labels == "verified" and mismatches.height:
        raise UserError(
            f"The labels in met.scores contradict the museum's records: {summarize_mismatches(mismatches)}. "
            f"{mismatch_table_path} lists each. Set met.labels to museum to relabel the works, or to given "
            "to keep the labels with a caveat on every output."
        )
    return imported.get_works()
