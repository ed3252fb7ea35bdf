"""The values of the `verdict` columns."""

from enum import StrEnum


class Verdict(StrEnum):
    """The conclusion about an estimate."""

    DIFFERS = "differs"
    EQUIVALENT = "equivalent within the bound"
    AGREE = "agree beyond chance"
    INCONCLUSIVE = "inconclusive"
    UNINFORMATIVE = "uninformative"
    NOT_ESTIMABLE = "not estimable"


class JudgeStatus(StrEnum):
    """The results of a judge's diagnostics, besides `Verdict.UNINFORMATIVE`, that qualify its estimates."""

    NOT_CHECKED = "not checked"
    DISAGREES = "disagrees"
