"""Adds multiplicity corrections, verdicts and reasons to tables of estimates."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import polars as pl
import polars.selectors as cs

from primafacie.paired.judgments import ALL_MODELS
from primafacie.paired.panel import Panel
from primafacie.stats.multiplicity import adjust_benjamini_hochberg
from primafacie.stats.verdicts import Verdict
from primafacie.tables.expressions import join_labels, label_when

ROTATION_BIAS_REASON = "rotated orders would bias it"


class JudgeNote(StrEnum):
    """The parts of a `reason` that concern the judge, and so apply to all of its rows."""

    UNINFORMATIVE = "this judge is uninformative, so the absence of a shift means nothing"
    INCONSISTENT = "this judge's replies contradict the probabilities"
    NOT_CHECKED = "whether the judge sees the cues was not checked"


class _Pooling(StrEnum):
    INCLUDED = "includes"
    EXCLUDED = "leaves out"


def _describe_average(text: str) -> str:
    return f"the average {text}"


def is_judge_note(note: str) -> bool:
    """Return whether `note`, one part of a `reason`, is a `JudgeNote` or comes from `describe_pooling`."""
    return note in JudgeNote or note.startswith(tuple(map(_describe_average, _Pooling)))


def _is_row_of(models: Sequence[str], *, include_average: bool) -> pl.Expr:
    return pl.col("model").is_in([*models, *[ALL_MODELS] * include_average])


def is_affected_by(panel: Panel, models: Sequence[str]) -> pl.Expr:
    """Select the rows of `models`, and those of the average if it includes any of them."""
    return _is_row_of(models, include_average=not set(models).isdisjoint(panel.pooled_models))


def is_rotated(panel: Panel) -> pl.Expr:
    """Select the rows that depend on a model that was asked only some orders for each unit."""
    return is_affected_by(panel, panel.list_models(pl.col("rotated")))


def describe_pooling(panel: Panel) -> pl.Expr:
    """Return a note for the average's rows that names the models that failed a diagnostic."""
    parts = [
        f"{pooling} {template.format(', '.join(names))}"
        for template, failed_models in (
            ("the uninformative {}", panel.uninformative_models),
            ("{}, whose replies contradict the probabilities", panel.inconsistent_models),
        )
        for pooling, is_pooled in ((_Pooling.INCLUDED, True), (_Pooling.EXCLUDED, False))
        if (names := [name for name in failed_models if (name in panel.pooled_models) == is_pooled])
    ]
    return label_when(_is_row_of([], include_average=bool(parts)), _describe_average(" and ".join(parts)))


def add_q_values(
    table: pl.DataFrame, p_column: str = "p", q_column: str = "q", by: Sequence[str] = ("model",)
) -> pl.DataFrame:
    """Insert `q_column` after `p_column`: its Benjamini–Hochberg adjustment within each group of `by`."""
    p, q = table[p_column].cast(pl.Float64).to_numpy(), np.full(table.height, np.nan)
    for rows in table.with_row_index("_row").group_by(by).agg("_row")["_row"]:
        q[rows.to_numpy()] = adjust_benjamini_hochberg(p[rows.to_numpy()])
    return table.insert_column(table.get_column_index(p_column) + 1, pl.Series(q_column, q, nan_to_null=True))


def add_verdicts(
    panel: Panel, table: pl.DataFrame, differs: pl.Expr, *notes: pl.Expr, equivalent: pl.Expr | None = None
) -> pl.DataFrame:
    """Add `verdict` and `reason`, and drop the columns that start with an underscore.

    Args:
        panel: Supplies the results of the models' diagnostics.
        table: Has `model`, `_not_estimable_reason` and `_note`.
        differs: Selects the rows with a significant effect.
        *notes: Nullable text to add to the reason of an estimable row.
        equivalent: Selects the rows whose effect is negligible.
    """
    uninformative, not_estimable_reason = panel.uninformative_models, pl.col("_not_estimable_reason")
    is_average_uninformative = set(panel.pooled_models) <= set(uninformative)
    verdict = pl.coalesce(
        label_when(not_estimable_reason.is_not_null(), Verdict.NOT_ESTIMABLE.value),
        label_when(differs, Verdict.DIFFERS.value),
        label_when(
            _is_row_of(uninformative, include_average=is_average_uninformative), Verdict.UNINFORMATIVE.value
        ),
        pl.lit(None, pl.String) if equivalent is None else label_when(equivalent, Verdict.EQUIVALENT.value),
        pl.lit(Verdict.INCONCLUSIVE.value),
    )
    judge_notes = join_labels(
        label_when(_is_row_of(uninformative, include_average=False), JudgeNote.UNINFORMATIVE.value),
        label_when(
            _is_row_of(panel.inconsistent_models, include_average=False), JudgeNote.INCONSISTENT.value
        ),
    )
    estimable_notes = pl.when(not_estimable_reason.is_null()).then(join_labels(*notes, judge_notes))
    reason = join_labels(not_estimable_reason, pl.col("_note"), estimable_notes, describe_pooling(panel))
    return table.with_columns(verdict=verdict, reason=reason).drop(cs.starts_with("_"))
