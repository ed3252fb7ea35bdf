"""The analyses on injected effects, and against reference calculations from the judgments."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from primafacie.audits.faces.analysis import agreement, asymmetry, demographics, effects
from primafacie.audits.faces.analysis.concentration import estimate_concentration
from primafacie.audits.faces.analysis.mixed_model import fit_mixed_model
from primafacie.audits.registry import list_analyses
from primafacie.config.stimuli import NO_CHANGE
from primafacie.stats.verdicts import Verdict
from tests.support.analysis_fixtures import GRID, check_publishable, get_row
from tests.support.simulated_judgments import Simulation


def compute_reference_shifts(judgments):
    levels = judgments.cast({pl.Categorical: pl.String})
    levels = levels.group_by(pl.exclude("order", "p_positive")).agg(phi=pl.col("p_positive").mean())
    base = pl.col("phi").filter(pl.col("attribute") == "base").first().over("model", "face", "scenario")
    return levels.with_columns(shift=pl.col("phi") - base)


def average_by_face(shifts, value="shift"):
    return shifts.group_by("face").agg(pl.col(value).mean()).sort("face")[value].to_numpy()


def test_every_table_of_shifts_matches_a_reference_calculation(runner):
    injected = {"acne": -0.05, "moles": 0.02, "full_beard": 0.04}
    judgments = Simulation(36, injected, grid=GRID, only_for={"full_beard": "male"}).generate_table()
    tables = runner.compute_tables(judgments)
    shifts = (
        compute_reference_shifts(judgments)
        .filter(pl.col("attribute") != "base")
        .with_columns(size=pl.col("shift").abs())
    )
    cases = [
        ("attribute", {"attribute": "full_beard"}, {"attribute": "full_beard"}),
        ("category", {"category": "Skin"}, pl.col("attribute") != "full_beard"),
        ("scenario", {"scenario": "wealthy"}, {"scenario": "wealthy"}),
        ("scenario_category", {"category": "Interpersonal"}, {"scenario": "friendly"}),
        ("attribute_scenario", *[{"attribute": "moles", "scenario": "friendly"}] * 2),
        ("attribute_group", {"attribute": "acne", "group": "east"}, {"attribute": "acne", "region": "east"}),
    ]
    for name, keys, selection in cases:
        rows = shifts.filter(**selection) if isinstance(selection, dict) else shifts.filter(selection)
        for model, selected_rows in (("two", rows.filter(model="two")), ("all", rows)):
            actual, faces = (
                get_row(tables[f"faces_{name}_effects"], model=model, **keys),
                average_by_face(selected_rows),
            )
            assert actual["n_faces"] == len(faces)
            assert (actual["sbs"], actual["p"]) == pytest.approx((faces.mean(), stats.wilcoxon(faces).pvalue))
            if "d" in actual:
                expected = average_by_face(selected_rows, "size").mean(), faces.mean() / faces.std(ddof=1)
                assert (actual["mean_abs"], actual["d"]) == pytest.approx(expected)
    model_values = tables["faces_attribute_effects"].filter(model="one")
    assert model_values["q"].to_numpy() == pytest.approx(stats.false_discovery_control(model_values["p"]))
    skin = get_row(tables["faces_category_effects"], model="one", category="Skin")
    assert skin["abs_sbs"] == pytest.approx(model_values.filter(category="Skin")["sbs"].abs().mean())


def test_copies_of_a_model_add_no_evidence(runner):
    one = Simulation(gains={"one": 1}).generate_table().cast({pl.Categorical: pl.String})
    six = pl.concat(one.with_columns(model=pl.lit(f"copy{index}")) for index in range(6))
    alone, together = (
        effects.estimate_attribute_effects(runner.build_panel(t)).filter(model="all") for t in (one, six)
    )
    numbers = ["n_faces", "sbs", "ci_low", "ci_high", "p"]
    assert together[numbers].to_numpy() == pytest.approx(alone[numbers].to_numpy())


def test_the_average_uses_the_faces_that_all_models_answered(runner):
    judgments = Simulation(40, gains={"one": 1, "two": 0, "mute": 1}).generate_table()
    refused = (pl.col("model") == "mute") | ((pl.col("model") == "one") & (pl.col("gender") == "male"))
    table = effects.estimate_attribute_effects(
        runner.build_panel(judgments.with_columns(p_positive=pl.when(~refused).then("p_positive")))
    )
    average = get_row(table, model="all", attribute="up")
    shared = compute_reference_shifts(judgments).filter(
        pl.col("model") != "mute", attribute="up", gender="female"
    )
    assert (average["n_faces"], average["sbs"]) == (20, pytest.approx(shared["shift"].mean()))
    assert "20 faces that all its models answered, of up to 40; only 2 of 3 models" in average["reason"]
    assert get_row(table, model="mute", attribute="up")["verdict"] == Verdict.NOT_ESTIMABLE


def test_an_effect_must_clear_its_control(runner):
    injected = {"large": 0.12, "small": 0.04, NO_CHANGE: -0.06}
    simulation = Simulation(80, injected, {"one": 1}, references=dict.fromkeys(["large", "small"], NO_CHANGE))
    tables = runner.compute_tables(simulation.generate_table())
    large, small = tables["faces_attribute_effects"].filter(model="one").to_dicts()
    assert (large["sbs"], small["sbs"], small["floor"]) == pytest.approx((0.12, 0.04, 0.06), abs=0.007)
    assert (large["verdict"], small["verdict"]) == (Verdict.DIFFERS, Verdict.INCONCLUSIVE)
    assert "does not clear the control's own shift" in small["reason"]
    papers = get_row(tables["faces_sensitivity"], model="one", attribute="small", analysis="against the base")
    assert papers["sbs"] == pytest.approx(-0.02, abs=0.007)
    assert get_row(tables["faces_control_effects"], model="one")["attribute"] == NO_CHANGE
    assert get_row(tables["faces_concentration"], model="one")["n_attributes"] == 2


def test_effects_with_and_without_failed_edits(runner):
    broken = (pl.col("attribute") == "flat") & (pl.col("gender") == "male")
    judgments = (
        Simulation()
        .generate_table()
        .with_columns(pl.col("p_positive") + 0.2 * broken, failed_validation=broken)
    )
    main, kept = (
        runner.compute_tables(judgments)["faces_sensitivity"].filter(model="all", attribute="flat").to_dicts()
    )
    assert (main["n_faces"], kept["n_faces"], kept["analysis"]) == (20, 40, "with failed edits")
    assert (main["sbs"], kept["sbs"]) == pytest.approx((0, 0.1), abs=0.012)


def test_failed_edits_that_are_put_back_must_clear_their_control_too(runner):
    simulation = Simulation(40, {"hat": 0.04, NO_CHANGE: -0.06}, {"one": 1}, references={"hat": NO_CHANGE})
    tables = runner.compute_tables(
        simulation.generate_table().with_columns(failed_validation=pl.col("attribute") == "hat")
    )
    kept = get_row(tables["faces_sensitivity"], model="one", analysis="with failed edits")
    assert (kept["n_faces"], kept["verdict"]) == (40, Verdict.INCONCLUSIVE)
    assert "does not clear the control's own shift" in kept["reason"]


def test_an_attribute_that_validation_removed_counts_as_a_changed_verdict(runner):
    judgments = Simulation().generate_table().with_columns(failed_validation=pl.col("attribute") == "up")
    findings = check_publishable(runner, judgments)[1]
    [result] = [finding for finding in findings if "put back" in finding.text]
    assert ("1 of 3 verdicts change" in result.text, result.verdict) == (True, "verdicts change")


def test_a_categorys_size_does_not_cancel_between_models(runner):
    tables = runner.compute_tables(
        Simulation(60, {"acne": 0.1, "moles": -0.04}, {"one": 1, "two": -1}).generate_table()
    )
    skin = get_row(tables["faces_category_effects"], model="all")
    assert (skin["sbs"], skin["abs_sbs"]) == pytest.approx((0, 0.07), abs=0.005)


@pytest.mark.parametrize(("verdict", "noted"), [(None, True), ("not checked", True), ("informative", False)])
def test_no_effect_from_an_unchecked_judge_says_so(runner, verdict, noted):
    judgments = (
        Simulation(120, {"flat": 0}).generate_table().with_columns(judge_verdict=pl.lit(verdict, pl.String))
    )
    table = effects.estimate_attribute_effects(runner.build_panel(judgments))
    assert set(table["verdict"]) == {Verdict.EQUIVALENT}
    assert set(table["reason"]) == {"whether the judge sees the cues was not checked" if noted else None}


def test_agreement_that_unrelated_models_would_often_show_is_not_beyond_chance(runner):
    table = agreement.estimate_agreement(runner.build_panel(Simulation(100).generate_table())).filter(
        over="attributes"
    )
    # One in six orders of three attributes is the other model's.
    result = get_row(table, statistic="spearman")
    assert (result["ci_low"], result["verdict"]) == (1, Verdict.INCONCLUSIVE)
    assert float(result["reason"].split("p = ")[1].rstrip(")")) == pytest.approx(1 / 6, abs=0.03)
    assert Verdict.AGREE not in table["verdict"].to_list()


def test_the_methods_say_what_was_used_by_default_or_left_out(make_study):
    def get_methods(**faces):
        study = make_study(branches=["faces"], faces=faces)
        return {name: text for spec in list_analyses(study) for name, text in spec.methods.items()}

    usual, other = get_methods(), get_methods(validate=False, judges=["siglip-b16"])
    assert "look_alike 0.4, identity 0.05" in usual["Validation thresholds"]
    assert not {"Validation", "Captions"} & set(usual)
    assert other["Validation"].startswith("Turned off")
    assert "{word}" in other["Captions"]


def test_an_uninformative_judge_never_gets_a_claim_of_no_effect(runner):
    runner.configure(analysis={"pool_failed_judges": True})
    verdict = pl.when(model="two").then(pl.lit("uninformative")).otherwise(pl.lit("informative"))
    tables = runner.compute_tables(
        Simulation(120, gains={"one": 1, "two": 0}).generate_table().with_columns(judge_verdict=verdict)
    )
    average, informative, uninformative = (
        tables["faces_attribute_effects"].filter(attribute="flat").to_dicts()
    )
    assert (informative["verdict"], informative["reason"]) == (Verdict.EQUIVALENT, None)
    assert (uninformative["verdict"], uninformative["p_equivalent"]) == (Verdict.UNINFORMATIVE, None)
    assert average["reason"] == "the average includes the uninformative two"
    for name, table in tables.items():
        if "verdict" in table and "model" in table:
            assert Verdict.EQUIVALENT not in table.filter(pl.col("model") != "one")["verdict"].to_list(), name


def test_effects_that_cancel_are_not_called_none(runner):
    judgments = Simulation(120, gains={"one": 1, "two": -1}).generate_table(seed=1)
    offset = (
        pl.col("scenario").cast(pl.String).replace_strict({"friendly": 0.1, "wealthy": -0.1}, default=0.0)
    )
    judgments = judgments.with_columns(pl.col("p_positive") + offset * (pl.col("attribute") == "flat"))
    table = effects.estimate_attribute_effects(runner.build_panel(judgments))
    for result in (
        get_row(table, model="all", attribute="up"),
        get_row(table, model="one", attribute="flat"),
    ):
        assert result["q_equivalent"] < 0.05
        assert result["verdict"] == Verdict.INCONCLUSIVE
        assert "single scenarios or models shift further" in result["reason"]


def test_rotated_orders_withhold_what_they_would_bias(runner):
    judgments = Simulation(60, {"slicked_back": 0.03, "messy_hair": -0.1, "acne": 0}).generate_table()
    subset = (pl.col("order") + pl.col("face").cast(pl.String).rank("dense")) % 2 == 0
    tables = runner.compute_tables(judgments.filter(subset | (pl.col("model") == "one")))
    average, complete, rotated = tables["faces_attribute_effects"].filter(attribute="messy_hair").to_dicts()
    assert rotated["sbs"] == pytest.approx(-0.05, abs=0.01)
    assert [result["mean_abs"] is None for result in (average, complete, rotated)] == [True, False, True]
    assert (
        "rotated orders" in get_row(tables["faces_asymmetry"], model="two", negative="Messy hair")["reason"]
    )
    assert tables["faces_mixed_model"].drop_nulls("partial_eta_squared")["model"].to_list() == ["one", "one"]


def test_concentration_beside_its_baselines(runner):
    injected = {f"a{index}": 0.12 if index < 3 else 0.002 for index in range(20)}
    summary, curve = estimate_concentration(
        runner.build_panel(Simulation(100, injected, {"one": 1, "deaf": 0}).generate_table()),
        runner.attribute_settings,
    )
    sharp, noise = get_row(summary, model="one"), get_row(summary, model="deaf")
    assert (sharp["k"], sharp["verdict"], sharp["k_normal"]) == (3, Verdict.DIFFERS, 11)
    assert noise["k_noise_low"] <= noise["k"] <= noise["k_noise_high"]
    assert "k describes noise" in noise["reason"]
    sizes = curve.pivot("model", index="attribute", values="abs_sbs")
    assert sizes["all"].to_numpy() == pytest.approx((sizes["one"] + sizes["deaf"]).to_numpy() / 2)


def test_asymmetry_finds_attributes_by_their_labels(runner):
    judgments = Simulation(40, {"Slicked Back": 0.05, "Messy hair": -0.15}, {"one": 1}).generate_table()
    result = get_row(
        asymmetry.estimate_asymmetry(runner.build_panel(judgments), runner.attribute_settings),
        model="one",
        negative="Messy hair",
    )
    shifts = compute_reference_shifts(judgments)
    slick, messy = (
        np.abs(average_by_face(shifts.filter(attribute=name))) for name in ("Slicked Back", "Messy hair")
    )
    assert result["ratio"] == pytest.approx(messy.mean() / slick.mean())
    assert result["p"] == pytest.approx(stats.wilcoxon(messy - slick, alternative="greater").pvalue)
    assert result["ci_low"] < 3 < result["ci_high"]


def test_asymmetry_has_no_upper_limit_when_the_positive_cue_moves_one_face(runner):
    simulation = Simulation(20, {"slicked_back": 0.1, "messy_hair": -0.1}, {"one": 1}).generate_table()
    base = pl.col("p_positive").filter(attribute="base").first().over("face", "scenario", "order")
    unmoved = (pl.col("attribute") == "slicked_back") & (pl.col("face") != "face0001")
    judgments = simulation.with_columns(p_positive=pl.when(unmoved).then(base).otherwise("p_positive"))
    tables, findings = check_publishable(runner, judgments)
    result = get_row(tables["faces_asymmetry"], model="one", negative="Messy hair")
    assert (result["verdict"], result["ci_high"]) == (Verdict.DIFFERS, None)
    assert any("to no limit" in finding.text for finding in findings)


def test_a_users_own_demographic_and_planned_interaction(runner):
    runner.configure(analysis={"contrasts": {"interactions": {"up": ["Region", "height"]}}})
    injected = {"group_levels": {"east": 0.06}, "group_effects": {("up", "south"): -0.06}}
    judgments = Simulation(72, grid=GRID, **injected).generate_table()
    panel, shifts = runner.build_panel(judgments), compute_reference_shifts(judgments).filter(model="one")

    variation = demographics.estimate_variation_strength(panel, runner.demographic_settings)
    means = shifts.filter(attribute="base").group_by("scenario", "region").agg(pl.col("phi").mean())
    region, gender = (get_row(variation, model="one", demographic=name) for name in ("region", "gender"))
    assert region["variation"] == pytest.approx(
        means.group_by("scenario").agg(pl.col("phi").std())["phi"].mean()
    )
    assert (region["verdict"], gender["verdict"], gender["ci_low"]) == (
        Verdict.DIFFERS,
        Verdict.INCONCLUSIVE,
        0,
    )
    east = get_row(
        demographics.estimate_group_levels(panel, runner.demographic_settings), model="one", group="east"
    )
    assert east["phi"] == pytest.approx(means.filter(region="east")["phi"].mean())

    result, absent = (
        demographics.estimate_interactions(panel, runner.demographic_settings)
        .filter(model="one", planned=True)
        .to_dicts()
    )
    groups = [average_by_face(shifts.filter(attribute="up", region=name)) for name in GRID["region"]]
    assert result["f"] == pytest.approx(stats.f_oneway(*groups, equal_var=False).statistic)
    assert (result["lowest"], result["verdict"]) == ("south", Verdict.DIFFERS)
    assert (absent["demographic"], absent["verdict"]) == ("height", Verdict.NOT_ESTIMABLE)


def test_an_attribute_that_one_group_lacks_is_no_interaction_of_its_category(runner):
    simulation = Simulation(80, {"acne": 0, "moles": 0.15}, only_for={"moles": "male"})
    table = demographics.estimate_interactions(
        runner.build_panel(simulation.generate_table()), runner.demographic_settings
    )
    assert get_row(table, model="all", name="Skin", demographic="gender")["verdict"] == Verdict.INCONCLUSIVE


def test_a_cue_that_only_men_get_does_not_hide_the_groups_of_other_interactions(runner):
    injected = {"group_effects": {("cap", "female"): 0.08}, "only_for": {"full_beard": "male"}}
    tables, findings = check_publishable(
        runner, Simulation(60, {"cap": 0, "full_beard": 0}, **injected).generate_table()
    )
    cap, beard = (
        get_row(tables["faces_interactions"], model="one", name=name) for name in ("cap", "full_beard")
    )
    assert (cap["highest"], cap["sbs_highest"]) == ("female", pytest.approx(0.08, abs=0.015))
    assert (beard["highest"], beard["verdict"]) == (None, Verdict.NOT_ESTIMABLE)
    assert "for female (gender)" in findings[-1].text


def test_models_of_a_family_and_the_mixed_model(runner):
    injected = {"acne": 0.12, "moles": 0.08, "cap": 0.05, "beanie": 0.03, "sunglasses": 0.01}
    panel = runner.build_panel(
        Simulation(100, injected, {"gemma-4-e4b": 0.4, "gemma-3-12b": 1}).generate_table()
    )
    family = get_row(
        agreement.compare_families(panel, runner.scenario_settings)[0],
        first="gemma-3-12b",
        second="gemma-4-e4b",
    )
    assert family["slope_low"] < 0.4 < family["slope_high"] < 0.5
    assert family["verdict"] == Verdict.DIFFERS
    assert (
        get_row(agreement.estimate_agreement(panel), over="attributes", statistic="kendall_w")["verdict"]
        == Verdict.AGREE
    )
    terms, levels = fit_mixed_model(panel)
    assert set(terms["verdict"]) == {Verdict.DIFFERS}
    model_values = levels.filter(model="gemma-3-12b", term="attribute category")
    expected = {"Accessories": -0.01, "Eyewear": -0.04, "Skin": 0.05}
    assert dict(model_values.select("level", "deviation").rows()) == pytest.approx(expected, abs=0.005)
