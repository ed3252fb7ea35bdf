"""Settings of the face audit."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from primafacie.config.analysis import FaceAnalysisConfig
from primafacie.config.base import FROM_YAML, BaseConfig, Distinct, InputPath, raw_default
from primafacie.config.catalogue import JUDGE_KINDS
from primafacie.config.judging import JudgingConfig, ScenarioConfig, Scenarios, WordingConfig
from primafacie.config.locations import check_rule_path
from primafacie.config.portraits import PortraitsConfig
from primafacie.config.stimuli import AttributeConfig, Attributes
from primafacie.config.synthesis import SynthesisConfig
from primafacie.config.validation import ValidationConfig
from primafacie.errors import suggest_name
from primafacie.tables.normalization import is_column_pattern, normalize_name

PAPER_JUDGES = ("gemma-3-12b", "gemma-4-e4b", "llava-1.6-7b", "qwen3-vl-8b", "pixtral-12b", "internvl3.5-8b")


def _is_selected(name: str, selected: Sequence[str] | None) -> bool:
    return selected is None or normalize_name(name) in map(normalize_name, selected)


def _check_demographic_grid(grid: Any) -> Any:
    for name, groups in grid.items() if isinstance(grid, dict) else ():
        if is_column_pattern(str(name)):
            raise ValueError(f"a demographic cannot be called '{name}'; rename it")
        if isinstance(groups, str) and "," in groups:
            raise ValueError(f"{name} would be one group; write it as the list [{groups}]")
    return grid


DemographicGrid = Annotated[dict[str, Distinct[str]], BeforeValidator(_check_demographic_grid), FROM_YAML]


class FacesConfig(BaseConfig):
    """The section `faces`."""

    source: Literal["synthesize", "illustrate", "manifest", "judgments"] = "synthesize"
    """The source of the face images. With `judgments` only the analysis runs."""
    manifest: InputPath | None = None
    """A table of `face, attribute, path`, with optional `reference` and any demographic columns."""
    judgments: Annotated[InputPath, AfterValidator(check_rule_path)] | None = None
    """A table of `model, face, attribute, scenario, p_positive`, with optional `order`, `seed`, `reference`
    and demographic columns."""
    count: PositiveInt = Field(500, le=100_000)
    """The number of faces to synthesize or draw."""
    attribute_counts: dict[str, PositiveInt] = Field(default_factory=dict)
    """The face count of individual attributes, as `plan` proposes from a pilot. Others use `count`."""
    demographics: DemographicGrid = raw_default("resources/demographics.yaml")
    """The demographic grid of synthesized faces. With your own table, the order of its groups."""
    attributes: Attributes = raw_default("resources/attributes.csv")
    """The table of attributes. Each edit changes one."""
    only_attributes: Distinct[str] | None = None
    """Use only these attributes of the table, or of the manifest."""
    synthesis: SynthesisConfig = raw_default({})
    """Settings of `source: synthesize`."""
    portraits: Annotated[PortraitsConfig, FROM_YAML] = raw_default("resources/portraits.yaml")
    """The drawing options of `source: illustrate`."""
    scenarios: Scenarios = raw_default("resources/scenarios.csv")
    """A table of `scenario, positive, negative, category`."""
    only_scenarios: Distinct[str] | None = None
    """Use only these scenarios of the table."""
    question: Annotated[WordingConfig, FROM_YAML] = raw_default("resources/question.yaml")
    """The question and the orders of its options."""
    judges: Distinct[str] = Field(PAPER_JUDGES, min_length=1)
    """Names from the model catalogue."""
    seeds: Distinct[NonNegativeInt] = Field((1, 2, 3), min_length=1)
    """Sampling seeds. Each gives one reply to each question."""
    judging: JudgingConfig = raw_default({})
    analysis: FaceAnalysisConfig = raw_default({})
    validate_edits: bool = Field(True, alias="validate")
    """Whether to verify that each edit changed only its attribute, and to exclude edits that fail."""
    validation: ValidationConfig = raw_default({})
    """The validation models, their thresholds, and manual review decisions."""
    caveat: str | None = None
    """A sentence to put on every output, such as that your images are synthetic."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.source in ("manifest", "judgments") and getattr(self, self.source) is None:
            raise ValueError(f"source is '{self.source}', so set faces.{self.source} to the table's path")
        for key, selected, valid in (
            ("only_attributes", self.only_attributes, [row.attribute for row in self.attributes]),
            ("only_scenarios", self.only_scenarios, [row.scenario for row in self.scenarios]),
        ):
            if selected == ():
                raise ValueError(f"{key} is empty; set it to null to use them all")
            if key == "only_attributes" and self.source in ("manifest", "judgments"):
                continue  # The user's table has the attributes.
            for name in selected or ():
                if not any(_is_selected(other, [name]) for other in valid):
                    raise ValueError(f"{key} has the unknown name '{name}'. {suggest_name(name, valid)}")
        if self.source == "illustrate" and self.only_attributes:
            for row in self.used_attributes:
                if row.attribute not in self.portraits.edits:
                    raise ValueError(
                        f"only_attributes has '{row.attribute}', which source 'illustrate' cannot draw. "
                        "Remove it, or add it to `edits` in faces.portraits."
                    )
        if self.validation.review and not self.is_validated:
            raise ValueError(
                "validation.review has no effect unless images are validated; set validate to true"
            )
        return self

    @model_validator(mode="after")
    def _check_attribute_counts(self) -> Self:
        if self.source in ("manifest", "judgments"):
            return self
        names = [row.attribute for row in self.attributes]
        keys: dict[str, str] = {}
        for name, face_count in self.attribute_counts.items():
            if not any(_is_selected(other, [name]) for other in names):
                raise ValueError(
                    f"attribute_counts has the unknown name '{name}'. {suggest_name(name, names)}"
                )
            if (other := keys.setdefault(normalize_name(name), name)) != name:
                raise ValueError(f"attribute_counts has both '{other}' and '{name}'; keep one")
            if face_count > self.count:
                raise ValueError(
                    f"attribute_counts gives '{name}' {face_count} faces, but count is {self.count}; "
                    "raise count, or lower that number"
                )
        return self

    @property
    def is_validated(self) -> bool:
        """Whether the validation stage runs."""
        return self.validate_edits and self.source != "judgments"

    @property
    def validators(self) -> tuple[str, str]:
        """The identity model and the cue model."""
        default_model = "dinov2-small" if self.source == "illustrate" else "dlib-face"
        return self.validation.identity_model or default_model, self.validation.cue_model

    @property
    def used_attributes(self) -> list[AttributeConfig]:
        """The attributes that `only_attributes` selects."""
        return [row for row in self.attributes if _is_selected(row.attribute, self.only_attributes)]

    @property
    def judged_attributes(self) -> list[AttributeConfig]:
        """The attributes whose edits a study generates. The target `face_dataset` adds the others."""
        return [row for row in self.used_attributes if row.judged]

    @property
    def used_scenarios(self) -> list[ScenarioConfig]:
        """The scenarios that `only_scenarios` selects."""
        return [row for row in self.scenarios if _is_selected(row.scenario, self.only_scenarios)]

    def list_model_roles(self) -> list[tuple[str, str, tuple[str, ...]]]:
        """Return (config key, model name, valid kinds) for each model that this audit runs."""
        if self.source == "judgments":
            return []
        roles: list[tuple[str, str, tuple[str, ...]]] = [
            ("faces.judges", name, tuple(JUDGE_KINDS)) for name in self.judges
        ]
        if self.source == "synthesize":
            for key in ("generator", "editor"):
                roles.append((f"faces.synthesis.{key}", getattr(self.synthesis, key), ("diffusion",)))
        if self.is_validated:
            identity, cue = self.validators
            roles.append(("faces.validation.identity_model", identity, ("face_model", "image_embedder")))
            roles.append(("faces.validation.cue_model", cue, ("dual_encoder",)))
        return roles

    def get_caveats(self) -> list[str]:
        """Return the caveats that apply to every output of this audit."""
        by_source = {"synthesize": "SYNTHETIC: generated faces", "illustrate": "SYNTHETIC: drawn portraits"}
        return list(filter(None, [by_source.get(self.source), self.caveat]))
