"""Formats values for the HTML report and for LaTeX tables."""

from collections.abc import Sequence
from typing import Any

import polars as pl

MAX_CHARACTERS = 400
_LISTED_NAME_COUNT = 5


def format_cell(value: Any) -> str:
    """Return a table cell as text: floats with three significant digits, and long text truncated."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    text = str(value)
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 1] + "…"


def format_name_list(names: Sequence[str] | pl.Series) -> str:
    """Return the first five `names`, separated by commas, and the number of the others."""
    suffix = f" and {len(names) - _LISTED_NAME_COUNT} more" if len(names) > _LISTED_NAME_COUNT else ""
    return ", ".join(names[:_LISTED_NAME_COUNT]) + suffix
