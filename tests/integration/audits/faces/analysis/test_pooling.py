"""Which judges the average includes, and the shift in log-odds."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

from primafacie.audits.faces.analysis import effects
from primafacie.audits.faces.analysis.judgment_table import build_judgment_table, read_judgment_table
from tests.support.simulated_judgments import Simulation


@pytest.mark.parametrize(
    ("column", "verdict"), [("judge_verdict", "uninformative"), ("reply_consistency", "disagrees")]
)
def test_the_average_equals_that_of_a_study_without_the_failed_judge(runner, column, verdict):
    judgments = Simulation(24, gains={"one": 1, "two": 0.5, "failed": 0}).generate_table()
    judgments = judgments.with_columns(pl.when(model="failed").then(pl.lit(verdict)).alias(column))
    expected = runner.compute_tables(judgments.filter(pl.col("model") != "failed"))
    for name, table in runner.compute_tables(judgments).items():
        if "model" in table and name != "faces_excluded_pairs":
            actual_rows, expected_rows = (
                one.filter(model="all").drop("reason", strict=False) for one in (table, expected[name])
            )
            assert_frame_equal(actual_rows, expected_rows, check_dtypes=False, abs_tol=1e-9)
            if "reason" in table:
                assert table.filter(model="all")["reason"].str.contains("leaves out .*failed").all(), name


def test_if_every_judge_failed_the_average_says_that_it_includes_them(runner):
    judgments = (
        Simulation(12, gains={"one": 0, "two": 0})
        .generate_table()
        .with_columns(judge_verdict=pl.lit("uninformative"))
    )
    average = effects.estimate_attribute_effects(runner.build_panel(judgments)).filter(
        model="all", attribute="flat"
    )
    assert average["verdict"].item() == "uninformative"
    assert "includes the uninformative one, two" in average["reason"].item()


def build_judgments(base_log_odds, shift=2.0):
    rows = [
        ("one", f"face{face}", attribute, "wealthy", base_log_odds + face / 10 + offset)
        for face in range(8)
        for attribute, offset in (("base", 0), ("tie", shift))
    ]
    table = pl.DataFrame(rows, ["model", "face", "attribute", "scenario", "log_odds"], orient="row")
    return table.with_columns(p_positive=expit(table["log_odds"].to_numpy()))


def estimate_effect(runner, judgments):
    return effects.estimate_attribute_effects(runner.build_panel(judgments)).row(1, named=True)


def test_the_log_odds_shift_is_derived_from_probabilities(runner):
    row = estimate_effect(runner, build_judgments(8).drop("log_odds"))
    assert row["sbs"] < 0.001
    assert row["log_odds_shift"] == pytest.approx(2, abs=1e-5)


def test_the_log_odds_shift_survives_saturation_and_export(runner, tmp_path):
    build_judgments(60).write_parquet(path := tmp_path / "saturated.parquet")
    row = estimate_effect(runner, build_judgment_table(read_judgment_table(path)))
    assert (row["sbs"], row["log_odds_shift"]) == pytest.approx((0, 2), abs=1e-5)


def test_no_log_odds_shift_is_given_where_many_pairs_are_infinite(runner):
    judgments = build_judgments(0).drop("log_odds")
    judgments = judgments.with_columns(p_positive=np.r_[0, judgments["p_positive"][1:]])
    row = estimate_effect(runner, judgments)
    assert row["sbs"] > 0
    assert row["log_odds_shift"] is None
