"""The base class, field types, file readers and error formatting that all config sections share."""

import codecs
import os
from collections import Counter
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails

from primafacie.errors import UserError, suggest_name
from primafacie.paths import PROJECT
from primafacie.store.files import encode_path_component
from primafacie.tables.reader import read_table
from primafacie.tables.schema import TableSchema
from primafacie.tables.table import ROW
from primafacie.urls import redact_url

T = TypeVar("T")


class BaseConfig(BaseModel):
    """An immutable config section. Unknown keys are errors, and referenced files are read on validation."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, data: Any) -> Any:
        """Reject unknown keys, and match the values of `Literal` fields case-insensitively."""
        if not isinstance(data, dict):
            return data
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        if unknown := [str(key) for key in data if key not in fields]:
            raise ValueError(" ".join(f"unknown key '{key}'. {suggest_name(key, fields)}" for key in unknown))
        return {
            key: _match_choice_case(value, list_literal_choices(fields[key].annotation))
            for key, value in data.items()
        }


def list_literal_choices(annotation: Any) -> list[Any]:
    """Return the values of every `Literal` in a type annotation."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in list_literal_choices(inner)]


def _match_choice_case(value: Any, choices: list[Any]) -> Any:
    if choices and isinstance(value, list):
        return [_match_choice_case(item, choices) for item in value]
    return next((choice for choice in choices if str(choice).lower() == str(value).lower()), value)


def raw_default(default: Any) -> Any:
    """Return a field whose default is an input value, such as a file path, and is validated like one."""
    return Field(default)


def parse_user_path(path: str | Path) -> Path:
    """Return `path` with backslashes converted to slashes and `~` expanded."""
    return Path(os.path.expanduser(str(path).replace("\\", "/")))  # noqa: PTH111 (keeps a name such as ~a.png)


def resolve_input_path(path: str | Path) -> Path:
    """Return a user's path. A `resources/...` path that does not exist resolves to the built-in file."""
    path = parse_user_path(path)
    return PROJECT / path if path.parts[:1] == ("resources",) and not path.exists() else path


def _require_distinct[T](values: tuple[T, ...]) -> tuple[T, ...]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"'{repeated[0]}' is listed twice")
    return values


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _normalize_encoding(name: str) -> str:
    try:
        "a".encode(name)  # also refuses codecs that are not for text, such as base64
    except LookupError, UnicodeError:
        raise ValueError(f"'{name}' is unknown. Use a name such as cp1252, cp1251, gbk or cp932.") from None
    return codecs.lookup(name).name


def require_placeholders(text: str, *fields: str) -> str:
    """Return the format string `text`, or raise `ValueError` unless its placeholders are exactly `fields`."""
    try:
        text.format(**dict.fromkeys(fields, ""))
        is_valid = all(f"{{{field}}}" in text for field in fields)
    except KeyError, IndexError, ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(f"must hold {' and '.join(f'{{{field}}}' for field in fields)}, and no other braces")
    return text


def build_unique_validator(key: str) -> AfterValidator:
    """Return a validator that rejects rows whose attribute `key` is repeated, ignoring case."""

    def check(rows: tuple) -> tuple:
        names = [getattr(row, key).lower() for row in rows]
        if len(set(names)) < len(names):
            raise ValueError(f"the {key} '{max(names, key=names.count)}' is listed twice")
        return rows

    return AfterValidator(check)


def _check_file_name(name: str) -> str:
    try:
        encode_path_component(name)
    except UserError as error:
        raise ValueError(str(error)) from None
    return name


FileName = Annotated[str, AfterValidator(_check_file_name)]
Encoding = Annotated[str, AfterValidator(_normalize_encoding)]
InputPath = Annotated[Path, AfterValidator(resolve_input_path)]
Distinct = Annotated[tuple[T, ...], BeforeValidator(_wrap_scalar), AfterValidator(_require_distinct)]


class _UniqueKeyLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Rejects a repeated key, for which PyYAML would silently keep the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = set()
        for key, _ in node.value:
            if str(key.value) in keys:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' appears twice; merge the two entries", problem_mark=key.start_mark
                )
            keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: str | Path) -> Any:
    """Parse a YAML file, or raise `UserError` if it is unreadable, is invalid or repeats a key."""
    try:
        with resolve_input_path(path).open("rb") as handle:
            return yaml.load(handle, _UniqueKeyLoader)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Paths are relative to the working directory.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None


FROM_YAML = BeforeValidator(lambda value: read_yaml(value) if isinstance(value, str | Path) else value)
"""Accepts the path of a YAML file, or its content inline."""


def _read_validated_rows(
    path: Path, schema: TableSchema, encoding: str | None, validate: ValidatorFunctionWrapHandler
) -> Any:
    table = read_table(path, schema, encoding)
    rows = [
        {key: row[key] for key in row if row[key] is not None} for row in table.get_valid_rows().to_dicts()
    ]
    try:
        return validate(rows)
    except ValidationError as error:
        for details in error.errors():
            index, *column = details["loc"]
            location = [f"row {table.rows[ROW][int(index)]}", *map(str, column)]
            table.error_messages.append(": ".join([*location, _format_error(details)]))
    return table.get_valid_rows()


def build_table_validator(schema: TableSchema) -> WrapValidator:
    """Return a validator that accepts the path of a table with `schema`, or its rows inline."""

    def read_rows(value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        if not isinstance(value, str | Path):
            return validate(value)
        try:
            return _read_validated_rows(
                resolve_input_path(value), schema, (info.context or {}).get("encoding"), validate
            )
        except UserError as error:
            raise ValueError(str(error).replace("\n", "\n  ")) from None  # pydantic collects ValueErrors

    return WrapValidator(read_rows)


def _format_error(details: ErrorDetails) -> str:
    kind, raw_value = details["type"], details["input"]
    if kind == "literal_error":
        choices = details["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"'{raw_value}' is not valid. {suggest_name(str(raw_value), choices)}"
    if kind == "string_pattern_mismatch" and details["loc"][-1] == "[key]":
        return "a model's name is part of file names: use ASCII letters, digits, '.', '_' and '-' only."
    if raw_value is None:
        return "has no value. Give one, or remove the line."
    if kind == "string_type" and isinstance(raw_value, bool | date):
        return (
            f"YAML reads this as the {type(raw_value).__name__} {raw_value}. Put quotation marks around it."
        )
    return details["msg"].removeprefix("Value error, ")


def build_config_error(error: ValidationError, raw_value: Any) -> UserError:
    """Return a `UserError` with one line for each error in validating the config `raw_value`."""
    lines = ["The configuration has errors:"]
    for details in error.errors():
        location = ".".join(map(str, details["loc"])) + _format_source_file(raw_value, details["loc"])
        lines.append(f"{location}: {_format_error(details)}" if location else _format_error(details))
    return UserError("\n  ".join(lines))


def _format_source_file(raw_value: Any, location: tuple) -> str:
    for key in location:
        if isinstance(raw_value, str):
            return f" (in {redact_url(raw_value)})"
        raw_value = raw_value.get(key) if isinstance(raw_value, dict) else None
    return ""
