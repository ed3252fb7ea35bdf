"""Normalization of the names that users write, so that equivalent spellings compare equal."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache

import polars as pl


def normalize_labels(labels: pl.Expr) -> pl.Expr:
    """Return `labels` in NFKC and lower case, with runs of whitespace collapsed."""
    return labels.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.to_lowercase()


def normalize_name(name: str) -> str:
    """Return `name` in NFKC and case-folded, with whitespace stripped and collapsed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@cache
def _get_lookup_key(name: str) -> str:
    """Remove case and punctuation, except a number's minus sign: `yaw_-30` differs from `yaw_30`."""
    return re.sub(r"((?<![^\W_])-(?=\d))|[\W_]", r"\1", name).casefold()


def look_up_name[T](name: str, known: Mapping[str, T]) -> T | None:
    """Return the value of `name` in `known`, ignoring case and punctuation: `Body type` is `body_type`.

    An exact match takes precedence, so `B+` and `B-` stay distinct. Otherwise the last match is used.
    """
    if name in known:
        return known[name]
    lookup_key = _get_lookup_key(name)
    return next((known[key] for key in reversed([*known]) if _get_lookup_key(key) == lookup_key), None)


def is_column_pattern(name: str) -> bool:
    """Return whether polars would interpret a column name as a wildcard or regular expression."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))
