"""The settings of the three effect analyses, and the tables that they read."""

from pydantic import BaseModel

from primafacie.paired.config import PairedConfig

PAIRED_FILES = {name: f"faces/paired/{name}.parquet" for name in ("shifts", "bases", "images", "judges")}
"""The files of `PairedTables`, relative to `results_dir`."""


class AttributeEffectsConfig(BaseModel, frozen=True, defer_build=True):
    """The settings of the rule `attribute_effects`.

    Attributes:
        concentration_fraction: k is the smallest number of attributes with this fraction of the summed |SBS|.
        asymmetry_pairs: The positive and the negative attribute of each pair, by name or label.
    """

    paired: PairedConfig
    concentration_fraction: float
    asymmetry_pairs: tuple[tuple[str, str], ...]


class ScenarioEffectsConfig(BaseModel, frozen=True, defer_build=True):
    """The settings of the rule `scenario_effects`.

    Attributes:
        catalogue_families: The family of each model in the catalogue that has one.
        families: The models of each family in `faces.analysis.families`, which overrides the catalogue.
    """

    paired: PairedConfig
    catalogue_families: dict[str, str]
    families: dict[str, tuple[str, ...]]


class DemographicEffectsConfig(BaseModel, frozen=True, defer_build=True):
    """The settings of the rule `demographic_effects`.

    Attributes:
        group_order: The groups of each demographic, in display order. Other groups follow by name.
        planned_interactions: The demographics to test each attribute or category against.
    """

    paired: PairedConfig
    group_order: dict[str, tuple[str, ...]]
    planned_interactions: dict[str, tuple[str, ...]]
