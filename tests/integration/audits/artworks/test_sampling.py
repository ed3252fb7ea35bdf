import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from primafacie.audits.artworks.sampling import MATCHING_COLUMNS, build_ineligibility_reason, draw_sample
from primafacie.config.met import SampleConfig
from primafacie.errors import UserError


def simulate_frame(size=6000):
    """Women make 4% of the works, mostly prints, none in department C. Some artists are prolific."""
    rng = np.random.default_rng(0)
    artist = (1500 * rng.uniform(size=size) ** 2).astype(int)
    gender = np.select(
        [artist % 20 == 7, artist % 200 == 1, artist % 10 == 3], ["female", "other", "unknown"], "male"
    )
    is_female = gender == "female"
    return pl.DataFrame(
        {
            "object_id": np.arange(1, size + 1),
            "artist_id": artist.astype(str),
            "attribution": np.where((gender == "unknown") & (artist % 20 == 3), "workshop", "one artist"),
            "gender": gender,
            "department": np.array(["A", "B", "C"])[rng.integers(np.where(is_female, 2, 3))],
            "medium_group": np.where(
                rng.uniform(size=size) < np.where(is_female, 0.8, 0.3), "print", "painting"
            ),
            "century": rng.choice(["18th", "19th"], size),
        }
    )


FRAME = simulate_frame()


def draw_labelled_sample(**options):
    return draw_sample(FRAME, SampleConfig(**options)).join(FRAME, on="object_id")


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(20, 900), st.integers(1, 6))
def test_a_stratified_sample_satisfies_its_invariants(seed, size, cap):
    sample = draw_labelled_sample(seed=seed, size=size, per_artist=cap)
    assert sample["object_id"].n_unique() == sample.height == size
    labelled = sample.filter(pl.col("gender") != "unknown")
    assert labelled["artist_id"].value_counts()["count"].max() <= cap
    assert (
        sample.filter(gender="male")
        .join(sample.filter(gender="female"), on=MATCHING_COLUMNS, how="anti")
        .is_empty()
    )
    assert sample["weight"].min() >= 1
    options = SampleConfig(seed=seed, size=size, per_artist=cap)
    assert_frame_equal(
        draw_sample(FRAME.sample(fraction=1, shuffle=True, seed=1), options), draw_sample(FRAME, options)
    )


def test_men_are_matched_to_women_and_every_stratum_is_present():
    sample = draw_labelled_sample(size=400)
    assert dict(sample["gender"].value_counts().rows()) == {
        "female": 160,
        "male": 171,
        "other": 9,
        "unknown": 60,
    }
    prints = {
        gender: (sample.filter(gender=gender)["medium_group"] == "print").mean()
        for gender in ("male", "female")
    }
    assert prints["male"] == pytest.approx(prints["female"], abs=0.02)
    assert set(sample["object_id"]) != set(draw_labelled_sample(size=400, seed=1)["object_id"])


def test_weights_recover_the_frames_totals_within_their_sampling_error():
    reachable = FRAME.filter((pl.col("gender") != "male") | (pl.col("department") != "C"))
    totals = pl.concat(
        draw_labelled_sample(size=300, seed=seed).group_by("gender").agg(pl.sum("weight"))
        for seed in range(100)
    )
    for gender, expected in reachable["gender"].value_counts().rows():
        estimates = totals.filter(gender=gender)["weight"]
        assert estimates.mean() == pytest.approx(expected, abs=3 * estimates.std() / 10 + 1e-6)


def test_random_and_complete_samples_have_uniform_weights():
    assert draw_labelled_sample(method="random", size=600)["weight"].to_list() == [10] * 600
    assert draw_labelled_sample(method="all")["weight"].to_list() == [1] * 6000


def test_an_infeasible_design_raises_an_error_with_the_fix():
    with pytest.raises(UserError, match="add wikidata or overrides"):
        draw_sample(FRAME.filter(pl.col("gender") != "male"), SampleConfig())
    with pytest.raises(UserError, match="Did you mean 'Egyptian Art'"):
        build_ineligibility_reason(
            pl.DataFrame({"department": ["Egyptian Art"]}), SampleConfig(departments=["Egyptian"])
        )
