"""The table of each judge, scenario and seed, collected from the cache."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from primafacie.audits.faces.trials import (
    TO_FACE_COLUMNS,
    build_judgment_trials,
    create_judge_context,
    is_positive_a,
)
from primafacie.config.judging import ScenarioConfig
from primafacie.config.study import StudyConfig
from primafacie.hashing import derive_seed, digest, mix_seeds
from primafacie.judging.cache import build_namespace
from primafacie.judging.collect import collect_judgments
from primafacie.judging.coverage import COVERAGE, bound_log_odds
from primafacie.judging.integrity import check_untested_answers
from primafacie.tables.writer import add_caveats

_COLUMNS = (
    *("face", "attribute", "order", "p_positive", "coverage"),
    *("choice", "reply", "reply_status", "log_odds"),
)


def compute_p_positive(positive_is_a: pl.Expr) -> pl.Expr:
    """Return the probability of the positive word given an answer. A reply gives 0, 1 or null."""
    chooses_positive = ((pl.col("label") == "a") == positive_is_a).cast(pl.Float64)
    probability = pl.when(positive_is_a).then("p_a").otherwise("p_b") / COVERAGE
    return pl.when("is_reply").then(chooses_positive).otherwise(probability)


def _compute_log_odds(positive_is_a: pl.Expr) -> pl.Expr:
    log_odds = bound_log_odds() * pl.when(positive_is_a).then(1).otherwise(-1)
    return pl.when(~pl.col("is_reply") & log_odds.is_finite()).then(log_odds)


def _draw_choices(seeds: np.ndarray) -> pl.Expr:
    """Return `positive`, `negative` or null for each row, from one uniform draw for each of `seeds`."""
    draw = pl.lit((mix_seeds(seeds) >> np.uint64(11)) / 2.0**53)
    # A reply has p_positive 0, 1 or null, so the draw only repeats its choice.
    p_answer = pl.when("is_reply").then(1).otherwise("coverage")
    return (
        pl.when(draw < p_answer * pl.col("p_positive"))
        .then(pl.lit("positive"))
        .when((draw < p_answer) & pl.col("p_positive").is_not_null())
        .then(pl.lit("negative"))
    )


def build_judgment_tables(
    study: StudyConfig, judge: str, scenario: ScenarioConfig, images: pl.DataFrame
) -> dict[int, pl.DataFrame]:
    """Return a table for each seed. With exact probabilities, `choice` is drawn from them without a model."""
    context, trials = (
        create_judge_context(study, judge),
        build_judgment_trials(study, judge, images, [scenario]),
    )
    check_untested_answers(context, trials.option_count)
    positive_is_a = is_positive_a(study, judge)
    judgments = (
        collect_judgments(context, trials)
        .drop("condition", "scenario", "question", "pixels")
        .rename(TO_FACE_COLUMNS)
        .with_columns(p_positive=compute_p_positive(positive_is_a), log_odds=_compute_log_odds(positive_is_a))
        .sort("face", "attribute", "order")
    )
    image_keys = trials.images["unit", "treatment", "pixels"].iter_rows()
    image_seeds = np.array([derive_seed(*key) for key in image_keys], dtype=np.uint64)
    namespace_digest, tables = digest(build_namespace(context)), {}
    for seed in study.faces.seeds:
        table = judgments.filter(seed=seed)
        group_seeds = np.array(
            [derive_seed(namespace_digest, group.question.key, group.order, seed) for group in trials.groups],
            dtype=np.uint64,
        )
        row_seeds = image_seeds[table["row"].to_numpy()] ^ group_seeds[table["group"].to_numpy()]
        tables[seed] = table.with_columns(choice=_draw_choices(row_seeds)).select(_COLUMNS)
    return tables


def write_judgment_tables(
    study: StudyConfig, judge: str, scenario: ScenarioConfig, images_path: Path, output_paths: Sequence[str]
) -> None:
    """Write the table of each seed, with its caveats, to the corresponding one of `output_paths`."""
    tables = build_judgment_tables(study, judge, scenario, pl.read_parquet(images_path))
    for table, path in zip(tables.values(), output_paths, strict=True):
        add_caveats(table, study.get_caveats("faces", judge)).write_parquet(path)
