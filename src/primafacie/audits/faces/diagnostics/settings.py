"""What the diagnostics' statistics read of a study."""

from pydantic import BaseModel

from primafacie.config.judging import OrderConfig
from primafacie.config.statistics import StatisticsConfig


class JudgeTraits(BaseModel, frozen=True):
    """How one judge's judgments are obtained."""

    gives_replies: bool
    is_sampled: bool
    accepts_temperature: bool


class DiagnosticsSettings(BaseModel, frozen=True):
    """The settings of the rule `judge_checks`. The scalars are those of `faces.judging`."""

    judges: dict[str, JudgeTraits]
    orders: dict[int, OrderConfig]
    statistics: StatisticsConfig
    min_coverage: float
    cue_faces: int
    min_gain: float
    audit_images: int
