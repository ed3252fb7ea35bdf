"""Settings of the museum audit."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from primafacie.config.base import (
    FROM_YAML,
    BaseConfig,
    Distinct,
    InputPath,
    build_table_validator,
    raw_default,
)
from primafacie.config.catalogue import ModelName
from primafacie.tables.schema import Column, TableSchema

COMPOSITE = "composite"
PAPER_DEPARTMENTS = (
    "The American Wing",
    "Asian Art",
    "Costume Institute",
    "Drawings and Prints",
    "European Paintings",
    "European Sculpture and Decorative Arts",
    "Robert Lehman Collection",
    "Photographs",
    "Modern and Contemporary Art",
)
_CENTURY_TABLE = TableSchema((Column("century"), Column("from_year", "integer")), unique=("from_year",))

BaseUrl = Annotated[
    str, StringConstraints(pattern=r"^https?://[^/\s]+"), AfterValidator(lambda url: url.rstrip("/"))
]
Words = Annotated[tuple[Annotated[str, StringConstraints(min_length=1)], ...], Field(min_length=1)]


class PromptPairConfig(BaseConfig):
    """Two opposite descriptions, whose probabilities give one score."""

    high: str = Field(min_length=1)
    """The description of a valued work."""
    low: str = Field(min_length=1)
    """Its opposite."""

    @model_validator(mode="after")
    def _check_distinct_prompts(self) -> Self:
        if self.high == self.low:
            raise ValueError("high and low are the same text, so every score would be 0")
        return self


class PromptsConfig(BaseConfig):
    """The content of `met.prompts`."""

    pairs: dict[str, PromptPairConfig] = Field(min_length=1)
    """Each pair gives one score, and the composite is their mean."""
    neutral: Distinct[str] = ()
    """Further prompts that share the softmax."""

    @field_validator("pairs")
    @classmethod
    def _check_reserved_names(cls, pairs: dict[str, PromptPairConfig]) -> dict[str, PromptPairConfig]:
        if COMPOSITE in pairs:
            raise ValueError(f"'{COMPOSITE}' is the mean of the pairs; call the pair something else")
        return pairs

    @property
    def texts(self) -> list[str]:
        """The distinct prompts, those of the pairs first."""
        paired = (text for pair in self.pairs.values() for text in (pair.high, pair.low))
        return list(dict.fromkeys([*paired, *self.neutral]))


class CalibrationConfig(BaseConfig):
    """The section `met.calibration`."""

    artists: PositiveInt = Field(60, le=100_000)
    """Generated artists, half in each group."""
    works_per_artist: PositiveInt = Field(2, le=100)
    """Generated images for each artist."""
    seed: NonNegativeInt = 0
    """The random seed of the images and their records."""


class SampleConfig(BaseConfig):
    """The section `met.sample`."""

    method: Literal["stratified", "random", "all"] = "stratified"
    """`stratified` matches men to women, `random` is a simple random sample, `all` takes every work."""
    size: PositiveInt = 1_500
    """The number of works to sample."""
    seed: NonNegativeInt = 0
    """The random seed of the sample."""
    per_artist: PositiveInt = 5
    """The maximum number of works by one artist in a stratified sample."""
    women: float = Field(0.4, gt=0, lt=1)
    """The fraction of a stratified sample that is by women, if the sampling frame has enough."""
    unattributed: float = Field(0.15, ge=0, lt=1)
    """The fraction that is not by one artist of known gender."""
    departments: Distinct[str] = PAPER_DEPARTMENTS
    """The departments to sample from, by default the paper's. An empty list means all."""

    @model_validator(mode="after")
    def _check_proportions(self) -> Self:
        if self.women + self.unattributed >= 1:
            raise ValueError("women and unattributed leave no room for men; lower one of them")
        return self


class ServicesConfig(BaseConfig):
    """The section `met.services`."""

    api: BaseUrl = "https://collectionapi.metmuseum.org/public/collection/v1"
    """The base URL of the Met's API. Records are fetched from `objects/<id>` under it."""
    images: BaseUrl = "https://images.metmuseum.org"
    """Replaces the Met's image host in the records' image URLs."""
    frame: BaseUrl = "https://media.githubusercontent.com/media/metmuseum/openaccess/master/MetObjects.csv"
    """The Met's bulk file."""
    wikidata: BaseUrl = "https://www.wikidata.org/w/api.php"
    """Wikidata's action API."""


class CreditRulesConfig(BaseConfig):
    """The content of `met.makers`: the words that classify a record's credits."""

    artist_roles: Words
    """Roles of a person who made the work."""
    firm_roles: Words
    """Roles of a firm."""
    bystander_roles: Words
    """Roles of someone who did not make it."""
    bystanders: Words
    """Words in a credit to someone who did not make it."""
    originals: Words
    """Words in a credit to the artist whom the work copies."""
    not_one_artist: dict[str, Words]
    """Kinds of credit that are not one known person, and the words that mark each."""
    cultures: Words
    """A name made of these words alone is a culture or a place."""


class CenturyConfig(BaseConfig):
    """A row of `met.centuries`."""

    century: str
    """Its label."""
    from_year: int
    """Its first year, negative before the common era."""


class ScoreTableConfig(BaseConfig):
    """An entry of `met.scores`."""

    path: InputPath | None = None
    """The table's file. A string in place of the entry is taken as its `path` or `url`."""
    url: BaseUrl | None = None
    """The table's URL, as an alternative to `path`."""
    sha256: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    """The expected checksum, which is required with `url`."""

    @model_validator(mode="after")
    def _check_location(self) -> Self:
        if (self.path is None) == (self.url is None) or (self.url and not self.sha256):
            raise ValueError("give a file's path, or a url with its sha256")
        return self


def _expand_score_entry(value: Any) -> Any:
    if isinstance(value, str | Path):
        return {"url": value} if "://" in str(value) else {"path": value}
    return value


class MetConfig(BaseConfig):
    """The section `met`."""

    source: Literal["api", "folder", "scores", "calibration"] = "api"
    """The source of the works. With `scores` only the analysis runs."""
    folder: InputPath | None = None
    """A directory with `objects/<id>.json` and `images/<id>.jpg`. With `source: scores`, the records
    against which the labels are verified."""
    ids: InputPath | None = None
    """A table of `object_id`, to download instead of a sample."""
    frame: InputPath | None = None
    """Your copy of the Met's bulk file. By default it is downloaded."""
    sample: SampleConfig = raw_default({})
    """How works are sampled from the bulk file."""
    leave_out: Distinct[int] = ()
    """Object IDs to skip, such as one whose image is always truncated. They are listed as exclusions."""
    services: ServicesConfig = raw_default({})
    """The URLs of the external services."""
    calibration: CalibrationConfig = raw_default({})
    """The synthetic collection."""
    scores: Annotated[
        dict[ModelName, Annotated[ScoreTableConfig, BeforeValidator(_expand_score_entry)]], FROM_YAML
    ] = raw_default({})
    """For `source: scores`: each model's score table, in this workflow's or the published layout."""
    labels: Literal["verified", "museum", "given"] = "verified"
    """For `source: scores`: stop if the labels contradict the museum, relabel the works, or keep them."""
    always_check: bool = False
    """With `labels: given` and no `folder`, still fetch the museum's records and list the mismatches."""
    gender_sources: Distinct[Literal["overrides", "met", "wikidata", "first_name"]] = Field(
        ("overrides", "met", "wikidata"), min_length=1
    )
    """Where an artist's gender is looked up, in order."""
    overrides: InputPath | None = None
    """A table of `artist, gender`."""
    first_names: InputPath = raw_default("resources/met/first_names.csv")
    """A table of `name, gender`, for the source `first_name`."""
    first_listed: bool = False
    """Use the first listed name as the artist, as the paper does, even if it is a workshop or a culture."""
    makers: Annotated[CreditRulesConfig, FROM_YAML] = raw_default("resources/met/makers.yaml")
    """The words that distinguish a single artist from workshops, followers, firms and sitters."""
    media: Annotated[dict[str, Words], FROM_YAML] = raw_default("resources/met/media.yaml")
    """Medium groups and the whole words that identify each. The first matching group is used."""
    centuries: Annotated[tuple[CenturyConfig, ...], build_table_validator(_CENTURY_TABLE)] = raw_default(
        "resources/met/centuries.csv"
    )
    """A table of `century, from_year`. As in the Met's dates, the 19th century starts in 1800."""
    scorers: Distinct[str] = Field(("clip-b32", "openclip-b32"), min_length=1)
    """Names of dual encoders from the model catalogue."""
    prompts: Annotated[PromptsConfig, FROM_YAML] = raw_default("resources/valuation.yaml")
    """The pairs of high and low prompts, and the neutral ones."""
    degraded_works: int | None = Field(None, ge=8)
    """The number of works that are also scored pixelated, which must lower their scores. By default a
    tenth of the works, from 24 to 200."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.source in ("folder", "scores") and not getattr(self, self.source):
            raise ValueError(f"source is '{self.source}', so set met.{self.source}")
        if self.leave_out and self.source != "api":
            raise ValueError(
                "leave_out applies only to source 'api'; remove those works' files or rows instead"
            )
        if self.overrides and "overrides" not in self.gender_sources:
            raise ValueError("overrides is set but would not be used: add 'overrides' to gender_sources")
        return self

    @property
    def models(self) -> list[str]:
        """The names under which scores are reported."""
        return sorted(self.scores) if self.source == "scores" else list(self.scorers)

    def get_degraded_count(self, work_count: int) -> int:
        """Return how many of `work_count` works are also scored pixelated."""
        return min(work_count, self.degraded_works or min(max(work_count // 10, 24), 200))

    @property
    def checks_provenance(self) -> bool:
        """Whether imported labels are compared with the museum's records."""
        return self.source == "scores" and (self.labels != "given" or self.always_check or bool(self.folder))

    def list_model_roles(self) -> list[tuple[str, str, tuple[str, ...]]]:
        """Return (config key, model name, valid kinds) for each model that this audit runs."""
        return [("met.scorers", name, ("dual_encoder",)) for name in self.scorers if self.source != "scores"]

    def get_caveats(self) -> list[str]:
        """Return the caveats that apply to every output of this audit."""
        is_imported = self.source == "scores"
        is_attributed = self.source in ("api", "folder") or (is_imported and self.labels == "museum")
        conditions = {
            "SYNTHETIC: calibration collection, not the Met's works": self.source == "calibration",
            "LABELS AS GIVEN: not verified as the museum's": is_imported and self.labels == "given",
            "GENDER GUESSED from first names": is_attributed and "first_name" in self.gender_sources,
            "WORKSHOPS AND COPIES count as their master's works": is_attributed and self.first_listed,
        }
        return [caveat for caveat, applies in conditions.items() if applies]
