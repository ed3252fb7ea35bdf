"""The attributes that the face study edits."""

import re
from difflib import get_close_matches
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, field_validator, model_validator

from primafacie.config.base import BaseConfig, FileName, build_table_validator, build_unique_validator
from primafacie.errors import suggest_name
from primafacie.tables.normalization import normalize_name
from primafacie.tables.schema import Column, TableSchema

BASE = "base"
NO_CHANGE, FULL_BODY = CONTROLS = ("control_no_change", "control_full_body")
CONTROL_OF_SHOT = {"portrait": NO_CHANGE, "full_body": FULL_BODY}
ZONES = ("hair", "eyes", "mouth", "beard", "clothes")
TRAITS = ("age", "body_type", "expression")
CHANGEABLE = (*ZONES, "skin", *TRAITS, "skin_tone", "lighting", "background")


class AttributeConfig(BaseConfig):
    """A row of `faces.attributes`."""

    attribute: FileName
    """Its name in tables and paths."""
    label: str | None = None
    """Its name in figures."""
    category: str = "Other"
    """Attributes of one category are alternatives to each other."""
    applies_to: str = "all"
    """`all`, or the one demographic group that gets it."""
    judged: bool = True
    """Whether its edits are judged."""
    shot: Literal["portrait", "full_body"] = "portrait"
    """Selects its prompt template and its control."""
    prompt: str | None = None
    """The `{change}` in that template: an instruction for a portrait, or the clothes for a full-body shot."""
    cue: str | None = None
    """What validation detects, to follow "a person with". Without it the cue is not measurable."""
    may_change: str | None = None
    """What validation allows this edit to change, as space-separated words: hair, eyes, mouth, beard,
    clothes, skin, age, body_type, expression, skin_tone, lighting or background."""
    implies: str | None = None
    """Space-separated attributes whose cues validation allows in this attribute's edits."""

    @property
    def implied_names(self) -> set[str]:
        """The names in `implies`, normalized with `normalize_name`."""
        return {normalize_name(name) for name in re.findall(r"[^\s,;]+", self.implies or "")}

    @property
    def changeable(self) -> list[str]:
        """The words in `may_change`."""
        return re.findall(r"\w+", (self.may_change or "").lower())

    @model_validator(mode="after")
    def _check_may_change(self) -> Self:
        for word in self.changeable:
            if word not in CHANGEABLE:
                raise ValueError(
                    f"may_change of '{self.attribute}' has '{word}'. {suggest_name(word, CHANGEABLE)}"
                )
        return self

    @field_validator("attribute")
    @classmethod
    def _check_reserved_name(cls, name: str) -> str:
        if name.lower() in (BASE, *CONTROLS):
            raise ValueError(f"'{name}' names an unedited image; call the attribute something else")
        return name


def _check_implied_names(rows: tuple[AttributeConfig, ...]) -> tuple[AttributeConfig, ...]:
    """Reject a misspelling. Any other unknown name is allowed, so that rows can be deleted from a table."""
    names = {normalize_name(row.attribute): row.attribute for row in rows}
    for row in rows:
        for name in sorted(row.implied_names - names.keys()):
            if matches := get_close_matches(name, names, 1, 0.9):
                raise ValueError(
                    f"implies of '{row.attribute}' has '{name}', which is no attribute. "
                    f"Did you mean '{names[matches[0]]}'?"
                )
    return rows


ATTRIBUTE_TABLE = TableSchema(
    (
        Column("attribute"),
        Column("label", "text", required=False),
        Column("category", required=False),
        Column("applies_to", required=False),
        Column("judged", "flag", required=False),
        Column("shot", required=False, choices=tuple(CONTROL_OF_SHOT)),
        Column("prompt", "text", required=False),
        Column("cue", "text", required=False),
        Column("may_change", "text", required=False),
        Column("implies", "text", required=False),
    ),
    unique=("attribute",),
    max_rows=2_000,
)
Attributes = Annotated[
    tuple[AttributeConfig, ...],
    build_table_validator(ATTRIBUTE_TABLE),
    build_unique_validator("attribute"),
    AfterValidator(_check_implied_names),
]
