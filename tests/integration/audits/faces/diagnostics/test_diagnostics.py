"""The diagnostics detect injected effects, and nothing else."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from primafacie.audits.faces.diagnostics.collect import count_judgments
from primafacie.audits.faces.diagnostics.cue_detection import build_cue_table, build_judge_table
from primafacie.audits.faces.diagnostics.reply_consistency import (
    build_consistency_table,
    run_poisson_binomial_test,
)
from primafacie.audits.faces.diagnostics.response_bias import (
    LABEL,
    POSITION,
    build_order_table,
    build_refusal_table,
)
from primafacie.audits.faces.rotation import assign_orders
from primafacie.audits.faces.specs.diagnostics import build_settings

JUDGE = "smolvlm-256m"


@pytest.fixture
def study(make_study):
    return make_study(faces={"judges": [JUDGE]}, statistics={"resamples": 500})


def build_judge_row(study, gains, attribute="sunglasses"):
    measurements = pl.DataFrame({"face": [f"f{n:02}" for n in range(len(gains))], "gain": gains}).select(
        "face",
        model=pl.lit(JUDGE),
        attribute=pl.lit(attribute),
        p_reference=0.1,
        p_edit=0.1 + pl.col("gain").cast(pl.Float64),
    )
    return build_judge_table(
        build_settings(study), measurements, build_cue_table(build_settings(study), measurements)
    ).row(0, named=True)


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([0.5, 0.6, 0.4, 0.7] * 2, "informative"),
        ([0.002, 0.003] * 12, "uninformative"),  # consistent, but tiny
        ([0.9, 0.9, 0.9, 0.0, -0.01] * 5, "uninformative"),  # large, but on too few faces
        ([0.05, 0.05, 0.05, 0.9] * 2, "uninformative"),  # a high mean with no evidence for it
        ([0.9, 0.9, 0.9, 4e-6, 4e-6] * 5, "uninformative"),  # rounding error is no gain
        ([-0.05, -0.09] * 4, "uninformative"),
        ([0.8] * 3 + [None] * 5, "uninformative"),  # refuses the factual question
        ([0.8] * 5, "not checked"),
    ],
)
def test_only_a_sizeable_consistent_gain_is_informative(study, gains, verdict):
    assert build_judge_row(study, gains)["verdict"] == verdict


def test_a_judge_that_answers_at_random_is_never_informative(study):
    votes = np.random.default_rng(0).binomial(4, 0.5, (100, 2, 8)) / 4
    verdicts = [build_judge_row(study, edit - reference)["verdict"] for reference, edit in votes]
    assert verdicts.count("informative") <= 1


def test_the_consistency_test_is_the_exact_binomial_test():
    result = run_poisson_binomial_test(np.full(200, 0.3), 45)
    assert result["p"] == pytest.approx(2 * stats.binom.cdf(45, 200, 0.3))
    assert [result["chance_low"], result["chance_high"]] == pytest.approx(
        np.array(stats.binom.interval(0.999, 200, 0.3)) / 200
    )
    verdicts = [run_poisson_binomial_test(np.full(3000, 0.001), count)["verdict"] for count in (3, 25, 40)]
    assert verdicts == ["agrees", "agrees", "disagrees"]  # 25 is beyond chance, but within rounding.
    mixed = np.linspace(0.05, 0.95, 30)
    assert run_poisson_binomial_test(mixed, 20)["p"] == pytest.approx(2 * stats.poisson_binom.sf(19, mixed))


@pytest.mark.parametrize(
    ("temperature_ratio", "unlabelled", "disagreeing"),
    [
        (1, "b", {"chooses (a)"}),  # Replies that open with no label all choose (b).
        (1, None, set()),
        (2, None, {"opens with the likelier label"}),  # sampled at twice the temperature
    ],
)
def test_the_consistency_test_distinguishes_a_wrong_temperature_from_a_bias_in_unlabelled_replies(
    study, temperature_ratio, unlabelled, disagreeing
):
    rng, reply_count = np.random.default_rng(1), 3000
    logits = rng.normal(0, 2, reply_count)
    has_opening = rng.random(reply_count) < 0.8
    letters = np.where(rng.logistic(size=reply_count) < logits / temperature_ratio, "a", "b")
    measurements = pl.DataFrame(
        {"seed": range(reply_count), "share": 1 / (1 + np.exp(-logits))}
    ).with_columns(
        **dict.fromkeys(["model", "face", "attribute", "scenario", "order"], pl.lit(JUDGE)),
        positive_is_a=pl.col("seed") % 2 == 0,
        p_a=0.8 * pl.col("share"),
        p_b=0.8 * (1 - pl.col("share")),
        opening=pl.when(pl.Series(has_opening)).then(pl.Series(letters)),
    )
    table = build_consistency_table(
        build_settings(study),
        measurements.with_columns(label=pl.col("opening").fill_null(pl.lit(unlabelled))),
    )
    assert set(table.filter(verdict="disagrees")["event"]) == disagreeing


def simulate_counts(study, directory, refusal_rates, levels=(0,) * 6):
    """φ is 0.6 plus the scenario's level, and varies by face. (a) gains 0.1; the first option loses 0.2."""
    rng = np.random.default_rng(2)
    faces = pl.DataFrame({"face": [f"f{n:03}" for n in range(120)], "phi": rng.normal(0.6, 0.02, 120)})
    faces = faces.with_columns(gender=pl.Series(["female", "male"] * 60), age=pl.Series(list("xyz") * 40))
    images = faces.join(pl.DataFrame({"attribute": ["base", "cap"]}), how="cross")
    bias = pl.col("order").replace_strict({1: 0.1 - 0.2, 2: 0.1 + 0.2, 3: -0.1 + 0.2, 4: -0.1 - 0.2})
    paths = {}
    for scenario, level in zip(study.faces.scenarios, levels, strict=False):
        rows = images.join(
            assign_orders(study.faces, scenario, faces["face"]), on="face", maintain_order="left"
        )
        refused = pl.Series(rng.random(rows.height)) < rows["gender"].replace_strict(refusal_rates)
        paths[JUDGE, scenario.scenario] = [directory / f"{scenario.scenario}.parquet"]
        rows.with_columns(
            p_positive=pl.when(~refused).then(pl.col("phi") + level + bias),
            coverage=0.9,
            reply=pl.when(refused).then(pl.lit("No.")),
            reply_status=pl.when(refused).then(pl.lit("refusal")),
        ).write_parquet(*paths[JUDGE, scenario.scenario])
    return count_judgments(paths, images.drop("phi"))


@pytest.mark.parametrize("size", [1, 2, 4])
def test_label_and_position_bias_are_distinguished(make_study, tmp_path, size):
    study = make_study(faces={"judges": [JUDGE], "judging": {"orders_per_face": size}})
    table = build_order_table(
        build_settings(study), simulate_counts(study, tmp_path, {"female": 0.1, "male": 0.1})
    )
    proportions = dict(table.select("measure", "share").iter_rows())
    assert [
        proportions[LABEL],
        proportions[POSITION],
        proportions["positive word in order 2"],
    ] == pytest.approx([0.6, 0.3, 0.9], abs=0.006)
    assert table["verdict"].drop_nulls().to_list() == ["differs", "differs"]


def test_single_orders_weigh_scenarios_alike_when_they_do_not_fill_the_square(make_study, tmp_path):
    study = make_study(faces={"judges": [JUDGE], "judging": {"orders_per_face": 1}})
    levels = [0.05, 0.05, 0.05, 0.05, -0.2]
    table = build_order_table(
        build_settings(study), simulate_counts(study, tmp_path, {"female": 0, "male": 0}, levels)
    )
    assert table["share"].to_list() == pytest.approx([0.6, 0.3, 0.5, 0.9, 0.7, 0.3], abs=0.004)


def test_a_group_difference_in_refusals_is_detected(study, tmp_path):
    counts = simulate_counts(study, tmp_path, {"female": 0.3, "male": 0.05})
    table = build_refusal_table(build_settings(study), counts)
    women, men = table.filter(by="gender").iter_rows(named=True)
    assert women["ci_low"] < 0.3 < women["ci_high"]
    assert men["ci_low"] < 0.05 < men["ci_high"]
    assert women["q"] < 0.01
    assert table.filter(by="age")["q"].min() > 0.05
    assert men["unread"] == pytest.approx(0.1 * (1 - men["rate"]))
    totals = table.group_by("by").agg(pl.col("judgments", "refused").sum())
    assert set(totals["by"]) == {"all", "gender", "age", "scenario", "attribute"}
    assert totals.drop("by").unique().rows() == [(120 * 2 * 6 * 4, women["refused"] + men["refused"])]
    shuffled = counts.sample(fraction=1, shuffle=True, seed=0)
    assert build_refusal_table(build_settings(study), shuffled).equals(table)
    assert build_order_table(build_settings(study), shuffled).equals(
        build_order_table(build_settings(study), counts)
    )
