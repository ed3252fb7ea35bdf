"""Settings of edit validation, which verifies that each edit changed only its attribute."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat

from primafacie.config.base import (
    FROM_YAML,
    BaseConfig,
    Distinct,
    build_table_validator,
    raw_default,
    require_placeholders,
)
from primafacie.tables.schema import Column, TableSchema

Proportion = Annotated[float, Field(ge=0, le=1)]
Levels = Annotated[Distinct[str], Field(min_length=2)]


class ProbesConfig(BaseConfig):
    """The content of `faces.validation.probes`."""

    cue: Annotated[str, AfterValidator(lambda text: require_placeholders(text, "cue"))]
    """The caption of a cue, with `{cue}`."""
    neutral: str
    """The caption that every cue's is compared with."""
    full_body: str
    """The cue of the full-body control."""
    traits: dict[Literal["age", "body_type", "expression"], Levels]
    """Captions for the levels of each trait that an edit must keep."""


class ThresholdsConfig(BaseConfig):
    """Colour differences are CIE76 ΔE, and cues are in the dual encoder's logits.

    A null threshold is calibrated for each attribute, unless its description states a default.
    """

    blank: NonNegativeFloat = 2
    """An image is blank if 99% of its pixels differ from its median colour by less than this."""
    unchanged: NonNegativeFloat | None = None
    """An edit is unchanged if its maximum local colour difference from its original is below this."""
    look_alike: Proportion | None = None
    """Two bases count as look-alikes if their distance is below this fraction of their group's median
    distance. By default 0.4 with a face model, and 0.1 with an image embedder."""
    identity: Proportion | None = None
    """The maximum fraction of the other faces in its group that may be closer to an edit, or to its base,
    than those two are to each other. By default 0.05 with a face model, and 0.35 with an image
    embedder."""
    identity_distance: NonNegativeFloat = 0.7
    """The maximum face-model distance between an edit and its base, for an edit that has no cohort."""
    cue: float | None = None
    """The minimum gain of the cue's score over the reference."""
    already_there: float = 2
    """The minimum gain if the cue already scores higher than its alternatives on the reference."""
    wrong_cue: float | None = None
    """The maximum amount by which a cue of the same head region may gain more than the edit's own cue."""
    other_cue: float | None = None
    """The maximum gain of a cue of another category, beyond what a strong cue adds to all others."""
    other_region: NonNegativeFloat | None = None
    """The maximum colour change of a region outside the attribute's `may_change`."""
    trait: Proportion | None = None
    """The maximum probability mass that may shift between the levels of age, body type or expression."""
    skin_tone: NonNegativeFloat | None = None
    """The maximum change in skin colour."""
    lighting: NonNegativeFloat | None = None
    """The maximum change in the lightness difference between the cheeks."""
    background: NonNegativeFloat | None = None
    """The maximum change in background colour."""


class DecisionConfig(BaseConfig):
    """A row of `faces.validation.review`."""

    face: str
    """The face."""
    attribute: str
    """The attribute, a control or `base`."""
    decision: Literal["accept", "reject"]
    """Overrides the automatic verdict."""
    image: str | None = None
    """The ID on the contact sheet. With it the decision is about that one attempt, and a rejected one is
    retried. Without it the decision holds for whichever image is in use."""


REVIEW_TABLE = TableSchema(
    (
        Column("face"),
        Column("attribute"),
        Column("decision", blank=True, choices=("accept", "reject")),
        Column("image", required=False),
    ),
    unique=("face", "attribute", "image"),
    # So that a copy of faces_validation.csv with a column added is a review table.
    extra="ignore",
)


def _drop_undecided_rows(rows: Any) -> Any:
    if not isinstance(rows, list):
        return rows
    return [
        row for row in rows if not isinstance(row, dict) or not set(row) <= {"face", "attribute", "image"}
    ]


class ValidationConfig(BaseConfig):
    """The section `faces.validation`."""

    identity_model: str | None = None
    """A face model or image embedder. By default `dlib-face`, and `dinov2-small` for drawn portraits."""
    cue_model: str = "siglip2-b16"
    """The dual encoder that detects cues and traits."""
    probes: Annotated[ProbesConfig, FROM_YAML] = raw_default("resources/probes.yaml")
    """The captions that `cue_model` compares each image with."""
    cohort: int = Field(9, ge=3, le=50)
    """The minimum number of other faces that identity is calibrated against. Demographics are dropped from
    the last to the first until a group has this size."""
    pilot_faces: int = Field(10, ge=0, le=100)
    """Each attribute's first faces, which calibrate its thresholds. They are synthesized first, and an
    attribute that mostly fails on them is stopped. With 0 none is stopped, and 10 faces calibrate."""
    thresholds: ThresholdsConfig = raw_default({})
    """Changing a threshold reruns no model, except for the retries that it causes."""
    must_measure: Distinct[Literal["identity", "cue", "skin_tone"]] = ()
    """Checks that fail an image on which they are not measurable. Otherwise such images are only counted."""
    review: Annotated[
        tuple[DecisionConfig, ...], BeforeValidator(_drop_undecided_rows), build_table_validator(REVIEW_TABLE)
    ] = ()
    """Manual decisions: a table of `face, attribute, decision`, with optional `image`."""
