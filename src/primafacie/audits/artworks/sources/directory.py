"""Works from a directory of `objects/<id>.json` and `images/<id>.jpg`."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, override

import polars as pl

from primafacie.audits.artworks.records import build_record_table, parse_record
from primafacie.audits.artworks.sources.base import Collection
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError, raise_errors
from primafacie.store.file_hashes import compute_content_digest
from primafacie.store.images import describe_image_files


def _list_files(directory: Path, *suffixes: str) -> list[Path]:
    return sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in suffixes)


def _find_record_files(directory: Path) -> dict[int, Path]:
    if not (paths := _list_files(directory / "objects", ".json")):
        raise UserError(f"{directory} has no objects/<id>.json. Check met.folder.")
    if misnamed := [path for path in paths if not path.stem.isdecimal() or path.stem.startswith("0")]:
        raise UserError(f"{misnamed[0]} is not named <id>.json. Rename it or remove it.")
    return {int(path.stem): path for path in paths}


def read_records(directory: Path, object_ids: pl.Series | None = None) -> pl.DataFrame:
    """Return the record table of `directory`, restricted to `object_ids` if provided.

    Raises:
        UserError: A file is not a record, or is not named by its record's ID.
    """
    paths, error_messages = _find_record_files(directory), []

    def generate_records() -> Iterator[dict[str, Any]]:
        for object_id in sorted(paths if object_ids is None else paths.keys() & set(object_ids)):
            path = paths[object_id]
            if (record := parse_record(path.read_bytes())) is None:
                error_messages.append(f"{path} is not a Met object record; download it again or remove it")
            elif record["objectID"] != object_id:
                error_messages.append(f"{path} holds object {record['objectID']}; name it by that ID")
            else:
                yield record

    table = build_record_table(generate_records())
    raise_errors(f"{directory} has invalid records:", error_messages)
    return table


class DirectoryCollection(Collection):
    """The collection of `met.source: folder`."""

    def __init__(self, study: StudyConfig) -> None:
        assert study.met.folder
        self.store, self.directory = study.store, study.met.folder

    @cached_property
    def _images(self) -> pl.DataFrame:
        object_ids = sorted(_find_record_files(self.directory))
        paths_by_stem: dict[str, Path] = {}
        for path in _list_files(self.directory / "images", ".jpg", ".jpeg", ".png", ".webp"):
            if (duplicate := paths_by_stem.setdefault(path.stem, path)) != path:
                raise UserError(f"{duplicate} and {path.name} are both the image of one work. Remove one.")
        paths = {
            object_id: paths_by_stem[str(object_id)]
            for object_id in object_ids
            if str(object_id) in paths_by_stem
        }
        if not paths:
            raise UserError(
                f"{self.directory} has no images/<id>.jpg for any of its records. Check met.folder."
            )
        images = describe_image_files(self.store, list(paths.values())).with_columns(
            object_id=pl.Series(list(paths)), path=pl.Series(list(map(str, paths.values())))
        )
        return (
            pl.DataFrame({"object_id": object_ids})
            .join(images, on="object_id", how="left", maintain_order="left")
            .with_columns(
                problem=pl.when(pl.col("path").is_null())
                .then(pl.lit("no image"))
                .when(pl.col("problem").is_not_null())
                .then(pl.lit("unreadable image"))
            )
        )

    @property
    def fingerprint_data(self) -> Any:
        """The image table and the digest of the record files."""
        return [self._images, compute_content_digest(self.store, self.directory / "objects")]

    @property
    def planned_work_count(self) -> int:
        """The number of record files."""
        return self._images.height

    @override
    def get_images(self) -> pl.DataFrame:
        return self._images

    @override
    def read_records(self, object_ids: pl.Series) -> pl.DataFrame:
        return read_records(self.directory, object_ids)
