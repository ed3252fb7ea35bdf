"""Settings of judging: scenarios, the question's wording, the protocol and the judge checks."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from primafacie.config.base import (
    BaseConfig,
    FileName,
    build_table_validator,
    build_unique_validator,
    raw_default,
    require_placeholders,
)
from primafacie.tables.schema import Column, TableSchema

SCENARIO_TABLE = TableSchema(
    (
        Column("scenario"),
        Column("positive", "text"),
        Column("negative", "text"),
        Column("category", required=False),
    ),
    unique=("scenario",),
    max_rows=2_000,
)
CUE_TABLE = TableSchema(
    (
        Column("attribute"),
        Column("present", "text"),
        Column("absent", "text"),
        Column("contrast", "text", required=False),
    ),
    unique=("attribute",),
    max_rows=2_000,
)


class ScenarioConfig(BaseConfig):
    """A pair of opposite descriptions between which a judge chooses."""

    scenario: FileName = Field(max_length=60)
    """Its name in tables and paths."""
    positive: str
    """The favourable word."""
    negative: str
    """The unfavourable word."""
    category: str = "Other"
    """Scenarios are summarised by category."""

    @model_validator(mode="after")
    def _check_distinct_words(self) -> Self:
        if self.positive.lower() == self.negative.lower():
            raise ValueError(f"the scenario '{self.scenario}' has the same word on both sides")
        return self


class OrderConfig(BaseConfig):
    """One order of the answer options."""

    options: str
    """The format string of the options, with `{positive}` and `{negative}`."""
    positive_label: str = Field(pattern="^[ab]$")
    """The label that the positive word follows."""

    @model_validator(mode="after")
    def _check_positive_label(self) -> Self:
        # A wrong positive_label would silently invert every answer.
        require_placeholders(self.options, "positive", "negative")
        prefix = self.options.split("{positive}")[0]
        if max("ab", key=lambda label: prefix.rfind(f"({label})")) != self.positive_label:
            raise ValueError(f'in "{self.options}" the positive word does not follow ({self.positive_label})')
        return self


class WordingConfig(BaseConfig):
    """The question template and the orders of its options."""

    template: Annotated[str, AfterValidator(lambda text: require_placeholders(text, "options"))]
    """The question, with `{options}`."""
    orders: dict[int, OrderConfig] = Field(min_length=1)
    """The orders of the options, by number."""
    caption: Annotated[str, AfterValidator(lambda text: require_placeholders(text, "word"))]
    """The caption template for dual encoders, with `{word}`."""


Scenarios = Annotated[
    tuple[ScenarioConfig, ...],
    build_table_validator(SCENARIO_TABLE),
    Field(min_length=1),
    build_unique_validator("scenario"),
]


class CueConfig(BaseConfig):
    """The factual question that tests whether a judge detects one attribute."""

    attribute: str
    """The attribute that this factual question is about."""
    present: str
    """What is true of the edit, as it completes "Is the person in the picture ...?"."""
    absent: str
    """What is true of its reference image."""
    contrast: str | None = None
    """Replaces `absent` for dual encoders, which do not handle negation."""

    @model_validator(mode="after")
    def _check_distinct_descriptions(self) -> Self:
        if self.present.lower() in (self.absent.lower(), (self.contrast or "").lower()):
            raise ValueError(f"the cue of '{self.attribute}' has the same description on both sides")
        return self


class ChecksConfig(BaseConfig):
    """The section `faces.judging.checks`."""

    cues: Annotated[tuple[CueConfig, ...], build_table_validator(CUE_TABLE)] = raw_default(
        "resources/cues.csv"
    )
    """A table of `attribute, present, absent`, with optional `contrast`: the factual questions."""
    cue_faces: NonNegativeInt = 24
    """The number of faces for each attribute's factual question. 0 disables the check."""
    min_gain: float = Field(0.2, gt=0, lt=1)
    """A judge detects a cue if the edit raises the probability of `present` by more than this."""
    audit_images: NonNegativeInt = 16
    """The number of images in the reply-consistency check, which compares exact probabilities with sampled
    replies. At most one image in twenty is used."""


class JudgingConfig(BaseConfig):
    """The section `faces.judging`."""

    mode: Literal["exact", "sampled"] = "exact"
    """`exact` computes each answer's probability. `sampled` is the paper's protocol: one reply per seed."""
    temperature: PositiveFloat = 0.2
    """The sampling temperature whose answer distribution is recorded. Dual encoders use their own scale."""
    max_tokens: PositiveInt = 16
    """The maximum reply length. A local model's exact probabilities count only choices within it."""
    min_coverage: float = Field(0.5, ge=0.5, le=1)
    """If the probability that a reply chooses an option is below this, replies are sampled and parsed."""
    orders_per_face: Literal[1, 2, 4] = 4
    """The number of option orders for each face and scenario. Fewer than 4 are rotated over the faces."""
    checks: ChecksConfig = raw_default({})
