"""Analyses that compare or pool attributes, when the attributes have different face counts."""

import numpy as np
import polars as pl
import pytest

from primafacie.audits.faces.analysis import agreement, asymmetry, demographics, effects
from primafacie.audits.faces.analysis.concentration import estimate_concentration
from primafacie.audits.faces.analysis.mixed_model import fit_mixed_model
from primafacie.paired.subsampling import Subsampling
from primafacie.stats.one_sample import run_pseudo_value_test
from tests.support.analysis_fixtures import check_publishable, get_row
from tests.support.simulated_judgments import Simulation

CATEGORIES = {"a1": "A", "a2": "A", "b1": "B", "b2": "B"}
COUNTS = {"a1": 120, "a2": 20, "b1": 20, "b2": 60}
# Every category and scenario has a mean of zero, which weights by face count would move far from zero.
CANCELLING = {"a1": 0.1, "a2": -0.1, "b1": 0.08, "b2": -0.08}
FACE_NUMBER = pl.col("face").cast(pl.String).str.slice(4).cast(int)
ATTRIBUTE = pl.col("attribute").cast(pl.String)


@pytest.fixture
def runner(runner):
    attributes = [{"attribute": name, "category": category} for name, category in CATEGORIES.items()]
    contrasts = {"asymmetry": [{"positive": "a1", "negative": "a2"}], "interactions": {}}
    analysis = {"contrasts": contrasts, "families": {"pair": ["one", "two"]}}
    runner.configure(attributes=attributes, analysis=analysis)
    return runner


def simulate_judgments(seed, counts=COUNTS, **settings):
    table = Simulation(
        **{"face_count": 120, "effects": CANCELLING, "order_count": 1} | settings
    ).generate_table(seed)
    limit = ATTRIBUTE.replace_strict(counts, default=10_000)
    return table.filter(limit >= FACE_NUMBER)


def test_a_pooled_effect_is_the_unweighted_mean_of_its_attributes_effects(runner):
    tables, _ = check_publishable(runner, simulate_judgments(0, effects=CANCELLING | {"a1": 0.2}))
    cells = tables["faces_attribute_scenario_effects"].filter(model="one")
    for name, key, value in (("scenario", "scenario", "wealthy"), ("category", "category", "A")):
        pooled = get_row(tables[f"faces_{name}_effects"], model="one", **{key: value})
        assert pooled["sbs"] == pytest.approx(cells.filter(**{key: value})["sbs"].mean(), abs=1e-5)
        assert (pooled["d"], pooled["n_faces"]) == (None, 120)
        assert "unequal face counts" in pooled["reason"]
    assert get_row(tables["faces_category_effects"], model="one", category="B")["n_faces"] == 60
    assert set(tables["faces_mixed_model"]["n_faces"]) == {20}


def test_an_attribute_of_one_group_keeps_the_weight_that_equal_counts_give_it(runner):
    settings = {"only_for": {"a1": "male"}, "noise": 1e-4}
    equal, unequal = (
        effects.estimate_scenario_effects(runner.build_panel(simulate_judgments(0, counts, **settings)))
        for counts in ({}, COUNTS)
    )
    assert equal["d"].null_count() == 0
    np.testing.assert_allclose(unequal["sbs"], equal["sbs"], atol=1e-4)


def test_equal_subsets_and_scattered_missing_images_are_analysed_as_they_are(runner):
    scattered = simulate_judgments(0, {}).filter(
        (pl.col("face") != "face0007") | (pl.col("attribute") != "a1")
    )
    for table in (scattered, simulate_judgments(0, dict.fromkeys(COUNTS, 30))):
        assert effects.estimate_scenario_effects(runner.build_panel(table))["d"].null_count() == 0


@pytest.mark.parametrize(("pilot_size", "passed_count"), [(10, 2), (30, 9), (10, 5)])
def test_a_stopped_or_not_estimable_attribute_does_not_shrink_other_analyses(
    runner, pilot_size, passed_count
):
    table = simulate_judgments(0, {"b2": pilot_size}).with_columns(
        failed_validation=(ATTRIBUTE == "b2") & (passed_count < FACE_NUMBER)
    )
    panel, expected_panel = runner.build_panel(table), runner.build_panel(table.filter(ATTRIBUTE != "b2"))
    terms = fit_mixed_model(panel)[0]
    assert set(terms["n_faces"]) == {120}
    assert terms["reason"].str.contains("without b2").fill_null(False).all() == (passed_count != 5)
    actual, expected = (
        agreement.estimate_agreement(source).filter(over="attributes")["ci_low", "ci_high"]
        for source in (panel, expected_panel)
    )
    np.testing.assert_allclose(actual, expected)
    assert effects.estimate_scenario_effects(panel)["d"].null_count() == 0


def test_tables_report_a_small_subset_that_limits_them(runner):
    panel = runner.build_panel(simulate_judgments(0, {"b2": 10}))
    assert all("10 of 120 faces" in reason for reason in fit_mixed_model(panel)[0]["reason"])
    assert all("only 10 faces" in reason for reason in agreement.estimate_agreement(panel)["reason"])


@pytest.mark.parametrize("failed_attribute", ["a2", "a1", "base"])
def test_failed_validation_gives_a_subset_the_weight_that_it_has_with_equal_counts(runner, failed_attribute):
    is_failed = (failed_attribute == ATTRIBUTE) & (FACE_NUMBER % 8 < 2)
    settings = {"face_count": 200, "noise": 1e-4, "effects": {"a1": 0.0, "a2": 0.1}}
    equal, unequal = (
        effects.estimate_scenario_effects(
            runner.build_panel(
                simulate_judgments(0, counts, **settings).with_columns(failed_validation=is_failed)
            )
        )
        for counts in ({}, {"a2": 40})
    )
    np.testing.assert_allclose(unequal["sbs"], equal["sbs"], atol=1e-4)


def test_pooled_intervals_include_the_error_of_a_subsets_failure_rate():
    generator, has_image = np.random.default_rng(0), np.ones((200, 2), dtype=bool)
    has_image[40:, 1] = False
    groups, pooled = pl.DataFrame({"group": ["a", "b"] * 100}), []
    for _ in range(400):
        is_usable = has_image & (generator.random((200, 2)) >= [0, 0.25])
        values = np.where(is_usable, generator.normal([0, 0.1], 0.01, (200, 2)), np.nan)
        subsampling = Subsampling.infer(has_image, is_usable, np.zeros_like(has_image), groups, 6)
        pooled.append(np.nanmean(subsampling.extend(values[:, None, :, None]), axis=(1, 2, 3)))
    low, high, _ = run_pseudo_value_test(np.transpose(pooled), 0.05)
    assert 0.92 <= np.mean((low < 0.0375) & (high > 0.0375)) <= 0.98


def measure_error_rates(runner, study_count):
    """Return, for each analysis, how often a true null is rejected or an interval misses its true value."""
    outcomes = []
    for seed in range(study_count):
        panel = runner.build_panel(simulate_judgments(seed))
        pooled = {
            "scenario": effects.estimate_scenario_effects(panel),
            "category": effects.estimate_category_effects(panel, effects.estimate_attribute_effects(panel)),
        }
        outcome = {f"{name} p": (table["p"] < 0.05).mean() for name, table in pooled.items()}
        pooled["mixed level"] = fit_mixed_model(panel)[1].filter(term="attribute category")
        for name, table in pooled.items():
            outcome[f"{name} interval"] = ((table["ci_low"] > 0) | (table["ci_high"] < 0)).mean()
        null_panel = runner.build_panel(simulate_judgments(seed, effects=dict.fromkeys(COUNTS, 0.0)))
        ratio = asymmetry.estimate_asymmetry(null_panel, runner.attribute_settings)
        outcomes.append(
            outcome
            | {
                "families": (
                    agreement.compare_families(panel, runner.scenario_settings)[1]["p"] < 0.05
                ).mean(),
                "interactions": (
                    demographics.estimate_interactions(panel, runner.demographic_settings)["p"] < 0.05
                ).mean(),
                "variation": (
                    demographics.estimate_variation_strength(panel, runner.demographic_settings)["p"] < 0.05
                ).mean(),
                "concentration": (
                    estimate_concentration(null_panel, runner.attribute_settings)[0]["p_noise"] < 0.05
                ).mean(),
                "asymmetry": ((ratio["ci_low"] > 1) | (ratio["ci_high"] < 1)).mean(),
                "agreement": (
                    agreement.estimate_agreement(panel).filter(over="scenarios")["verdict"]
                    == "agree beyond chance"
                ).mean(),
            }
        )
    return pl.DataFrame(outcomes).mean().row(0, named=True)


@pytest.mark.slow
def test_every_analysis_keeps_its_level(runner):
    # Three standard errors above 5%, for 200 studies.
    rates = measure_error_rates(runner, 200)
    assert max(rates.values()) < 0.096, rates
    assert min(rates["scenario interval"], rates["category interval"]) > 0.015, rates
