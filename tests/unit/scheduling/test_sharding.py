"""How missing work is partitioned into shards."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primafacie.audits.faces.judging import create_schedule
from primafacie.audits.faces.sources.plan import SynthesisPlan
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.config.stimuli import NO_CHANGE
from primafacie.judging.plan import JudgingPlan
from primafacie.scheduling.sharding import (
    DEFAULT_RETRY_PROBABILITY,
    REVALIDATION_PROBABILITY,
    ShardPlan,
    parse_shard_rows,
)
from tests.support.simulated_judges import simulate_stage, simulate_synthesis

PROBABILITIES = st.lists(
    st.sampled_from([0, 0, REVALIDATION_PROBABILITY, DEFAULT_RETRY_PROBABILITY, 1]), min_size=1, max_size=200
).map(np.array)


@given(PROBABILITIES, st.integers(1, 40))
def test_each_row_with_work_is_in_one_shard_and_the_shards_are_as_few_as_fit(probabilities, size):
    shard_plan, coverage = ShardPlan(probabilities, size, 2), np.zeros(len(probabilities))
    for shard in shard_plan.list_shards():
        coverage[parse_shard_rows(shard)] += 1
        assert 0 < probabilities[parse_shard_rows(shard)].sum() < size + 1
        assert 0 < shard_plan.get_max_seconds(shard) <= 2 * size
    assert (coverage == probabilities.any()).all()
    assert len(shard_plan.list_shards()) <= math.ceil(probabilities.sum() / size + 1e-9)


def test_sparse_work_is_one_short_job():
    shard_plan = ShardPlan(np.arange(25_000) % 50 == 7, 1800, 1)
    assert (shard_plan.list_shards(), shard_plan.get_max_seconds("0-25000")) == (["0-25000"], 500)


def test_an_added_face_reopens_every_verdict_but_is_sized_as_one_face(make_study):
    def create_study(face_count):
        return make_study(faces={"count": face_count, "only_attributes": ["cap"]}, shards={"images": 4})

    simulate_synthesis(create_study(12), {("face0001", "cap", 0): {"lips": 40}})
    source = SyntheticSource(study := create_study(13))
    assert SynthesisPlan(source).list_jobs() == [
        f"{task}/{shard}"
        for shard in ("bases/0-13", "edits/0-6", "retry1/0-26", "retry2/0-26")
        for task in ("synthesize", "measure")
    ]
    judge, scenario = study.faces.judges[0], study.faces.scenarios[0].scenario
    images = source.get_stored_images(), source.predict_pending_images()
    assert len(create_schedule(study, judge, *images).get_job_ids(scenario)) == 10

    previous = create_schedule(study, judge, SyntheticSource(create_study(12)).get_stored_images()).plan
    questions = pl.DataFrame({"question": list({request.question.key for request in previous.requests})})
    entries = previous.trials.images[["pixels"]].join(questions, how="cross")
    previous.answer_table.commit(entries.with_columns(p_a=0.5, p_b=0.5))
    for seed in (1, 2, 3):
        previous.reply_table.commit(
            entries.with_columns(seed=seed, reply=pl.lit("(a)"), finish_reason=pl.lit("stop"))
        )
    schedule = create_schedule(study, judge, *images)
    assert (schedule.get_job_ids(scenario), schedule.workload.missing_images) == (["0/0-39"], 3)


def test_the_judging_jobs_partition_every_question_on_every_image(make_study):
    study = make_study(faces={"count": 7, "only_attributes": ["cap"]}, shards={"images": 4})
    simulate_synthesis(study, {})
    schedule = create_schedule(study, study.faces.judges[0], SyntheticSource(study).get_stored_images())

    def list_entries(trials):
        plan = JudgingPlan(schedule.plan.context, trials)
        return [
            (index, row)
            for index, request in enumerate(plan.requests)
            for row in plan.filter_available(request.rows).tolist()
        ]

    [shard_plan], trials = schedule.shard_plans, schedule.plan.trials
    parts = [trials.restrict_to_rows(parse_shard_rows(shard)) for shard in shard_plan.list_shards()]
    assert len(parts) == 6
    assert sorted(entry for part in parts for entry in list_entries(part)) == list_entries(trials)


def test_the_jobs_planned_at_the_start_finish_every_round_and_none_finds_earlier_work_missing(make_study):
    """A queued job plans again on its node, and fails if it then requires a marker that was not planned."""
    faults = {
        (f"face{face:04}", attribute, attempt): {"lips": 40}
        for face in range(1, 8)
        for attribute, failure_count in (("cap", face % 4), (NO_CHANGE, face % 2))
        for attempt in range(failure_count)
    }
    for face_count in (5, 7):
        study = make_study(faces={"count": face_count, "only_attributes": ["cap"]}, shards={"images": 3})
        study.store.root.mkdir(parents=True, exist_ok=True)
        for job_id in SynthesisPlan(SyntheticSource(study)).list_jobs():
            task, name, rows = job_id.split("/")
            if task == "synthesize":  # The simulation stores the measurements too.
                source = SyntheticSource(study)
                stage = source.stages[name]
                assert SynthesisPlan(source).list_prerequisite_jobs(stage) == []
                simulate_stage(
                    source, replace(stage, images=stage.images[parse_shard_rows(rows)]), faults, 80
                )
        finished = SyntheticSource(study)
        assert SynthesisPlan(finished).list_jobs() == []
        assert finished.assessment.build_attempt_table()["attempt"].max() == 2


@pytest.mark.parametrize(
    ("settings", "pass_count"),
    [({}, 1), ({"faces": {"judging": {"mode": "sampled"}}}, 3 * 2), ({"shards": {"finest": True}}, 25)],
)
def test_a_judges_jobs_are_allowed_the_time_of_all_their_passes(make_study, settings, pass_count):
    # The rate is fixed so that only the number of passes differs.
    study = make_study(models={"gemma-3-12b": {"seconds_per_image": 0.4}}, **settings)
    schedule = create_schedule(study, study.faces.judges[0], SyntheticSource(study).get_stored_images())
    allowed_seconds = sum(
        shard_plan.get_max_seconds(shard)
        for shard_plan in schedule.shard_plans
        for shard in shard_plan.list_shards()
    )
    assert allowed_seconds == pytest.approx(pass_count * 17_250 * 0.4, rel=0.01)


def test_an_attribute_that_fails_its_pilot_is_not_generated_and_moves_no_image_to_another_shard(make_study):
    study = make_study(faces={"count": 14, "only_attributes": ["beanie", "cap"]}, shards={"images": 8})
    before, judge, scenario = SyntheticSource(study), study.faces.judges[0], study.faces.scenarios[0].scenario
    schedule = create_schedule(study, judge, before.get_stored_images(), planned=before.planned)
    job_ids = schedule.get_job_ids(scenario)
    prerequisites = SynthesisPlan(before).list_prerequisite_jobs(before.stages["edits"])
    assert any(job_id.startswith("measure/pilot/") for job_id in prerequisites)

    faults = {(f"face{face:04}", "beanie", 0): {"lips": 40} for face in range(1, 15)}
    generated = simulate_synthesis(study, faults)
    assert [sum(name == expected for _, name, _ in generated) for expected in ("beanie", "cap")] == [10, 14]
    after = SyntheticSource(study)
    images = after.get_stored_images()
    assert SynthesisPlan(after).list_jobs() == []
    assert (images.height, images["pixels"].null_count()) == (4 * 14 - 4, 0)
    trials = create_schedule(study, judge, images, planned=after.planned).plan.trials
    parts = [
        trials.restrict_to_rows(parse_shard_rows(job_id.split("/")[1])).images.drop_nulls("pixels")
        for job_id in job_ids
    ]
    assert pl.concat(parts).sort("unit", "treatment")["unit", "treatment", "pixels"].rows() == (
        images["face", "attribute", "pixels"].rows()
    )
    assert [part.height for part in parts] == [8, 8, 8, 4, 8, 8, 8]
