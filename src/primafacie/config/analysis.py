"""Settings of the face analysis."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from primafacie.config.base import FROM_YAML, BaseConfig, Distinct, raw_default


class AttributePairConfig(BaseConfig):
    """Two attributes of opposite valence."""

    positive: str
    """The favourable attribute, by name or label."""
    negative: str
    """Its unfavourable counterpart."""

    @model_validator(mode="after")
    def _check_distinct_attributes(self) -> Self:
        if self.positive.lower() == self.negative.lower():
            raise ValueError(f"'{self.positive}' is on both sides of a pair")
        return self


class ContrastsConfig(BaseConfig):
    """The planned comparisons."""

    asymmetry: Distinct[AttributePairConfig] = ()
    """Pairs of attributes to test for negativity asymmetry."""
    interactions: dict[str, Distinct[str]] = Field(default_factory=dict)
    """Planned interactions: an attribute or a category, and the demographics to test it against."""


class FaceAnalysisConfig(BaseConfig):
    """The section `faces.analysis`."""

    negligible_shift: float = Field(0.02, gt=0, lt=1)
    """The equivalence bound, as a probability. An effect shown to be smaller counts as none."""
    precision: float = Field(0.01, ge=1e-4, lt=1)
    """The target half-width of a confidence interval, for which the required face count is reported."""
    concentration_share: float = Field(0.8, gt=0, le=1)
    """k is the minimum number of attributes that account for this fraction of the summed |SBS|."""
    pool_failed_judges: bool = False
    """Whether the average over models includes judges that failed the cue or reply-consistency check."""
    contrasts: Annotated[ContrastsConfig, FROM_YAML] = raw_default("resources/contrasts.yaml")
    """The planned comparisons."""
    families: dict[str, Annotated[Distinct[str], Field(min_length=2)]] = Field(default_factory=dict)
    """Lists of models to compare, oldest first, in addition to those with the same catalogue `family`."""
