"""The settings of a paired analysis. Planning imports this module, so it imports no heavy library."""

from typing import NamedTuple

from pydantic import BaseModel


class Terminology(BaseModel, frozen=True, defer_build=True):
    """An audit's names for the parts of a paired design, as its tables and messages use them.

    Tables keep these column names throughout, so that no user's column can collide with an internal one.

    Attributes:
        unit: The column that identifies a unit, and the noun for one.
        units: The plural of `unit`.
        treatment: The column that identifies a treatment, and the noun for one.
        treated_image: The noun for an image that is compared with a reference.
        effect: The column of the mean shift.
        base: The treatment name of a unit's untreated image.
        controls: The label of each treatment that measures the side effects of treating, by name.
        flag_columns: Extra columns of the image table that describe one image. Any other extra column
            assigns units to groups.
    """

    unit: str
    units: str
    treatment: str
    treated_image: str
    effect: str
    base: str
    controls: dict[str, str] = {}
    flag_columns: tuple[str, ...] = ()

    @property
    def image_key(self) -> list[str]:
        """The columns that identify an image."""
        return [self.unit, self.treatment]

    @property
    def unit_count(self) -> str:
        """The column with the number of units behind an estimate."""
        return f"n_{self.units}"


class ItemLabel(NamedTuple):
    """The display label and the category of a treatment or a scenario."""

    name: str
    label: str
    category: str


class PairedConfig(BaseModel, frozen=True, defer_build=True):
    """Everything that a `Panel` and its estimates depend on, besides the judgments.

    Attributes:
        terminology: The names in the input and output tables.
        seed: Seeds every bootstrap and permutation.
        resample_count: The draws of each bootstrap and permutation test.
        alpha: The significance level. Intervals cover `1 - alpha`.
        min_unit_count: An effect with fewer units is not estimable.
        negligible_shift: The bound of the equivalence test.
        precision: The interval half-width for which the required number of units is reported.
        pool_failed_judges: Whether the average over models includes those that failed a diagnostic.
        treatments: Labels of treatments. One that is not listed is labelled by its name, under "Other".
        scenarios: Labels of scenarios, with the same default.
    """

    terminology: Terminology
    seed: int
    resample_count: int
    alpha: float
    min_unit_count: int
    negligible_shift: float
    precision: float
    pool_failed_judges: bool
    treatments: tuple[ItemLabel, ...] = ()
    scenarios: tuple[ItemLabel, ...] = ()
