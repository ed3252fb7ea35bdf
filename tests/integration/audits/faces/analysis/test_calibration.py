"""Over many simulated studies, intervals cover the truth and tests keep their level."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from scipy import stats

from primafacie.audits.faces.analysis import agreement, asymmetry, demographics, effects
from primafacie.audits.faces.analysis.concentration import estimate_concentration
from primafacie.audits.faces.analysis.judgment_table import read_judgment_table
from primafacie.audits.faces.analysis.mixed_model import fit_mixed_model
from primafacie.audits.faces.rotation import assign_orders
from primafacie.config.faces import FacesConfig
from primafacie.stats.agreement import compute_icc_2_1
from primafacie.stats.anova import GroupDispersion
from primafacie.stats.concentration import count_items_to_reach
from primafacie.stats.verdicts import Verdict
from tests.support.simulated_judgments import Simulation

GAINS = {"one": 1.0, "two": 0.5}
PHI = pl.col("p_positive").mean().alias("phi")
GRID = {"gender": ["male", "female"], "region": ["north", "south", "east"]}


def generate_panels(runner, simulate, count):
    """Reading a table costs more than analysing it, so only the first is read. All have the same images."""
    simulate(0).write_parquet(path := runner.directory / "judgments.parquet")
    first = read_judgment_table(path)
    images = first.images.select(pl.col("face", "attribute").cast(pl.Categorical)).with_row_index("image")
    for seed in range(count):
        rows = simulate(seed).join(images, on=["face", "attribute"])
        blocks = rows.partition_by("model", "scenario", as_dict=True)
        yield runner.build_panel(replace(first, get_rows=lambda *key, blocks=blocks: blocks[key]))


def analyse_panels(panels, analyse):
    return pl.concat(analyse(panel).with_columns(study=index) for index, panel in enumerate(panels))


def analyse_studies(runner, simulation, count, analyse):
    return analyse_panels(generate_panels(runner, simulation.generate_table, count), analyse)


def compute_coverage(table, truth):
    """A missing interval counts as one that misses the truth."""
    is_covered = truth.is_between(pl.col("ci_low"), pl.col("ci_high")).fill_null(False)
    fraction = table.select(is_covered.mean()).item()
    print(f"coverage {fraction:.3f} of {table.height}")
    return fraction


def compute_false_discovery_rate(table, null):
    assert table["q"].null_count() == 0, "a missing q would count as no discovery"
    result = table.with_columns(is_discovery=pl.col("q") < 0.05).group_by("study", "model")
    rate = result.agg(rate=(pl.col("is_discovery") & null).sum() / pl.col("is_discovery").sum().clip(1))[
        "rate"
    ].mean()
    print(f"false discovery rate {rate:.3f}")
    return rate


def compute_rate_limit(level, trials):
    """A true rate of `level` exceeds this in one run of forty."""
    return level + 1.96 * np.sqrt(level * (1 - level) / trials)


@pytest.mark.parametrize(
    ("faces", "count"),
    [(30, 100), *(pytest.param(faces, 300, marks=pytest.mark.slow) for faces in (8, 200))],
)
def test_effects_are_recovered_and_covered(runner, faces, count):
    injected = {f"a{index}": 0.01 * max(index - 9, 0) for index in range(20)}
    table = analyse_studies(
        runner,
        Simulation(faces, injected, GAINS, refusal_rate=0.05),
        count,
        effects.estimate_attribute_effects,
    )
    gain = pl.col("model").replace_strict(GAINS, default=0.75)
    truth = pl.col("attribute").replace_strict(injected) * gain
    assert abs(table.select((pl.col("sbs") - truth).mean()).item()) < 0.002
    assert 0.93 <= compute_coverage(table, truth) <= 0.97
    assert compute_false_discovery_rate(table, truth == 0) <= 0.05
    at_bound = table.filter(truth == 0.02)
    assert at_bound.height and not at_bound["p_equivalent"].has_nulls()
    assert (at_bound["p_equivalent"] < 0.05).mean() <= compute_rate_limit(0.05, count)


@pytest.mark.slow
@pytest.mark.parametrize(
    "analyse",
    [
        lambda panel, _: effects.estimate_attribute_effects(panel),
        demographics.estimate_variation_strength,
        # The default planned interactions name cues that this study does not have, so they are no tests.
        lambda panel, settings: demographics.estimate_interactions(panel, settings).filter(
            ~pl.col("reason").fill_null("").str.starts_with("the study lacks")
        ),
        lambda panel, _: fit_mixed_model(panel)[0],
    ],
)
def test_with_no_effect_the_false_discovery_rate_is_controlled(runner, analyse):
    injected = dict.fromkeys(["acne", "moles", "cap", "beanie", "bald", "mohawk"], 0.0)
    table = analyse_studies(
        runner,
        Simulation(60, injected, grid=GRID, refusal_rate=0.05),
        300,
        lambda panel: analyse(panel, runner.demographic_settings),
    )
    assert compute_false_discovery_rate(table, pl.lit(True)) <= compute_rate_limit(0.05, 300)


@pytest.mark.slow
def test_the_interval_of_k_covers_the_true_k(runner):
    sizes = np.random.default_rng(0).laplace(0, 0.025, 34).clip(-0.12, 0.12)
    simulation = Simulation(100, {f"a{index}": size for index, size in enumerate(sizes)})
    table = analyse_studies(
        runner, simulation, 150, lambda panel: estimate_concentration(panel, runner.attribute_settings)[0]
    )
    # k is an integer, so its interval cannot be cut to 95% exactly.
    assert compute_coverage(table, pl.lit(count_items_to_reach(np.abs(sizes), 0.8).item())) >= 0.93
    assert Verdict.NOT_ESTIMABLE not in table["verdict"].to_list()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "max_coverage"), [(0, 0.99), (0.15, 0.99), (0.6, 0.97)])
def test_the_interval_of_variation_strength_covers_the_truth(size, max_coverage):
    """Near zero an interval can hardly miss on the low side, so it covers more."""
    rng = np.random.default_rng(0)
    centres = size * rng.normal(size=(3, 10))
    rows = []
    for seed in range(1000):
        groups = [centre + rng.normal(size=(40, 10)) + rng.normal(size=(40, 1)) for centre in centres]
        rows.append(GroupDispersion(groups, 500, seed).estimate_average(np.ones(10), 0.05))
    assert (
        0.93
        <= compute_coverage(pl.DataFrame(rows), pl.lit(centres.std(axis=0, ddof=1).mean()))
        <= max_coverage
    )


@pytest.mark.slow
@pytest.mark.parametrize("faces", [8, 40])
def test_the_interval_of_asymmetry_covers_the_truth(runner, faces):
    injected = {"slicked_back": 0.015, "messy_hair": -0.06}
    levels = (
        Simulation(20_000, injected).generate_table(10**6).group_by("model", "face", "attribute").agg(PHI)
    )
    shift = pl.col("phi") - pl.col("phi").filter(attribute="base").first().over("model", "face")
    sizes = levels.select(pl.col("model").cast(pl.String), "attribute", size=shift.abs())
    slick, messy = (pl.col("size").filter(attribute=name).mean() for name in injected)
    truth = dict(
        pl.concat([sizes, sizes.with_columns(model=pl.lit("all"))])
        .group_by("model")
        .agg(messy / slick)
        .rows()
    )
    table = analyse_studies(
        runner,
        Simulation(faces, injected),
        300,
        partial(asymmetry.estimate_asymmetry, settings=runner.attribute_settings),
    ).drop_nulls("ratio")
    assert 0.93 <= compute_coverage(table, pl.col("model").replace_strict(truth)) <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("faces", [8, 40])
def test_the_intervals_of_agreement_cover_the_truth(runner, faces):
    """Each study has effects of its own, since a correlation of ranks takes only a few values."""
    names, injected = (
        [f"a{index}" for index in range(12)],
        np.random.default_rng(0).normal(0, 0.02, (150, 2, 12)),
    )

    def simulate(seed):
        shared, model_values = injected[seed]
        extra = pl.col("attribute").cast(pl.String).replace_strict(names, model_values, default=0)
        judgments = Simulation(
            faces, dict(zip(names, shared, strict=True)), {"one": 1, "two": 1}
        ).generate_table(seed)
        return judgments.with_columns(pl.col("p_positive") + extra * (pl.col("model") == "two"))

    truth = []
    for sbs in injected.cumsum(axis=1):
        rho = stats.spearmanr(*sbs)[0]
        truth += [(1 + rho) / 2, compute_icc_2_1(sbs), rho]
    table = analyse_panels(
        generate_panels(runner, simulate, len(injected)), agreement.estimate_agreement
    ).filter(over="attributes")
    for rows in table.with_columns(truth=np.array(truth)).partition_by("statistic"):
        assert compute_coverage(rows.with_columns(cs.float().round(9)), pl.col("truth")) >= 0.93


@pytest.mark.slow
def test_the_intervals_of_the_mixed_models_levels_cover_the_truth(runner):
    """Only six of the faces get the beard."""
    injected = {"acne": 0.06, "moles": 0.06, "cap": 0.0, "full_beard": -0.03}
    simulation = Simulation(
        30, injected, {"one": 1}, grid={"kind": list("vwxyz")}, only_for={"full_beard": "z"}
    )
    table = analyse_studies(runner, simulation, 400, lambda panel: fit_mixed_model(panel)[1])
    for level, truth in {"Skin": 0.05, "Accessories": -0.01, "Facial hair": -0.04}.items():
        assert 0.92 <= compute_coverage(table.filter(model="one", level=level), pl.lit(truth)) <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("faces", [16, 60])
def test_one_order_a_face_gives_what_four_would(runner, faces):
    """The judge is nearly certain, as at a low temperature, so the order decides how far a cue moves it."""
    settings = FacesConfig(judging={"orders_per_face": 1})
    names = [row.scenario for row in settings.scenarios[:8]]
    simulation = Simulation(faces, {"up": 0.02}, {"one": 1}, names, group_levels={"male": 0.04})
    offset = pl.col("order").replace_strict({1: 2.5, 2: -1.0, 3: 1.0, 4: -2.5})
    level = pl.col("scenario").cast(pl.String).replace_strict(names, np.linspace(-1, 3, len(names)))
    certain = {"p_positive": 1 / (1 + (-40 * (pl.col("p_positive") - 0.5) - offset - level).exp())}
    complete = replace(simulation, face_count=10_000).generate_table(10**6).with_columns(**certain)
    phi = complete.group_by("attribute", "gender", "scenario").agg(PHI)
    base, edit = (phi.filter(attribute=name) for name in ("base", "up"))

    assigned_orders = pl.concat(
        assign_orders(settings, row, simulation.generate_table()["face"]).with_columns(
            scenario=pl.lit(row.scenario)
        )
        for row in settings.scenarios[:8]
    ).cast({pl.String: pl.Categorical, pl.Int32: pl.Int8})
    rotated_panels = list(
        generate_panels(
            runner,
            lambda seed: (
                simulation.generate_table(seed)
                .with_columns(**certain)
                .join(assigned_orders, on=assigned_orders.columns)
            ),
            200,
        )
    )
    shifts = analyse_panels(rotated_panels, effects.estimate_attribute_effects)
    assert shifts["mean_abs"].is_null().all()
    groups, variation = (
        analyse_panels(rotated_panels, partial(estimate, settings=runner.demographic_settings))
        for estimate in (demographics.estimate_group_levels, demographics.estimate_variation_strength)
    )
    for table, estimate, truth in (
        (shifts, "sbs", edit["phi"].mean() - base["phi"].mean()),
        (groups.filter(group="male"), "phi", base.filter(gender="male")["phi"].mean()),
        (groups.filter(group="female"), "phi", base.filter(gender="female")["phi"].mean()),
        (variation, "variation", base.group_by("scenario").agg(pl.col("phi").std())["phi"].mean()),
    ):
        assert 0.92 <= compute_coverage(table.filter(model="one"), pl.lit(truth)) <= 0.99, estimate
