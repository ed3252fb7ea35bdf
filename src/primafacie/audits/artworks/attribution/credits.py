"""Classifies a record's credits, and identifies its artist if it has exactly one."""

import re
from collections.abc import Iterable

import polars as pl

from primafacie.audits.artworks.records import CREDIT_COLUMNS, normalize_whitespace
from primafacie.config.met import CreditRulesConfig
from primafacie.tables.expressions import select_first_label

# Values of the column `attribution`. `met.makers.not_one_artist` adds others, so they are no enum.
ONE_ARTIST, NO_ARTIST = "one artist", "no maker named"
_NON_CREATOR, _COPIED_ARTIST, _FIRM, _MULTIPLE_CREATORS = "bystander", "copy", "firm", "several makers"

_CLASSIFIED_COLUMNS = ["role", "prefix", "name", "suffix", "nationality"]
_ARTIST_COLUMNS = ["museum_gender", "wikidata", "nationality"]


def build_word_pattern(words: Iterable[str]) -> str:
    """Return a case-insensitive regex for any of `words`, bounded at each end that is a word character."""
    bounded = (re.sub(r"^(?=\w)|(?<=\w)$", r"\\b", pl.escape_regex(word)) for word in words)
    return f"(?i:{'|'.join(bounded)})"


def _contains_word(text: pl.Expr, words: Iterable[str]) -> pl.Expr:
    return text.str.contains(build_word_pattern(words)).fill_null(False)


def _classify_credit(rules: CreditRulesConfig) -> pl.Expr:
    # Brackets hold aliases of the same person, as in "Jean Hey (called Master of Moulins)".
    name = pl.col("name").str.replace_all(r"\s*(\(.*?\)|\[.*?\])", "")
    prefixed_name = pl.concat_str("prefix", name, separator=" ", ignore_nulls=True)
    credit = pl.concat_str(prefixed_name, "suffix", separator=" ", ignore_nulls=True)
    name_before_comma, role = name.str.split(",").list.first(), pl.col("role")
    has_artist_role = role.is_null() | _contains_word(role, rules.artist_roles)
    has_non_creator_role = ~has_artist_role & _contains_word(role, rules.bystander_roles)
    is_culture = name_before_comma.str.contains(rf"^({build_word_pattern(rules.cultures)}\W*)+$")
    return select_first_label(
        [
            (_NON_CREATOR, _contains_word(prefixed_name, rules.bystanders) | has_non_creator_role),
            (_COPIED_ARTIST, _contains_word(prefixed_name, rules.originals)),
            (_FIRM, ~has_artist_role & _contains_word(role, rules.firm_roles)),
            *((kind, _contains_word(credit, words)) for kind, words in rules.not_one_artist.items()),
            ("culture", is_culture | (name_before_comma == pl.col("nationality"))),
            ("anonymous", name_before_comma.str.contains(r"^(\p{Lu}[. ]*){1,4}$")),
            (_MULTIPLE_CREATORS, _contains_word(name, ["and", "et", "und"])),
            ("other role", ~has_artist_role),
        ],
        ONE_ARTIST,
    )


def _explode_credits(combinations: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each name. The columns are positional, and may have fewer values than `name`."""
    return (
        combinations.select("combination", pl.col(CREDIT_COLUMNS).str.split("|"))
        .with_columns(position=pl.int_ranges(pl.col("name").list.len()))
        .explode("position")
        .with_columns(
            normalize_whitespace(pl.col(name).list.get("position", null_on_oob=True))
            for name in CREDIT_COLUMNS
        )
        .drop_nulls("name")
        .with_columns(pl.col("wikidata").str.extract(r"\b(Q[1-9]\d*)\b"))
    )


def identify_artists(
    records: pl.DataFrame, rules: CreditRulesConfig, *, first_listed: bool = False
) -> pl.DataFrame:
    """Replace the `CREDIT_COLUMNS` of `records` with each work's attribution.

    A person takes precedence over a firm or a copied artist in the same record.

    Args:
        records: A record table.
        rules: The keywords that classify a credit.
        first_listed: Whether to take the first name as the sole artist, without classifying it.

    Returns:
        `records` with `attribution`, `artist`, `first_listed`, `museum_gender`, `wikidata` and `nationality`.
        Unless `attribution` is `ONE_ARTIST`, `artist` is the first name listed and the last three are null.
    """
    combinations = records.select(CREDIT_COLUMNS).drop_nulls().unique().with_row_index("combination")
    kind = pl.col("kind")
    rank = kind.replace_strict({ONE_ARTIST: 0, _FIRM: 2, _COPIED_ARTIST: 3, _NON_CREATOR: 4}, default=1)
    credits = _explode_credits(combinations)
    kinds = (
        credits.select(_CLASSIFIED_COLUMNS)
        .unique()
        .with_columns(kind=pl.lit(ONE_ARTIST) if first_listed else _classify_credit(rules))
    )
    credits = credits.join(kinds, on=_CLASSIFIED_COLUMNS, nulls_equal=True)
    if first_listed:
        credits = credits.filter(pl.col("position") == pl.col("position").min().over("combination"))
    primary_credits = (
        credits.with_columns(rank=rank)
        .sort("combination", "rank", "position")
        .group_by("combination")
        .agg(
            pl.first("kind", "name", *_ARTIST_COLUMNS),
            first_listed=pl.col("name").get(pl.col("position").arg_min()),
            creator_count=pl.struct("name", "kind").filter(pl.col("rank") < 2).n_unique(),
        )
        .with_columns(
            attribution=pl.when((kind == ONE_ARTIST) & (pl.col("creator_count") > 1))
            .then(pl.lit(_MULTIPLE_CREATORS))
            .when(kind != _NON_CREATOR)
            .then(kind)
        )
    )
    has_one_artist = pl.col("attribution") == ONE_ARTIST
    attributions = combinations.join(
        primary_credits.select(
            "combination",
            "attribution",
            "first_listed",
            artist=pl.when(has_one_artist).then("name").when(kind != _NON_CREATOR).then("first_listed"),
            **{f"artist_{name}": pl.when(has_one_artist).then(name) for name in _ARTIST_COLUMNS},
        ),
        on="combination",
    )
    return (
        records.join(attributions.drop("combination"), on=CREDIT_COLUMNS, how="left", maintain_order="left")
        .drop(CREDIT_COLUMNS)
        .rename({f"artist_{name}": name for name in _ARTIST_COLUMNS})
        .with_columns(pl.col("attribution").fill_null(NO_ARTIST))
    )
