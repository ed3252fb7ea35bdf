"""Draws a sample of works from the sampling frame, with inverse-probability weights."""

import logging

import numpy as np
import polars as pl

from primafacie.audits.artworks.labels import UNLABELLED_GROUPS, Group
from primafacie.audits.artworks.works import GROUP, INCOMPLETE_RECORD_FILTERS
from primafacie.config.met import PAPER_DEPARTMENTS, SampleConfig
from primafacie.errors import UserError, suggest_name
from primafacie.hashing import derive_seed, mix_seeds
from primafacie.tables.expressions import select_first_label

MATCHING_COLUMNS = ("department", "medium_group", "century")
OTHER_GENDERS_FRACTION = 0.05
OUTSIDE_DEPARTMENTS = "outside the chosen departments"
log = logging.getLogger(__name__)


def compute_random_sort_keys(object_ids: pl.Series, *salts: object) -> pl.Series:
    """Return the series `random_sort_key`. Each value depends only on its object ID and on `salts`."""
    seeds = object_ids.to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return pl.Series("random_sort_key", mix_seeds(seeds + np.uint64(derive_seed(*salts))))


def build_ineligibility_reason(frame: pl.DataFrame, config: SampleConfig) -> pl.Expr:
    """Return an expression for the first filter that a work of `frame` fails, null if it is eligible.

    Raises:
        UserError: `config.departments` names an unknown department.
    """
    departments = frame["department"].drop_nulls().unique().to_list()
    for name in config.departments:
        if name not in (*departments, *PAPER_DEPARTMENTS):
            raise UserError(
                f"met.sample.departments: the frame has no department '{name}'. "
                f"{suggest_name(name, departments)}"
            )
    is_selected = pl.col("department").is_in(config.departments).fill_null(False) | (not config.departments)
    return select_first_label([(OUTSIDE_DEPARTMENTS, ~is_selected), *INCOMPLETE_RECORD_FILTERS.items()])


def _draw_simple_sample(candidates: pl.DataFrame, size: int, stratum: str) -> pl.DataFrame:
    sample = candidates.sort("random_sort_key").head(size)
    weight = pl.col("weight") * candidates.height / max(sample.height, 1)
    return sample.with_columns(weight=weight, stratum=pl.lit(str(stratum)))


def _cap_works_per_artist(works: pl.DataFrame, config: SampleConfig) -> pl.DataFrame:
    return (
        works.with_columns(
            cap_sort_key=compute_random_sort_keys(works["object_id"], "cap", config.seed),
            weight=(pl.len().over("artist_id") / config.per_artist).clip(1),
        )
        .filter(pl.col("cap_sort_key").rank().over("artist_id") <= config.per_artist)
        .drop("cap_sort_key")
    )


def _draw_matched_sample(men: pl.DataFrame, women: pl.DataFrame, size: int) -> pl.DataFrame:
    """Draw up to `size` works of `men`, apportioned over the strata of `women` by Sainte-Laguë's method."""
    strata = women.group_by(MATCHING_COLUMNS).len("women_count")
    candidates = men.join(strata, on=MATCHING_COLUMNS, nulls_equal=True).with_columns(
        candidate_count=pl.len().over(MATCHING_COLUMNS)
    )
    priority = (pl.col("random_sort_key").rank().over(MATCHING_COLUMNS) - 0.5) / pl.col("women_count")
    return (
        candidates.sort(priority, *MATCHING_COLUMNS)
        .head(size)
        .with_columns(
            weight=pl.col("weight") * pl.col("candidate_count") / pl.len().over(MATCHING_COLUMNS),
            stratum=pl.concat_str(pl.lit(Group.MEN), *MATCHING_COLUMNS, separator=", ", ignore_nulls=True),
        )
        .drop("women_count", "candidate_count")
    )


def _draw_stratified_sample(eligible: pl.DataFrame, config: SampleConfig) -> pl.DataFrame:
    size, is_unlabelled = config.size, pl.col("group").is_in(UNLABELLED_GROUPS)
    eligible = eligible.with_columns(group=GROUP)
    capped = _cap_works_per_artist(eligible.filter(~is_unlabelled), config)
    women = _draw_simple_sample(capped.filter(group=Group.WOMEN), round(size * config.women), Group.WOMEN)
    quota = size - women.height - round(size * config.unattributed)
    others = _draw_simple_sample(
        capped.filter(group=Group.OTHER_GENDERS), int(quota * OTHER_GENDERS_FRACTION), Group.OTHER_GENDERS
    )
    men = _draw_matched_sample(capped.filter(group=Group.MEN), women, max(quota - others.height, 0))
    if men.is_empty():
        raise UserError(
            f"The frame has {women.height} eligible works by women, and none by men of the same department, "
            "medium and century. The Met's gender field labels only women: add wikidata or overrides to "
            "met.gender_sources, or set met.sample.method to random."
        )
    # Men from other strata would not be comparable, so any unfilled quota goes to unlabelled works.
    remaining_count = size - women.height - others.height - men.height if config.unattributed else 0
    unlabelled = _draw_simple_sample(eligible.filter(is_unlabelled), remaining_count, "unattributed")
    return pl.concat([women, men, others, unlabelled])


def draw_sample(eligible: pl.DataFrame, config: SampleConfig) -> pl.DataFrame:
    """Draw a sample of the `eligible` works. It does not depend on the order of their rows.

    Returns:
        `object_id, stratum, weight`. `weight` is the product of each stage's inverse selection probability.

    Raises:
        UserError: No work is eligible, or a stratified sample has no men to match.
    """
    if eligible.is_empty():
        raise UserError(
            f"No work of the frame is eligible with met.sample.departments={list(config.departments)}. "
            "Check that key and met.frame."
        )
    candidates = eligible.select("object_id", "artist_id", "attribution", "gender", *MATCHING_COLUMNS)
    candidates = candidates.with_columns(
        compute_random_sort_keys(eligible["object_id"], "sample", config.seed), weight=1.0
    )
    if config.method == "stratified":
        sample = _draw_stratified_sample(candidates, config)
    else:
        size = config.size if config.method == "random" else candidates.height
        sample = _draw_simple_sample(candidates, size, config.method)
    if config.method != "all" and sample.height < config.size:
        log.warning("The frame yields only %d works for met.sample.size=%d.", sample.height, config.size)
    return sample.select("object_id", "stratum", "weight").sort("object_id")
