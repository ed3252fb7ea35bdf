"""The variants of the attribute effects in the table `faces_sensitivity`."""

from enum import StrEnum


class SensitivityAnalysis(StrEnum):
    """The values of its column `analysis`."""

    MAIN = "main"
    AGAINST_BASE = "against the base"
    WITH_FAILED_EDITS = "with failed edits"
    VERIFIED_IDENTITY = "verified identity only"
