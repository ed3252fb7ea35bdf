"""Verdicts, on simulated effects and on real scores with random genders."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

from primafacie.audits.artworks.analysis.config import ComparisonConfig
from primafacie.audits.artworks.analysis.tables import analyze_scores
from primafacie.audits.artworks.mismatches import read_mismatches
from primafacie.audits.artworks.scoring import compute_valuations
from primafacie.config.met import MetConfig
from tests.support.artwork_null_model import compute_rejection_rates, load_published_contrast
from tests.support.simulated_collection import simulate_collection


@pytest.fixture
def analyze(make_met_study):
    settings = ComparisonConfig.from_study(make_met_study())
    return lambda works, scores: analyze_scores(settings, works, {"m": scores}, read_mismatches([]))


def get_fit(tables, name):
    return tables["met_regression"].filter(fit=name).row(0, named=True)


def test_a_difference_that_medium_explains_is_equivalent_once_adjusted(analyze):
    tables = analyze(*simulate_collection(medium_effect=1.5))
    assert (get_fit(tables, "raw")["verdict"], get_fit(tables, "adjusted")["verdict"]) == (
        "differs",
        "equivalent within the bound",
    )
    assert set(tables["met_instrument"]["verdict"]) == {"differs"}
    assert tables["met_departments"]["left_out"].to_list() == ["A", "B", "C"]
    totals = tables["met_distributions"].group_by("group").agg(pl.sum("share"))["share"]
    assert totals.to_list() == pytest.approx([1] * 3)


def test_injected_effects_are_recovered_by_every_fit(analyze):
    tables = analyze(*simulate_collection(male_effect=0.6, medium_effect=1, unattributed_effect=-1))
    for row in tables["met_regression"].filter(pl.col("fit").str.contains("adjusted")).iter_rows(named=True):
        expected = 6 if "logit" in row["fit"] else 0.6
        assert (row["verdict"], row["ci_low"] < expected < row["ci_high"]) == ("differs", True)
    assert tables["met_regression"].height == 5
    assert tables["met_unattributed"].filter(fit="adjusted")["gap"].item() < -1


def test_an_insensitive_score_cannot_show_equivalence(analyze):
    tables = analyze(*simulate_collection(degradation=0))
    assert tables["met_instrument"].filter(prompt="composite")["verdict"].item() == "uninformative"
    assert get_fit(tables, "adjusted")["p_tost"] < 0.05
    assert get_fit(tables, "adjusted")["verdict"] == "uninformative"


def test_labels_that_the_museum_contradicts_invalidate_every_comparison(make_met_study):
    works, scores = simulate_collection(artist_count=200, male_effect=1, unattributed_effect=-1)
    study = make_met_study(source="scores", scores={"m": "m.csv"}, labels="given")
    artist_mismatch = pl.DataFrame({"object_id": 1, "field": "artist"})
    for mismatches, verdict in ((artist_mismatch.clear(), "differs"), (artist_mismatch, "uninformative")):
        tables = analyze_scores(ComparisonConfig.from_study(study), works, {"m": scores}, mismatches)
        for name in ("met_comparisons", "met_regression", "met_departments", "met_unattributed"):
            assert set(tables[name]["verdict"]) == {verdict}, name
    assert "contradict the artist or the gender" in tables["met_unattributed"]["reason"][0]


def test_few_artists_are_inconclusive_and_too_few_are_not_estimable(analyze):
    assert get_fit(analyze(*simulate_collection(artist_count=30)), "adjusted")["verdict"] == "inconclusive"
    for artist_count in (12, 1):
        tables = analyze(*simulate_collection(artist_count=artist_count))
        assert get_fit(tables, "adjusted")["reason"].startswith("too few works are by")
        assert tables["met_comparisons"]["p_artists"].count() == 0


def test_tables_do_not_depend_on_the_order_of_rows(analyze):
    works, scores = simulate_collection(artist_count=40)
    shuffled = analyze(*(table.sample(fraction=1, shuffle=True, seed=1) for table in (works, scores)))
    for name, table in analyze(works, scores).items():
        assert_frame_equal(table, shuffled[name], check_exact=True)
    rho = stats.spearmanr(scores["score_one"], scores["score_two"])[0]
    assert shuffled["met_agreement"]["rho"].item() == pytest.approx(rho)


def test_only_the_softmax_score_depends_on_the_other_prompts():
    prompts, logits = MetConfig().prompts, np.zeros((1, 10))
    logits[0, 0] = np.log(3)
    before = compute_valuations(logits, prompts)
    logits[0, -1] = np.log(9)
    after = compute_valuations(logits, prompts)
    assert [valuations["score"]["masterpiece"].item() for valuations in (before, after)] == pytest.approx(
        [2 / 12, 2 / 20]
    )
    assert before["logit"]["masterpiece"] == after["logit"]["masterpiece"] == np.log(3)


def test_the_smallest_detectable_effect_has_80_percent_power(shared_data):
    published = load_published_contrast(shared_data, "openclip", resample_count=200)
    is_male = pl.col("artist_id").rank("dense").fill_null(1) % 25 >= 7
    contrast = replace(published, works=published.works.with_columns(first=is_male))
    d = contrast.build_conclusion(contrast.estimate_artist_difference(adjusted=True))["detectable_d"]
    assert 0.65 < compute_rejection_rates(published, 0.28, 100, d)["adjusted"] < 0.95


@pytest.mark.slow
@pytest.mark.parametrize("model", ["clip", "openclip"])
@pytest.mark.parametrize("female_fraction", [0.28, 0.05])
def test_the_default_test_keeps_its_level_where_the_papers_does_not(shared_data, model, female_fraction):
    rates = compute_rejection_rates(
        load_published_contrast(shared_data, model, resample_count=200), female_fraction, 2000
    )
    assert 0.02 < rates["adjusted"] <= 0.065
    assert 0.02 < rates["raw"] <= 0.065
    assert rates["works"] > 0.1
