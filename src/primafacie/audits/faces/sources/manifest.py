"""The image source of a user's manifest. A path may also be a URL, which is downloaded once."""

import os
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import override

import polars as pl

from primafacie.audits.faces.design import IMAGE_COLUMNS, KEY
from primafacie.audits.faces.identifiers import drop_identifiers
from primafacie.audits.faces.pairing import resolve_references
from primafacie.audits.faces.sources.base import ImageSource
from primafacie.config.base import parse_user_path
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError, suggest_name
from primafacie.store.downloads import DownloadCache
from primafacie.store.files import encode_path_component
from primafacie.store.images import describe_image_files
from primafacie.store.store import CacheTable
from primafacie.tables.normalization import normalize_name
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema
from primafacie.tables.table import ROW, InputTable
from primafacie.urls import get_url_key

MANIFEST_SCHEMA = TableSchema(
    (
        Column("face"),
        Column("attribute"),
        Column("path", "text"),
        Column("reference", required=False, na_is_text=True),
    ),
    unique=("face", "attribute"),
    extra="keep",
)
_IS_URL = pl.col("path").str.contains("^(?i)https?://")


class _FileResolver:
    """Resolves paths regardless of separator, letter case and Unicode normalization form."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._get_entries = cache(self._list_entries)

    @staticmethod
    def _list_entries(directory: Path) -> dict[str, list[str]]:
        entries: dict[str, list[str]] = {}
        for entry in os.scandir(directory) if directory.is_dir() else ():
            entries.setdefault(normalize_name(entry.name), []).append(entry.name)
        return entries

    def resolve(self, path_text: str) -> str | None:
        """Return the one file that `path_text` names relative to `directory`, or None."""
        relative = parse_user_path(path_text)
        if os.path.isfile(path := self.directory / relative):  # noqa: PTH113 (also False for an overlong name)
            return str(path)
        path = self.directory
        for part in relative.parts:
            matches = [part] if part in ("..", "/") else self._get_entries(path).get(normalize_name(part), [])
            if len(matches) != 1:
                return None
            path /= matches[0]
        return str(path) if path.is_file() else None


def _select_attributes(table: InputTable, names: Sequence[str]) -> None:
    """Keep the images of the attributes `names`, and those that they are compared with."""
    attributes = {normalize_name(name): name for name in table.rows["attribute"].drop_nulls().unique()}
    for name in names:
        if normalize_name(name) not in attributes:
            hint = suggest_name(name, attributes.values())
            raise UserError(f"faces.only_attributes: {table.path} has no attribute '{name}'. {hint}")
    is_named = pl.col("attribute").is_in([attributes[normalize_name(name)] for name in names])
    selected = added = table.rows.filter(is_named)
    while not added.is_empty():
        references = added.select("face", attribute="reference")
        added = table.rows.join(references, on=KEY, how="semi").join(selected, on=KEY, how="anti")
        selected = pl.concat([selected, added])
    table.rows = selected.sort(ROW)


def _flag_long_face_names(table: InputTable) -> None:
    """Record an error for each face name that is too long for its contact sheet's file name."""
    for row, face in (
        table.rows.drop_nulls("face").unique("face", keep="first", maintain_order=True)[ROW, "face"].rows()
    ):
        try:
            encode_path_component(face)
        except UserError as error:
            table.error_messages.append(f"row {row}: the face {error}")


class ManifestSource(ImageSource):
    """The source `manifest`."""

    job_id = "downloaded_faces"

    def __init__(self, study: StudyConfig) -> None:
        assert study.faces.manifest
        self.study, self.manifest_path = study, study.faces.manifest
        self.downloads = DownloadCache(study.store, self._locate_url)

    def _locate_url(self, url: str) -> str:
        return f"{self.manifest_path}, row {self._rows.filter(recipe=url)[ROW].min()!s}"

    @cached_property
    def _rows(self) -> pl.DataFrame:
        table = read_table(self.manifest_path, MANIFEST_SCHEMA, self.study.encoding)
        # Columns that describe the image file are not demographics.
        table.rows = table.rows.drop(
            {"image", *IMAGE_COLUMNS} - set(MANIFEST_SCHEMA.column_names), strict=False
        )
        resolve_references(table, table.list_extra_columns(MANIFEST_SCHEMA))
        drop_identifiers(table, table.list_extra_columns(MANIFEST_SCHEMA), self.study.faces)
        if self.study.faces.only_attributes:
            _select_attributes(table, self.study.faces.only_attributes)
        if self.study.faces.is_validated:
            _flag_long_face_names(table)
        resolver = _FileResolver(self.manifest_path.parent)
        local = table.rows.filter(~_IS_URL).select(pl.col("path").unique(maintain_order=True))
        local = local.with_columns(
            _file=pl.Series(map(resolver.resolve, local["path"]), dtype=pl.String)
        ).drop_nulls()
        local = local.hstack(
            describe_image_files(self.study.store, list(map(Path, local["_file"]))).rename(
                {"problem": "_error"}
            )
        )
        table.rows = table.rows.join(local, on="path", how="left", maintain_order="left")
        table.flag_rows(
            ~_IS_URL & pl.col("_file").is_null(),
            "there is no file {}. Paths are relative to {}",
            *("path", pl.lit(str(self.manifest_path.parent))),
        )
        table.flag_rows(pl.col("_error").is_not_null(), "{} {}", "path", "_error")
        if table.rows["reference"].is_null().all():
            table.flag_rows(
                pl.col(ROW) == pl.col(ROW).min(), "every image is a base; add the edits to compare"
            )
        return (
            table.get_valid_rows()
            .with_columns(table.rows[ROW], judged=True, recipe=pl.coalesce("pixels", "path"), path="_file")
            .drop("_file", "_error")
            .sort("face", "attribute")
        )

    @property
    @override
    def planned(self) -> pl.DataFrame:
        return self._rows.drop(ROW, "pixels", "width", "height", "path")

    @property
    def _urls(self) -> pl.Series:
        """The URLs of the remote images. They may contain credentials, and must not be written to a file."""
        return self._rows.filter(pl.col("path").is_null())["recipe"]

    @override
    def get_stored_images(self) -> pl.DataFrame:
        remote = self.downloads.find_images(self._urls).drop("key").rename({"url": "recipe"})
        return self._rows.drop(ROW).update(remote, on="recipe", maintain_order="left")

    @override
    def list_generation_keys(self) -> list[str]:
        """Return the cache keys of the remote images."""
        stored_keys = self.downloads.find_images(self._urls)["key"]
        return list(dict.fromkeys([*map(get_url_key, self._urls), *stored_keys]))

    @override
    def list_cache_tables(self) -> list[CacheTable]:
        return [self.downloads.images.table, *super().list_cache_tables()]
