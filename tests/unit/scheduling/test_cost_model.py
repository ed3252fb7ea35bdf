"""The cost model, against metrics logs that were written with known rates."""

import json
import uuid

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primafacie.audits.faces.judging import create_schedule
from primafacie.audits.faces.sources.plan import SynthesisPlan
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.audits.faces.trials import estimate_face_question_tokens
from primafacie.scheduling.cost_model import CostModel, compute_setup_digest
from primafacie.scheduling.sharding import LOADING_MINUTES, parse_shard_rows
from primafacie.scheduling.throughput import Observation, Rates, Work, fit_rates
from tests.support.simulated_judges import simulate_synthesis

JUDGE, H100, A100 = "judge", "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB"
ENTRY = {"source": "org/judge", "seconds": {"loading": 100, "image": 0.05, "question": 0.001}}


@pytest.fixture
def create_study(make_study):
    def create(entry=None, faces=None, **settings):
        faces = {"judges": [JUDGE], "count": 100, "validate": False} | (faces or {})
        return make_study(models={JUDGE: ENTRY | (entry or {})}, faces=faces, **settings)

    return create


def build_schedule(study):
    return create_schedule(study, JUDGE, SyntheticSource(study).get_stored_images())


def record_job(study, device, questions, image=0.2, question=0.003, time=0, compilation=0):
    model = study.models[JUDGE]
    common = {"task": "judge", "model": JUDGE, "time": time}
    details = {"setup": compute_setup_digest(study, model), "device": device, "is_reply": False}
    details["tokens_per_cell"] = estimate_face_question_tokens(study, JUDGE)
    records = [common | details | {"event": "loaded", "images": 0, "cells": 0, "seconds": 50}]
    for index in range(64):
        seconds = image + question * questions + compilation * (index in (0, 40))
        records.append(common | {"event": "computed", "images": 1, "cells": questions, "seconds": seconds})
    path = study.store.root / f"ledger/judge-{uuid.uuid4().hex}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records) + '{"task": "jud')


def list_limits(schedule):
    [shard_plan] = schedule.shard_plans
    factor = schedule.study.cluster.time_factor
    return {
        shard: 60 * LOADING_MINUTES + factor * shard_plan.get_max_seconds(shard)
        for shard in shard_plan.list_shards()
    }


@given(st.floats(0.02, 2), st.floats(2e-5, 5e-4))
def test_jobs_of_two_shapes_predict_a_third_for_any_prior(image, token):
    actual = Rates(30, image, token)
    works = [Work(100, 100 * 26), Work(100, 100 * 2600)]
    fitted = fit_rates(
        [Observation(work, actual.get_seconds(work), 30) for work in works], Rates(9, 0.1, 4e-5)
    )
    assert fitted.loading == 30
    assert fitted.get_seconds(Work(7, 7000)) == pytest.approx(actual.get_seconds(Work(7, 7000)), rel=0.03)


def test_jobs_of_one_shape_scale_the_catalogues_rates():
    fitted = fit_rates([Observation(Work(100, 1000), 60, None)], Rates(9, 0.1, 0.01, 1))
    assert (fitted.loading, fitted.image, fitted.question_token, fitted.reply) == pytest.approx(
        (9, 0.3, 0.03, 3)
    )
    assert fit_rates([Observation(Work(7, 70), 60, 5)], Rates(9, 0.1, 0.01)) is None


def test_the_estimate_follows_the_number_and_the_length_of_the_questions(create_study):
    def estimate(**faces):
        return build_schedule(create_study(faces=faces)).workload.seconds

    images = build_schedule(create_study()).workload.images
    assert estimate() == pytest.approx(100 + images * (0.05 + 100 * 0.001), rel=0.05)
    assert estimate(only_scenarios=["wealthy"]) == pytest.approx(100 + images * (0.05 + 4 * 0.001), rel=0.05)
    question = create_study().faces.question.model_dump()
    question["template"] += " Think it over." * 7
    assert estimate(question=question) == pytest.approx(100 + images * (0.05 + 200 * 0.001), rel=0.05)


def test_compilation_counts_as_loading_and_another_engine_does_not_count(create_study):
    study = create_study()
    for questions in (4, 100):
        record_job(study, H100, questions, compilation=60)
        record_job(create_study({"engine": "vllm"}), H100, questions, image=9, time=1)
    assert CostModel.from_study(study, "judge", JUDGE).get_timings() == pytest.approx(
        (170, 0.2, 0.003), rel=0.02
    )
    assert build_schedule(study).workload.is_measured
    assert not build_schedule(create_study({"dtype": "float32"})).workload.is_measured


def test_devices_are_fitted_apart_and_jobs_are_sized_for_the_slowest_that_they_may_get(create_study):
    def estimate(gpu_type):
        cost = CostModel.from_study(create_study(cluster={"gpu_type": gpu_type}), "judge", JUDGE).estimate(
            Work(1, 2600)
        )
        return cost.seconds_per_image, cost.max_seconds_per_image

    record_job(create_study(), H100, 100, time=2)
    record_job(create_study(), "CPU × 8", 100, image=50, time=3)
    assert estimate(None) == estimate("a10") == pytest.approx((0.5, 1), rel=0.01)
    record_job(create_study(), A100, 100, image=1.2, time=1)
    assert estimate(None) == estimate("a10") == pytest.approx((0.5, 1.5), rel=0.01)
    assert estimate("h100") == pytest.approx((0.5, 0.5), rel=0.01)
    assert estimate("a100_80gb") == pytest.approx((1.5, 1.5), rel=0.01)


@pytest.mark.parametrize("loading", [100, 900])
def test_time_limits_suffice_on_a_gpu_three_times_slower_than_the_catalogues(create_study, loading):
    schedule = build_schedule(
        create_study({"seconds": ENTRY["seconds"] | {"loading": loading}}, {"count": 500})
    )
    for shard, limit in list_limits(schedule).items():
        rows = parse_shard_rows(shard)
        assert limit >= 3 * (loading + 0.1494 * (rows.stop - rows.start))
        assert loading > 100 or limit <= 55 * 60


def test_a_configured_seconds_per_image_sizes_the_jobs_whatever_was_measured(create_study):
    study = create_study({"seconds_per_image": 3}, {"only_scenarios": ["wealthy"]})
    record_job(study, H100, 4)
    [shard_plan] = build_schedule(study).shard_plans
    assert (shard_plan.images_per_job, shard_plan.seconds_per_image) == (600, 3)


def test_a_job_keeps_its_shard_after_the_metrics_log_has_changed_the_rates(create_study):
    planned = list_limits(build_schedule(study := create_study(faces={"count": 500})))
    record_job(study, H100, 100)
    [node_plan] = build_schedule(study).shard_plans
    assert node_plan.list_shards() != list(planned)
    assert all(node_plan.get_max_seconds(shard) > 0 for shard in planned)


def test_retries_are_estimated_from_each_attributes_observed_failures(make_study):
    def create_small_study(count):
        faces = {"count": count, "only_attributes": ["cap", "beanie"]}
        return make_study(faces=faces)

    faults = {(f"face{face:04}", "cap", 0): {"lips": 40} for face in range(1, 41, 4)}
    simulate_synthesis(create_small_study(40), faults)
    source = SyntheticSource(create_small_study(140))
    probabilities = SynthesisPlan(source).generation_plans["retry1"].probabilities
    new_edits = source.stages["retry1"].images.with_columns(probability=probabilities).tail(300)
    rates = dict(new_edits.group_by("attribute").agg(pl.col("probability").mean()).iter_rows())
    assert rates["cap"] == pytest.approx(0.25, abs=0.02)
    assert rates["beanie"] < 0.02
    assert np.sum(SynthesisPlan(source).generation_plans["retry2"].probabilities) < 10
