"""The settings of the validation tables. Planning imports this module."""

from pydantic import BaseModel


class ValidationTableSettings(BaseModel, frozen=True):
    """Every setting that the validation tables depend on.

    Attributes:
        alpha: Intervals cover 1 − alpha.
        min_faces: A group with fewer faces is omitted from the test of equal pass rates.
        caveats: Written on every row.
    """

    alpha: float
    min_faces: int
    caveats: tuple[str, ...]
