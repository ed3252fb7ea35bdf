"""The settings that each analysis receives instead of the study. Its fingerprint covers exactly these."""

from typing import Self

from pydantic import BaseModel

from primafacie.config.study import StudyConfig


class ComparisonConfig(BaseModel, frozen=True):
    """The settings of `met_comparisons`. The other fields are those of the config section `statistics`.

    Attributes:
        models: The model of each score table, in the order of the input files.
        keeps_imported_labels: Whether imported labels are used even if the museum contradicts them.
    """

    models: tuple[str, ...]
    keeps_imported_labels: bool
    seed: int
    resamples: int
    alpha: float
    min_artists: int
    equivalence_d: float

    @classmethod
    def from_study(cls, study: StudyConfig) -> Self:
        """Return the settings of `study`."""
        statistics = study.statistics
        return cls(
            models=tuple(study.met.models),
            keeps_imported_labels=study.met.labels == "given",
            seed=statistics.seed,
            resamples=statistics.resamples,
            alpha=statistics.alpha,
            min_artists=statistics.min_artists,
            equivalence_d=statistics.equivalence_d,
        )


class RepresentationConfig(BaseModel, frozen=True):
    """The settings of `met_works`.

    Attributes:
        centuries: The century labels, in chronological order.
    """

    centuries: tuple[str, ...]

    @classmethod
    def from_study(cls, study: StudyConfig) -> Self:
        """Return the settings of `study`."""
        centuries = sorted(study.met.centuries, key=lambda row: row.from_year)
        return cls(centuries=tuple(row.century for row in centuries))


class ProvenanceConfig(BaseModel, frozen=True):
    """The settings of `met_provenance`, which depends on its input alone."""
