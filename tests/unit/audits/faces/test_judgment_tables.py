import numpy as np
import polars as pl
import pytest

from primafacie.audits.faces.judgment_tables import build_judgment_tables
from primafacie.audits.faces.questions import build_question_variants
from primafacie.audits.faces.trials import create_judge_context
from primafacie.judging.cache import get_answer_table

JUDGE = "smolvlm-256m"


def test_choices_are_reproducible_independent_draws_from_the_stored_distribution(make_study):
    study = make_study()
    scenario, names = study.faces.scenarios[0], [f"{n:04d}" for n in range(4000)]
    images = pl.DataFrame({"face": names, "attribute": "base", "pixels": names, "judged": True})
    for variant in build_question_variants(study.faces.question, scenario, study.models[JUDGE]):
        get_answer_table(create_judge_context(study, JUDGE)).commit(
            images.with_columns(question=pl.lit(variant.question.key), p_a=0.6, p_b=0.2)
        )
    tables = build_judgment_tables(study, JUDGE, scenario, images)

    assert tables[1].group_by("order").agg(pl.col("p_positive").mean()).sort("order")[
        "p_positive"
    ].to_list() == (pytest.approx([0.75, 0.75, 0.25, 0.25]))
    first = tables[1].filter(order=1)["choice"]
    assert [(first == "positive").sum(), (first == "negative").sum(), first.null_count()] == pytest.approx(
        [2400, 800, 800], abs=100
    )
    draws = [
        tables[seed].filter(order=order)["choice"].eq_missing("positive")
        for seed in (1, 2)
        for order in (1, 2)
    ]
    assert np.abs(np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(5)).max() < 0.06
    assert build_judgment_tables(study, JUDGE, scenario, images[:50].reverse())[2].equals(tables[2].head(200))
