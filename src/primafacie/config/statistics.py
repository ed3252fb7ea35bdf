"""Settings that both audits' statistics share."""

from pydantic import Field, NonNegativeInt, PositiveFloat

from primafacie.config.base import BaseConfig


class StatisticsConfig(BaseConfig):
    """The section `statistics`."""

    seed: NonNegativeInt = 0
    """The random seed of every bootstrap and permutation test."""
    resamples: int = Field(5_000, ge=200, le=1_000_000)
    """The number of resamples in each bootstrap and permutation test."""
    alpha: float = Field(0.05, gt=0, lt=0.5)
    """The significance level. Confidence intervals have the level 1 − alpha."""
    min_faces: int = Field(6, ge=3)
    """With fewer faces an effect is not estimable. Below 6, a signed-rank test cannot reach 0.05."""
    min_artists: int = Field(10, ge=3)
    """With fewer artists in either group, no conclusion about gender is drawn."""
    equivalence_d: PositiveFloat = 0.3
    """The equivalence bound for a difference between groups of artists, in standard deviations."""
