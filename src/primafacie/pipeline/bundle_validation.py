"""Checks that keep the rebuild of a bundle, which comes from someone else, inside its directory."""

import json
from collections.abc import Iterable, Iterator
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from primafacie.config.base import parse_user_path
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError


class _Provenance(BaseModel):
    revisions: dict[str, str | None] = {}
    versions: dict[str, str] = {}


class _Record(BaseModel):
    settings: dict[str, Any]
    made_with: _Provenance
    measurements: list[str]
    tables: dict[str, str]


def is_outside(path: str) -> bool:
    """Return whether `path` is absolute or has a `..` component."""
    return parse_user_path(path).is_absolute() or ".." in parse_user_path(path).parts


def _list_alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _list_alternatives(get_args(annotation)[0])
    if get_origin(annotation) is UnionType:
        return [inner for alternative in get_args(annotation) for inner in _list_alternatives(alternative)]
    return [annotation]


def _generate_paths(section: type[BaseModel], settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the key and value of each string in a field that is not text, where it names a file to read."""
    for name, field in section.model_fields.items():
        key, alternatives = field.alias or name, _list_alternatives(field.annotation)
        value = settings.get(key)
        if isinstance(value, str) and str not in alternatives:
            yield key, value
        for alternative in alternatives:
            if (
                isinstance(value, dict)
                and isinstance(alternative, type)
                and issubclass(alternative, BaseModel)
            ):
                yield from ((f"{key}.{inner}", path) for inner, path in _generate_paths(alternative, value))


def _require_inside(location: str, paths: Iterable[tuple[str, str]]) -> None:
    for key, path in paths:
        if is_outside(path):
            raise UserError(f"{location}: {key} names {path}, which is outside the bundle. Get it again.")


def parse_record(data: bytes, location: str, max_format: int) -> dict[str, Any]:
    """Return the content of a bundle's `study.json`.

    Args:
        data: The file's bytes.
        location: The file's name in messages.
        max_format: The latest format that this version reads.

    Raises:
        UserError: The format is later, the content is invalid, or a path leaves the bundle.
    """
    try:
        record = json.loads(data)
        if record["format"] > max_format:
            raise UserError(
                f"{location} has format {record['format']}, and this version reads up to {max_format}. "
                "Upgrade primafacie to read this bundle."
            )
        _Record.model_validate(record)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UserError(f"{location}: {key} is missing or invalid. Get the bundle again.") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{location} is not a bundle's record ({error!r}). Get the bundle again.") from None
    _require_inside(location, (("measurements", name) for name in record["measurements"]))
    _require_inside(location, _generate_paths(StudyConfig, record["settings"]))
    return record
