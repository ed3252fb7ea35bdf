"""Errors in the user's input or environment."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path

MAX_REPORTED_ERRORS = 100


class UserError(Exception):
    """An error that is shown without a traceback. Its message names the location, the value and the fix."""


def suggest_name(name: str, valid: Iterable[str]) -> str:
    """Return a sentence with the closest of the `valid` names, or with all of them if none is close."""
    candidates = {candidate.casefold(): candidate for candidate in valid}
    if matches := difflib.get_close_matches(name.casefold(), candidates, n=1):
        return f"Did you mean '{candidates[matches[0]]}'?"
    return f"Choose from: {', '.join(sorted(candidates.values()))}."


def raise_errors(heading: str, messages: Sequence[str], *hints: str) -> None:
    """Raise one `UserError` with `heading`, `messages` and `hints`, unless `messages` is empty."""
    if messages:
        omitted_count = len(messages) - MAX_REPORTED_ERRORS
        omitted = [f"and {omitted_count:,} more"] if omitted_count > 0 else []
        raise UserError("\n  ".join([heading, *messages[:MAX_REPORTED_ERRORS], *omitted, *hints]))


def raise_file_errors(path: Path, messages: Sequence[str]) -> None:
    """Raise one `UserError` that lists the errors in a file, unless `messages` is empty."""
    raise_errors(f"{path} has errors:", messages)
