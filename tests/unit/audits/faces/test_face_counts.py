"""A face count for each attribute: the subsets, and the proposal from a pilot."""

import numpy as np
import polars as pl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.face_counts import compare_designs, create_simulated_sampler
from primafacie.audits.faces.design import plan_edits
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.audits.faces.validation.pilot import select_first_faces
from primafacie.cli.plan import format_face_counts
from primafacie.config.stimuli import FULL_BODY, NO_CHANGE
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError

CONFIG = StudyConfig.load({}).faces
GRID = CONFIG.demographics


def plan_subset(attribute, face_count, subset_size):
    rows = [row for row in CONFIG.attributes if row.attribute == attribute]
    return plan_edits(GRID, face_count, rows, {attribute: subset_size}).filter(attribute=attribute)


@given(st.integers(5, 90))
def test_subsets_are_balanced(subset_size):
    subset = plan_subset("cap", 200, subset_size)
    assert subset["face"].n_unique() == subset_size
    for name in GRID:
        assert np.ptp(subset[name].value_counts()["count"].to_numpy()) <= 2


@given(st.integers(10, 50), st.integers(0, 60), st.integers(0, 200), st.sampled_from(["cap", "full_beard"]))
def test_subsets_are_nested_in_both_counts_and_keep_their_calibration_faces(
    subset_size, added_size, added_face_count, attribute
):
    face_count = 2 * subset_size + 4
    small = plan_subset(attribute, face_count, subset_size)
    large = plan_subset(attribute, face_count + added_face_count, subset_size + added_size)
    assert small.height == subset_size
    assert set(small.rows()) <= set(large.rows())
    assert select_first_faces(small, 10).equals(select_first_faces(large, 10))


def test_a_subset_of_one_group_is_as_balanced_as_a_smaller_study():
    assert plan_subset("full_beard", 500, 30).equals(plan_subset("full_beard", 60, 60))
    assert plan_subset("full_beard", 500, 45).select(*GRID).n_unique() == 45


def test_each_attribute_gets_its_count_and_only_its_faces_get_a_control(make_study):
    faces = {"count": 40, "only_attributes": ["cap", "full_beard", "casual"]}
    counts = {"Full_Beard": 8, "casual": 12}
    equal, unequal = (
        SyntheticSource(make_study(faces=faces | {"attribute_counts": c})) for c in ({}, counts)
    )
    expected = {"base": 40, "cap": 40, NO_CHANGE: 40, "full_beard": 8, "casual": 12, FULL_BODY: 12}
    assert dict(unequal.planned["attribute"].value_counts().iter_rows()) == expected
    assert set(unequal.planned.rows()) < set(equal.planned.rows())


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"capp": 3}, "Did you mean 'cap'"),
        ({"cap": 501}, "count is 500"),
        ({"cap": 0}, "greater than 0"),
        ({"cap": 3, "Cap": 4}, "keep one"),
    ],
)
def test_a_bad_count_is_refused(make_study, counts, message):
    with pytest.raises(UserError, match=message):
        make_study(faces={"attribute_counts": counts})


def write_pilot(directory, standard_deviations, excluded=()):
    deviations = np.tile([-1.0, 1.0], 200)
    parts = [
        pl.DataFrame({"face": range(400), "shift": deviations * sd * gain}).with_columns(
            model=pl.lit(model),
            attribute=pl.lit(name),
            excluded=pl.when(name in excluded, pl.col("face") < 200).then(pl.lit("failed")),
        )
        for name, sd in standard_deviations.items()
        for model, gain in (("quiet", 0.5), ("noisy", 1), ("uninformative", 9))
    ]
    (directory / "faces/paired").mkdir(parents=True)
    pl.concat(parts).write_parquet(directory / "faces/paired/shifts.parquet")
    judges = {"model": ["quiet", "noisy", "uninformative"], "verdict": [None, None, "uninformative"]}
    pl.DataFrame(judges).write_parquet(directory / "faces/paired/judges.parquet")


def test_the_proposal_is_a_config_that_gives_each_attribute_the_faces_it_needs(make_study, tmp_path):
    write_pilot(tmp_path, {"cap": 0.05, "beanie": 0.05, "bald": 0, "full_beard": 0.1}, excluded=["beanie"])
    faces = {"only_attributes": ["cap", "beanie", "bald", "full_beard", "acne"]}
    text = format_face_counts(make_study(faces=faces), tmp_path)
    planned = SyntheticSource(make_study(faces=faces | yaml.safe_load(text)["faces"])).planned
    counts = dict(planned["attribute"].value_counts().iter_rows())
    # (1.96 × sd / 0.01)² is 96 and 384, to which the pilot's uncertainty adds a sixth to a quarter.
    for name, needed in (("cap", 96), ("beanie", 2 * 96), ("full_beard", 384)):
        assert needed < counts[name] < 1.3 * needed
    assert (counts["bald"], counts["acne"]) == (30, counts["base"])
    assert f"{planned.height:,} images" in text and "get all: acne" in text


def test_a_pilot_without_results_or_without_these_attributes_is_refused(make_study, tmp_path):
    with pytest.raises(UserError, match="finished run's results_dir"):
        format_face_counts(make_study(), tmp_path)
    write_pilot(tmp_path, {"eyepatch": 0.1})
    with pytest.raises(UserError, match="none of this study's attributes"):
        format_face_counts(make_study(), tmp_path)


def test_proposed_counts_reach_the_same_worst_width_with_half_the_images():
    result = compare_designs(create_simulated_sampler(), shared_images=3, study_count=20)
    assert result["fraction"] <= 0.5
    assert 0.93 <= result["coverage"] <= 0.97
