"""A small or damaged study gives numbers or reasons, and never a crash."""

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from primafacie.config.stimuli import NO_CHANGE
from primafacie.errors import UserError
from primafacie.stats.verdicts import Verdict
from tests.support.analysis_fixtures import GRID, check_publishable, get_row
from tests.support.simulated_judgments import Simulation


@pytest.mark.filterwarnings("error", "default::ResourceWarning")
def test_the_smallest_study_is_not_estimable_throughout(runner):
    tables, findings = check_publishable(
        runner, Simulation(2, {"hat": 0.1}, {"m": 1}, ["s"], 1, {}).generate_table()
    )
    assert set(tables["faces_attribute_effects"]["reason"]) == {"2 faces, and 6 are needed"}
    assert {finding.verdict for finding in findings} == {Verdict.NOT_ESTIMABLE}


@pytest.mark.filterwarnings("error", "default::ResourceWarning")
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    faces=st.sampled_from([14, 7, 1, 6]),
    names=st.lists(
        st.sampled_from(["acne", "heavy_makeup", "007", "true", NO_CHANGE]), min_size=1, unique=True
    ).filter(lambda names: names != [NO_CHANGE]),
    models=st.sampled_from([["gemma-3-12b", "gemma-4-e4b"], ["1"], ["a", "b", "c"]]),
    scenarios=st.sampled_from([["competent", "friendly", "x"], ["1"]]),
    grid=st.sampled_from([GRID, {}, {"count": ["1"], "value": ["x", "y"]}]),
    answers=st.sampled_from(["exact", "votes", "constant", "noiseless"]),
    refused=st.sampled_from([0, 0.6, 1]),
    dropped=st.sampled_from([0, 0.4]),
)
def test_any_small_or_damaged_study_gives_numbers_or_reasons(
    runner, faces, names, models, scenarios, grid, answers, refused, dropped
):
    simulation = Simulation(faces, dict.fromkeys(names, 0.05), dict.fromkeys(models, 1), scenarios, 2, grid)
    simulation.refusal_rate, simulation.noise = refused, 0.03 * (answers != "noiseless")
    p = pl.col("p_positive")
    table = simulation.generate_table().with_columns({"votes": p.round(), "constant": p * 0}.get(answers, p))
    kept = (np.random.default_rng(0).random(table.height) >= dropped) | (
        table["face"] == "face0001"
    ).to_numpy()
    check_publishable(runner, table.filter(kept))


@pytest.mark.filterwarnings("error", "default::ResourceWarning")
def test_a_table_without_bases_has_effects_but_no_variation(runner):
    table = Simulation(14, {"plain": 0, "hat": 0.1}, references={"hat": "plain"}).generate_table()
    tables, _ = check_publishable(runner, table.filter(pl.col("attribute") != "base"))
    assert get_row(tables["faces_attribute_effects"], model="one")["sbs"] == pytest.approx(0.1, abs=0.02)
    assert set(tables["faces_variation"]["verdict"]) == {Verdict.NOT_ESTIMABLE}


def test_a_study_of_controls_alone_is_refused(runner):
    with pytest.raises(UserError, match="Add at least one other attribute"):
        runner.build_panel(Simulation(2, {NO_CHANGE: 0}).generate_table())
