import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primafacie.audits.faces.rotation import assign_orders, build_order_sets
from primafacie.config.faces import FacesConfig
from primafacie.errors import UserError

CONFIGS = {size: FacesConfig(judging={"orders_per_face": size}) for size in (1, 2, 4)}


def list_face_names(face_count):
    return [f"face{index:04}" for index in range(face_count)]


@given(st.sampled_from([1, 2, 4]), st.integers(4, 60), st.integers(0, 24))
def test_orders_are_balanced_and_stay_when_faces_are_added(size, face_count, index):
    config = CONFIGS[size]
    assignments = assign_orders(config, config.scenarios[index], reversed(list_face_names(face_count)))
    assert (
        assignments.group_by("face").agg(pl.col("order").n_unique())["order"].to_list() == [size] * face_count
    )
    use_counts = assignments["order"].value_counts()["count"]
    assert len(use_counts) == 4
    assert use_counts.max() - use_counts.min() <= 1
    assert (
        assign_orders(config, config.scenarios[index], list_face_names(face_count + 7))
        .head(assignments.height)
        .equals(assignments)
    )


@given(st.integers(4, 25), st.integers(1, 30))
def test_a_face_takes_single_orders_equally_often_over_the_scenarios(scenario_count, face_count):
    config = CONFIGS[1]
    assignments = pl.concat(
        assign_orders(config, row, list_face_names(face_count)) for row in config.scenarios[:scenario_count]
    )
    use_counts = assignments.group_by("face", "order").len()["len"]
    assert len(use_counts) == 4 * face_count
    assert use_counts.max() - use_counts.min() <= 1


def test_a_pair_swaps_both_label_and_position():
    assert build_order_sets(CONFIGS[2]) == [[1, 3], [2, 4]]


@pytest.mark.parametrize("size", [1, 2])
def test_no_order_follows_a_demographic_that_alternates_or_stays_with_a_face(size):
    config = CONFIGS[size]
    assignments = pl.concat(
        assign_orders(config, row, list_face_names(400)) for row in config.scenarios
    ).filter(order=1)
    odd = assignments["face"].str.slice(4).cast(int).to_numpy().reshape(25, 100 * size) % 2
    assert abs(odd.mean(axis=1) - 0.5).max() < 0.15
    assert assignments["face"].n_unique() == 400


def test_orders_that_cannot_be_paired_are_an_error():
    question = CONFIGS[2].question.model_dump()
    del question["orders"][4]
    with pytest.raises(UserError, match="do not form pairs"):
        build_order_sets(FacesConfig(question=question, judging={"orders_per_face": 2}))
