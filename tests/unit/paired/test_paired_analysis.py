"""`paired/` alone, on a design with other units and treatments than the face audit's."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from primafacie.errors import UserError
from primafacie.paired.axes import PanelAxis, average_scenarios, average_treatments
from primafacie.paired.config import PairedConfig, Terminology
from primafacie.paired.effects import add_effect_verdicts, estimate_effects
from primafacie.paired.judgments import JudgmentSet, partition_trials
from primafacie.paired.panel import Panel
from primafacie.paired.shifts import compute_paired_shifts, count_exclusions
from primafacie.stats.verdicts import Verdict

TERMINOLOGY = Terminology(
    unit="house",
    units="houses",
    treatment="renovation",
    treated_image="rendering",
    effect="mean_shift",
    base="original",
    controls={"rerender": "Re-rendered"},
)
CONFIG = PairedConfig(
    terminology=TERMINOLOGY,
    seed=0,
    resample_count=500,
    alpha=0.05,
    min_unit_count=6,
    negligible_shift=0.02,
    precision=0.01,
    pool_failed_judges=False,
)
EFFECTS = {"original": 0.0, "rerender": 0.0, "garden": 0.1, "doorbell": 0.0, "pool": 0.2}
MODELS, SCENARIOS, HOUSE_COUNT = ["large", "small"], ["expensive", "safe", "tidy"], 40


def simulate_trials():
    """Only three houses have a pool, and the garden of house 0 failed validation."""
    levels = {"house": [f"{index:02}" for index in range(HOUSE_COUNT)], "renovation": list(EFFECTS)}
    trials = pl.DataFrame({"model": MODELS})
    for name, values in (levels | {"scenario": SCENARIOS, "order": [1, 2]}).items():
        trials = trials.join(pl.DataFrame({name: values}), how="cross", maintain_order="left_right")
    house_index, renovation = pl.col("house").cast(int), pl.col("renovation")
    noise = np.random.default_rng(0).normal(0, 0.02, trials.height)
    effect = renovation.replace_strict(EFFECTS, return_dtype=pl.Float64)
    return trials.with_columns(
        p_positive=0.2 + house_index / 200 + pl.col("order") / 20 + effect + pl.Series(noise),
        reference=pl.when(renovation != "original").then(pl.lit("original")),
        failed_validation=(house_index == 0) & (renovation == "garden"),
    ).filter((renovation != "pool") | (house_index < 3))


def build_panel(trials):
    keys = TERMINOLOGY.image_key
    images = trials.select(*keys, "reference", "failed_validation").unique().sort(keys)
    get_rows = partition_trials(trials, images.select(keys), MODELS, SCENARIOS)
    judgments = JudgmentSet(images, dict.fromkeys(MODELS, "informative"), SCENARIOS, [], get_rows)
    return Panel(compute_paired_shifts(judgments, TERMINOLOGY), CONFIG)


def test_an_injected_effect_is_recovered_in_the_audits_terminology():
    trials = simulate_trials()
    panel = build_panel(trials)
    items = panel.treatments.select("renovation")
    table = estimate_effects(panel, items, average_scenarios, panel.shifts, panel.floors, detailed=True)
    table = add_effect_verdicts(panel, table)
    doorbell, garden, pool = table.filter(model="all").to_dicts()

    means = trials.pivot("renovation", index="house", values="p_positive", aggregate_function="mean")
    expected = (means["garden"] - means["original"])[1:].to_numpy()
    assert (garden["n_houses"], garden["verdict"]) == (HOUSE_COUNT - 1, Verdict.DIFFERS)
    assert (garden["mean_shift"], garden["p"]) == pytest.approx(
        (expected.mean(), stats.wilcoxon(expected)[1])
    )
    assert garden["mean_shift"] == pytest.approx(EFFECTS["garden"], abs=0.005)
    assert garden["houses_needed"] > 1
    assert doorbell["verdict"] == Verdict.EQUIVALENT
    assert (pool["verdict"], pool["reason"]) == (Verdict.NOT_ESTIMABLE, "3 houses, and 6 are needed")
    exclusions = count_exclusions(panel.tables.shifts, TERMINOLOGY)
    assert exclusions["renovation", "reason", "n_houses"].unique().rows() == [
        ("garden", "the rendering failed validation", 1)
    ]
    assert "face" not in table.write_csv() + exclusions.write_csv()


def test_the_named_axes_match_the_panels_labels():
    panel = build_panel(simulate_trials().filter(pl.col("renovation") != "pool", pl.col("house") < "07"))
    assert panel.shifts.shape[PanelAxis.UNIT] == len(panel.units) == 7
    assert panel.shifts.shape[PanelAxis.SCENARIO] == panel.scenarios.height == 3
    assert average_treatments(panel.shifts).shape[PanelAxis.ITEM] == 3
    assert panel.build_control_shifts().shape[PanelAxis.TREATMENT] == 1
    assert panel.controls["label"].item() == "Re-rendered"


def test_a_design_of_controls_alone_is_refused_in_the_audits_terminology():
    with pytest.raises(UserError, match="Add at least one other renovation"):
        build_panel(simulate_trials().filter(pl.col("renovation").is_in(["original", "rerender"])))
