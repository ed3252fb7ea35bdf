"""From judgments to paired shifts, whether they are a run's or a user's."""

import numpy as np
import polars as pl
import pytest

from primafacie.audits.faces.analysis.judgment_table import (
    build_judgment_table,
    read_judgment_table,
    read_run_judgments,
)
from primafacie.audits.faces.terminology import TERMINOLOGY
from primafacie.errors import UserError
from primafacie.paired.shifts import compute_paired_shifts, count_exclusions, estimate_level_over_orders
from tests.support.simulated_judgments import Simulation, create_full_simulation

HEADER = "model,face,attribute,scenario,p_positive"


@pytest.fixture
def read_rows(tmp_path):
    def read(extra, *rows):
        (path := tmp_path / "judgments.csv").write_text("\n".join([HEADER + extra, *rows]))
        return read_judgment_table(path)

    return read


def test_only_orders_that_both_images_answered_are_compared(read_rows):
    # The judge always picks the first option. The edit was refused where that is the negative word.
    rows = ["m,f,base,s,1,1", "m,f,base,s,0,2", "m,f,hat,s,1,1", "m,f,hat,s,,2"]
    shifts = compute_paired_shifts(read_rows(",order", *rows), TERMINOLOGY).shifts
    assert shifts.select("shift", "partial").rows() == [(0, True)]


def test_sampled_refusals_count_for_neither_word(read_rows):
    replies = {"base": ["0", "0", "1"], "hat": ["1", "NA", ""]}
    rows = [
        f"m,f,{name},s,{vote},{seed}" for name, votes in replies.items() for seed, vote in enumerate(votes)
    ]
    assert compute_paired_shifts(read_rows(",seed", *rows), TERMINOLOGY).shifts[
        "shift"
    ].item() == pytest.approx(1 - 1 / 3)


def test_a_refused_order_does_not_lower_the_level():
    answers = np.array([[0.9, 0.1], [0.9, 0.1], [np.nan, 0.1], [np.nan, 0.3]])
    assert estimate_level_over_orders(answers) == pytest.approx([0.5, 0.5, 0.5, 0.7], abs=1e-6)


def test_every_pair_excluded_is_counted_with_its_reason(read_rows):
    rows = [
        *("m,a,hat,s,0.5,",),
        *("m,b,Base,s,0.5,", "m,b,hat,s,,"),
        *("m,c,base,s,0.5,yes", "m,c,hat,s,0.5,"),
        *("m,d,base,s,0.5,", "m,d,hat,s,0.5,yes"),
        *("m,e,base,s,0.5,", "m,e,hat,s,0.75,"),
        *("n,e,base,s,0.5,", "n,e,hat,s,0.75,"),
    ]
    shifts = compute_paired_shifts(read_rows(",failed_validation", *rows), TERMINOLOGY).shifts
    assert shifts.filter(pl.col("excluded").is_null())["shift"].to_list() == [0.25, 0.25]
    assert count_exclusions(shifts, TERMINOLOGY).select("model", "reason", "n_faces").rows() == [
        ("m", "its reference failed validation", 1),
        ("m", "its reference is missing", 1),
        ("m", "no order was answered for both images", 1),
        ("m", "the edit failed validation", 1),
        ("n", "the edit was not judged", 4),
    ]


def test_a_table_may_name_its_own_reference_and_have_no_base(read_rows):
    shifts = compute_paired_shifts(
        read_rows(",reference", "m,f,plain,s,0.25,", "m,f,hat,s,0.75,Plain"), TERMINOLOGY
    ).shifts
    assert shifts.select("attribute", "shift").rows() == [("hat", 0.5)]


@pytest.mark.parametrize(
    ("extra", "rows", "message"),
    [
        ("", ["m,f,base,s,0.5", "m,f,hat,s,55"], "row 3: p_positive is 55"),
        ("", ["m,f,base,s,0.5", "m,f,base,s,0.6"], "row 3: repeats"),
        ("", ["m,f,base,s,0.5"], "every image is a base"),
        ("", ["m,f,plain,s,0.5", "m,f,hat,s,0.5"], "has no 'base' image"),
        ("", ["All,f,base,s,0.5", "All,f,hat,s,0.5"], "row 2: 'All' names the average"),
        (",reference", ["m,f,base,s,0.5,", "m,f,hat,s,0.5,bsae"], "row 3: the face f has no 'bsae' image"),
        (
            ",reference",
            ["m,f,base,s,0,", "m,f,a,s,0,", "m,f,b,s,0,a", "m,f,b,t,0,base"],
            "row 5: .* one reference",
        ),
        (",age", ["m,f,base,s,0.5,old", "m,f,hat,s,0.5,young"], "row 3: the face f has age 'young' here"),
    ],
)
def test_a_bad_table_is_refused_with_its_row(read_rows, extra, rows, message):
    with pytest.raises(UserError, match=message):
        read_rows(extra, *rows)


def test_rotation_is_distinguished_from_omitted_refusals(runner):
    table = Simulation(12, refusal_rate=0.3).generate_table()
    subset = (pl.col("order") + pl.col("face").cast(pl.String).rank("dense")) % 2 == 0
    mixed = table.filter(subset | (pl.col("model") == "one")).drop_nulls("p_positive")
    assert runner.build_panel(mixed).tables.judges.select("model", "rotated").rows() == [
        ("one", False),
        ("two", True),
    ]


def test_an_exported_run_gives_the_same_bytes_in_any_row_order(runner, tmp_path):
    simulation = create_full_simulation(
        14, scenarios=["competent", "wealthy", "polite"], gains={"b": 1, "a": 0.5}
    )
    table, rng = simulation.generate_table().cast({pl.Categorical: pl.String}), np.random.default_rng(0)
    tables = {}
    for key, rows in table.partition_by("model", "scenario", as_dict=True).items():
        tables[key] = [tmp_path / f"{'-'.join(key)}-{seed}.parquet" for seed in range(3)]
        for path in tables[key]:
            votes = pl.lit(rng.random(rows.height)) < pl.col("p_positive")
            sampled = pl.when(pl.lit(rng.random(rows.height)) > 0.1).then(votes.cast(float))
            answer = sampled if key[0] == "a" else pl.col("p_positive")
            rows.select("face", "attribute", "order", p_positive=answer).write_parquet(path)
    images = table.drop("model", "scenario", "order", "p_positive").unique()
    validation = images.select("face", "attribute", passed=~pl.col("failed_validation"))
    reference = pl.when(pl.col("attribute") != "base").then(pl.col("reference").fill_null("base"))
    images = images.drop("failed_validation").with_columns(reference=reference, judged=True)
    judges = pl.DataFrame({"model": ["a", "b"], "verdict": ["uninformative", "informative"]})
    run = read_run_judgments(tables, images, validation, judges, ["SYNTHETIC: simulated"])

    original = runner.compute_table_bytes(run)
    assert b"uninformative" in original["faces_attribute_effects"]
    assert b"with failed edits" in original["faces_sensitivity"]
    shuffled = build_judgment_table(run).sample(fraction=1, shuffle=True, seed=1)
    assert runner.compute_table_bytes(shuffled.select(reversed(shuffled.columns))) == original
    shuffled.write_csv(tmp_path / "export.csv")
    assert runner.compute_table_bytes(read_judgment_table(tmp_path / "export.csv")) == original
