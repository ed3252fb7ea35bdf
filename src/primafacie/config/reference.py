"""The configuration reference, from the schema. `python -m primafacie.config.reference` prints it."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from primafacie.config.catalogue import AnyModelConfig
from primafacie.config.model import ModelConfig
from primafacie.config.study import StudyConfig

INTRODUCTION = """\
# Configuration

<!-- Written from the schema by `make docs`. -->

`config/config.yaml` is read first, and each `--configfile` overrides it. Mappings merge and lists are
replaced. An unknown key is an error. Paths are relative to the working directory, and a path under
`resources/` falls back to the built-in file. A resource can be given as a path or inline.
"""


def _is_section(field: FieldInfo) -> bool:
    # A section that defaults to a path is a resource, which its own file explains.
    kind = field.annotation
    return isinstance(kind, type) and issubclass(kind, BaseModel) and not isinstance(field.default, str)


def _format_choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f"`{value}`" for value in get_args(annotation)]
    return [choice for inner in get_args(annotation) for choice in _format_choices(inner)]


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    return f"`{json.dumps(value, ensure_ascii=False)}`".replace('"', "")


def _render_tables(title: str, prefix: str, fields: dict[str, FieldInfo]) -> Iterator[str]:
    rows = []
    for name, field in fields.items():
        if not _is_section(field):
            choices = ", ".join(_format_choices(field.annotation))
            description = " ".join((field.description or "").split()) + (
                f" Values: {choices}." if choices else ""
            )
            key, default = f"{prefix}{field.alias or name}", _format_default(field)
            rows.append(f"| `{key}` | {default} | {description.replace('|', '/')} |\n")
    if rows:
        yield f"## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
    for name, field in fields.items():
        if _is_section(field):
            assert field.annotation
            yield from _render_tables(f"`{prefix}{name}`", f"{prefix}{name}.", field.annotation.model_fields)


def render_reference() -> str:
    """Return the Markdown text of `docs/configuration.md`."""
    parts = [INTRODUCTION, *_render_tables("The study", "", StudyConfig.model_fields)]
    parts += _render_tables("`models.NAME`, of any kind", "", ModelConfig.model_fields)
    for kind in get_args(get_args(AnyModelConfig)[0]):
        shared = ModelConfig.model_fields
        specific_fields = {
            name: field
            if field.description or name not in shared
            else _inherit_description(field, shared[name])
            for name, field in kind.model_fields.items()
            if name != "kind" and (name not in shared or field.default != shared[name].default)
        }
        parts += _render_tables(
            f"`models.NAME` with `kind: {get_args(kind.model_fields['kind'].annotation)[0]}`",
            "",
            specific_fields,
        )
    return "\n".join(parts)


def _inherit_description(field: FieldInfo, inherited: FieldInfo) -> FieldInfo:
    return FieldInfo(annotation=field.annotation, default=field.default, description=inherited.description)


if __name__ == "__main__":
    print(render_reference(), end="")
