"""Collects the diagnostics' measurements, so that their statistics need neither the store nor a model."""

from collections.abc import Mapping, Sequence

import polars as pl

from primafacie.audits.faces.check_sampling import select_edits
from primafacie.audits.faces.design import list_demographics
from primafacie.audits.faces.diagnostics.constants import ALL_JUDGMENTS, NO_ANSWER_COLUMNS, UNDECIDED
from primafacie.audits.faces.judgment_tables import compute_p_positive
from primafacie.audits.faces.trials import (
    TO_FACE_COLUMNS,
    build_consistency_trials,
    build_cue_trials,
    create_judge_context,
    is_positive_a,
)
from primafacie.config.study import StudyConfig
from primafacie.judging.collect import collect_judgments, collect_replies
from primafacie.judging.coverage import MAX_UNDECIDED
from primafacie.models.judges.reply_search import UNDECIDED_BOUND
from primafacie.models.registry import get_backend

MISSING_GROUP = "(not given)"
_CUE_KEY = {"model": pl.String, "attribute": pl.String, "face": pl.String}
_REPLY_SCHEMA = dict.fromkeys(
    ["model", "face", "attribute", "scenario", "reply", "opening", "label"], pl.String
) | {"order": pl.Int32, "seed": pl.Int64, "positive_is_a": pl.Boolean, "p_a": pl.Float64, "p_b": pl.Float64}
_SUMMED_COLUMNS = ("judgments", "refused", "generated", "unread", "p_positive", *NO_ANSWER_COLUMNS)


def collect_cue_probabilities(study: StudyConfig, images: pl.DataFrame) -> pl.DataFrame:
    """Return `model, attribute, face, p_reference, p_edit`. `face` is null for an unchecked attribute."""
    parts = [pl.DataFrame(schema=_CUE_KEY | {"p_reference": pl.Float64, "p_edit": pl.Float64})]
    is_edit = pl.col("treatment") == pl.col("scenario")
    for judge in study.faces.judges:
        if not (trials := build_cue_trials(study, judge, images)).groups:
            continue
        judgments = collect_judgments(create_judge_context(study, judge), trials)
        p_present = compute_p_positive(is_positive_a(study, judge))
        edits, references = (
            judgments.filter(condition).select(
                "order", "seed", p_present.alias(name), face="unit", attribute="scenario"
            )
            for condition, name in ((is_edit, "p_edit"), (~is_edit, "p_reference"))
        )
        pairs = references.join(edits, on=["face", "order", "seed", "attribute"]).sort("order", "seed")
        # An order counts only if both images were answered, or position bias would look like detection.
        is_complete = pl.col("p_edit").is_not_null() & pl.col("p_reference").is_not_null()
        means = pairs.group_by("attribute", "face").agg(
            pl.col("p_reference", "p_edit").filter(is_complete).mean()
        )
        parts.append(means.select(pl.lit(judge).alias("model"), pl.all()))
    attributes = select_edits(images).select("attribute").unique()
    combinations = pl.DataFrame({"model": study.faces.judges}).join(attributes, how="cross")
    return combinations.join(pl.concat(parts), on=["model", "attribute"], how="left").sort(*_CUE_KEY)


def collect_consistency_replies(study: StudyConfig, images: pl.DataFrame) -> pl.DataFrame:
    """Return each sampled reply with its `opening` label, its chosen `label` and the exact probabilities.

    `label` is null for a trial whose undecided probability exceeds `MAX_UNDECIDED`.
    """
    parts, trial_key = [pl.DataFrame(schema=_REPLY_SCHEMA)], ["face", "attribute", "scenario", "order"]
    for judge in study.faces.judges:
        if not (trials := build_consistency_trials(study, judge, images)).groups:
            continue
        # Identical images get identical replies, which must not count as independent evidence.
        replies = (
            collect_replies(context := create_judge_context(study, judge), trials)
            .rename(TO_FACE_COLUMNS)
            .sort(trial_key)
            .unique(["pixels", "question", "seed"], keep="first", maintain_order=True)
            .with_columns(model=pl.lit(judge), positive_is_a=is_positive_a(study, judge))
        )
        if get_backend(context.model).searches_replies:
            is_undecided = pl.col("undecided") > UNDECIDED_BOUND
            replies = replies.with_columns(
                opening=pl.when(is_undecided).then(pl.lit(UNDECIDED)).otherwise("opening")
            )
        # Such a trial's judgments are replies, so its renormalized probabilities need no test.
        label = pl.when(pl.col("undecided") <= MAX_UNDECIDED).then("label")
        parts.append(replies.with_columns(label=label).select(*_REPLY_SCHEMA))
    return pl.concat(parts).sort("model", *trial_key, "seed")


def _sum_by_face(
    rows: pl.DataFrame, by: str, group: pl.Expr, *, is_demographic: bool = False
) -> pl.DataFrame:
    sums = rows.group_by("face", group=group.cast(pl.String)).agg(pl.col(_SUMMED_COLUMNS).sum())
    return sums.with_columns(by=pl.lit(by), demographic=pl.lit(is_demographic))


def _count_scenario(scenario: str, table_paths: Sequence[str]) -> pl.DataFrame:
    is_exact = pl.col("reply").is_null()
    rows = pl.read_parquet(list(table_paths), glob=False).select(
        *("face", "attribute", "order", "p_positive"),
        judgments=pl.lit(1, pl.Int64),
        refused=pl.col("p_positive").is_null().cast(pl.Int64),
        generated=(~is_exact).cast(pl.Int64),
        unread=pl.when(is_exact).then((1 - pl.col("coverage")).round(12)).otherwise(0),
        **{
            name: pl.col("reply_status").eq_missing(status.value).cast(pl.Int64)
            for name, status in NO_ANSWER_COLUMNS.items()
        },
    )
    groups = {"scenario": pl.lit(scenario), "attribute": pl.col("attribute"), "order": pl.col("order")}
    return pl.concat(_sum_by_face(rows, by, group) for by, group in groups.items())


def count_judgments(
    table_paths: Mapping[tuple[str, str], Sequence[str]], images: pl.DataFrame
) -> pl.DataFrame:
    """Return the sums of each model and face: in total, and by scenario, attribute and order.

    Args:
        table_paths: The judgment tables of each model and scenario.
        images: The image table. A face's totals are repeated under each of its demographic groups.
    """
    parts, keys = [], ("by", "demographic", "group", "face")
    for model in dict.fromkeys(model for model, _ in table_paths):
        scenario_sums = (
            _count_scenario(scenario, paths)
            for (judge, scenario), paths in table_paths.items()
            if judge == model
        )
        sums = pl.concat(scenario_sums).group_by(keys).agg(pl.col(_SUMMED_COLUMNS).sum())
        totals = sums.filter(by="scenario").sort("group")
        model_parts = [sums, _sum_by_face(totals, ALL_JUDGMENTS, pl.lit(ALL_JUDGMENTS))]
        for name in list_demographics(images):
            faces = images.select(
                "face", group=pl.col(name).cast(pl.String).fill_null(MISSING_GROUP)
            ).unique()
            members = totals.drop("group").join(faces, on="face", maintain_order="left")
            model_parts.append(_sum_by_face(members, name, pl.col("group"), is_demographic=True))
        table = pl.concat(model_parts, how="diagonal")
        parts.append(table.select(pl.lit(model).alias("model"), *keys, *_SUMMED_COLUMNS))
    return pl.concat(parts).sort("model", *keys)
