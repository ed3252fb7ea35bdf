"""Parses the Met's API records and its bulk file into one schema, the record table."""

import html
import json
import re
from collections.abc import Iterable, Mapping
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl

from primafacie.errors import UserError
from primafacie.tables.text import get_utf8_source

# Each maps a column of the record table to (API field, bulk file heading).
_TEXT_FIELDS = {
    "title": ("title", "Title"),
    "medium": ("medium", "Medium"),
    "classification": ("classification", "Classification"),
    "department": ("department", "Department"),
}
_YEAR_FIELDS = {
    "begin_year": ("objectBeginDate", "Object Begin Date"),
    "end_year": ("objectEndDate", "Object End Date"),
}
_CREDIT_FIELDS = {
    "role": ("artistRole", "Artist Role"),
    "prefix": ("artistPrefix", "Artist Prefix"),
    "name": ("artistDisplayName", "Artist Display Name"),
    "suffix": ("artistSuffix", "Artist Suffix"),
    "museum_gender": ("artistGender", "Artist Gender"),
    "wikidata": ("artistWikidata_URL", "Artist Wikidata URL"),
    "nationality": ("artistNationality", "Artist Nationality"),
}
CREDIT_COLUMNS = list(_CREDIT_FIELDS)
"""As in the bulk file, each of these columns holds a value for every credit, separated by pipes."""
_RECORD_SCHEMA = (
    {"object_id": pl.Int64, "public_domain": pl.Boolean}
    | dict.fromkeys(_YEAR_FIELDS, pl.Int64)
    | dict.fromkeys(_TEXT_FIELDS | _CREDIT_FIELDS, pl.String)
)
_PREFIXED_NAME = re.compile(r"(?i)^(.*\b(?:by|attributed to)|and)\s+(.+)")
_CHUNK_SIZE = 10_000


def normalize_whitespace(text: pl.Expr) -> pl.Expr:
    """Collapse and strip whitespace, normalize to NFC, and replace the empty string with null."""
    normalized = text.str.replace_all(r"(_x000D_|\s)+", " ").str.strip_chars().str.normalize("NFC")
    return normalized.replace("", None)


def parse_record(data: bytes) -> dict[str, Any] | None:
    """Return the object record in the JSON `data`, or None if it is not one."""
    try:
        record = json.loads(data)
    except ValueError:
        return None
    return record if isinstance(record, dict) and isinstance(record.get("objectID"), int) else None


def _get_text(record: Mapping[str, Any], field: str) -> str:
    return html.unescape(str(record.get(field) or ""))


def _parse_credits(record: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return all credits. The `artist*` fields describe one; the others have their prefix in their name."""
    primary = {column: _get_text(record, field) for column, (field, _) in _CREDIT_FIELDS.items()}
    credits, unmatched_name = [], primary["name"].strip()
    for constituent in record.get("constituents") or []:
        name, gender = _get_text(constituent, "name"), _get_text(constituent, "gender")
        if unmatched_name and unmatched_name in name:
            primary["museum_gender"], unmatched_name = primary["museum_gender"] or gender, ""
            continue
        prefix, name = match.groups() if (match := _PREFIXED_NAME.match(name)) else ("", name)
        credits.append(
            {
                "role": _get_text(constituent, "role"),
                "prefix": prefix,
                "name": name,
                "museum_gender": gender,
                "wikidata": _get_text(constituent, "constituentWikidata_URL"),
            }
        )
    return [primary, *credits] if primary["name"].strip() else credits


def _flatten_record(record: Mapping[str, Any]) -> dict[str, Any]:
    credits = _parse_credits(record)
    years = {column: record.get(field) for column, (field, _) in _YEAR_FIELDS.items()}
    return (
        {"object_id": record["objectID"], "public_domain": record.get("isPublicDomain") is True}
        | {column: year if isinstance(year, int) else None for column, year in years.items()}
        | {column: _get_text(record, field) for column, (field, _) in _TEXT_FIELDS.items()}
        | {
            column: "|".join(credit.get(column, "").replace("|", "/") for credit in credits)
            for column in CREDIT_COLUMNS
        }
    )


def build_record_table(records: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """Return the record table of API `records`. They are consumed in chunks, to bound memory."""
    chunks = batched(map(_flatten_record, records), _CHUNK_SIZE, strict=False)
    parts = [pl.DataFrame(list(chunk), schema=_RECORD_SCHEMA) for chunk in chunks]
    table = pl.concat([pl.DataFrame(schema=_RECORD_SCHEMA), *parts])
    return table.with_columns(normalize_whitespace(pl.col(*_TEXT_FIELDS)))


def read_frame(source: Path | bytes, location: str, encoding: str | None = None) -> pl.DataFrame:
    """Return the record table of the Met's bulk file, sorted by `object_id`.

    Args:
        source: The file's path or content.
        location: The path or URL that error messages name.
        encoding: The config key `encoding`. It applies only to a path.

    Raises:
        UserError: `source` is not the bulk file, or an object ID is missing or repeated.
    """
    integer_headings = {"object_id": "Object ID"} | {
        column: heading for column, (_, heading) in _YEAR_FIELDS.items()
    }
    columns = (
        {
            column: pl.col(heading).str.strip_chars().cast(pl.Int64, strict=False)
            for column, heading in integer_headings.items()
        }
        | {column: normalize_whitespace(pl.col(heading)) for column, (_, heading) in _TEXT_FIELDS.items()}
        | {column: pl.col(heading).fill_null("") for column, (_, heading) in _CREDIT_FIELDS.items()}
        | {"public_domain": pl.col("Is Public Domain").str.to_lowercase().eq_missing("true")}
    )
    try:
        if isinstance(source, Path):
            source = get_utf8_source(source, encoding)
        rows = pl.scan_csv(source, infer_schema=False, glob=False)
        frame = rows.select(**columns).select(*_RECORD_SCHEMA).collect()
    except (pl.exceptions.PolarsError, FileNotFoundError) as error:
        raise UserError(
            f"{location} is not the Met's bulk file ({str(error).splitlines()[0][:120]}). Download "
            "MetObjects.csv again; a clone made without Git LFS holds only a pointer to it. "
            "For a copy that is not UTF-8, set the config key `encoding`."
        ) from None
    object_ids = frame["object_id"]
    if (invalid_rows := (object_ids.is_null() | ~object_ids.is_first_distinct()).arg_true()).len():
        raise UserError(
            f"{location}, record {invalid_rows[0] + 1}: the Object ID is missing or repeated. "
            "Remove that row."
        )
    return frame.sort("object_id")
