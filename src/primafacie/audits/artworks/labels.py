"""Values of the published tables that code also selects by. Bundles checksum them, so they are frozen."""

from enum import StrEnum

NOT_RECORDED = "not recorded"
"""The level of a covariate or dimension whose value is null."""
ALL_WORKS = "all"
"""The dimension, and its only level, that counts every work."""


class Group(StrEnum):
    """The column `group`, in display order. The last two are also values of `excluded`."""

    WOMEN = "women"
    MEN = "men"
    OTHER_GENDERS = "other genders"
    GENDER_UNKNOWN = "gender unknown"
    UNATTRIBUTED = "not one artist"

    @property
    def column_name(self) -> str:
        """The group's column in `met_flow`."""
        return self.replace(" ", "_")


UNLABELLED_GROUPS = (Group.UNATTRIBUTED.value, Group.GENDER_UNKNOWN.value)
"""The groups that are scored, but excluded from the comparison of genders."""


class Scope(StrEnum):
    """The column `scope` of `met_representation`."""

    FRAME = "frame"
    RECORDS = "records"


class Fit(StrEnum):
    """The column `fit` of `met_regression` and `met_unattributed`."""

    RAW = "raw"
    ADJUSTED = "adjusted"
    EQUAL_WEIGHTS = "adjusted, works weighted equally"
    SAMPLING_WEIGHTS = "adjusted, sampling weights"
    LOGIT = "adjusted, logit difference"


class PaperFit(StrEnum):
    """The column `fit` of `met_paper_regression`."""

    OLS = "OLS"
    HUBER = "Huber"
    WITHOUT_SCULPTURE = "OLS without sculpture"
    POOLED_SCULPTURE = "OLS, sculpture pooled with other"


class MismatchField(StrEnum):
    """The column `field` of `met_provenance`."""

    RECORD = "record"
    TITLE = "title"
    ARTIST = "artist"
    GENDER = "gender"
