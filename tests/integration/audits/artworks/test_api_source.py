"""`met.source: api`, against real records and images on a loopback server with injected faults."""

import json
import os
import signal
import threading

import httpx
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from primafacie.audits.artworks.audit import ArtworkAudit
from primafacie.audits.artworks.counts import compute_filter_flow
from primafacie.audits.artworks.images import add_degraded_keys, list_work_images
from primafacie.audits.artworks.rules import ArtworkRules
from primafacie.audits.artworks.sources.base import IS_PENDING
from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.audits.artworks.works import build_work_table
from primafacie.errors import UserError
from primafacie.http_client import check_offline_mode
from primafacie.pipeline.context import WorkflowContext
from primafacie.store import http_cache
from tests.support.replay_server import ERROR_PAGE

SPACE_IN_URL = 436429


@pytest.fixture
def image_paths(replay_server, shared_data):
    """Serve 30 images, and return their URL paths by object ID."""
    images = sorted((shared_data / "met-sample/images").glob("*.jpg"))[-29:]
    paths = {int(image.stem): replay_server.serve_image(image.stem) for image in images}
    return paths | {
        SPACE_IN_URL: replay_server.serve_image(SPACE_IN_URL, shared_data / "met-sample/images/36029.jpg")
    }


@pytest.fixture
def study(make_met_study, replay_server, image_paths, write_ids_file):
    return make_met_study(
        ids=write_ids_file(list(image_paths)),
        services=replay_server.services,
        network={"contact": "me@example.org"},
    )


def fetch_works(study):
    collection = create_collection(study)
    collection.fetch_missing()
    table = collection.build_table()
    return (
        build_work_table(study, table)
        .join(table.select("object_id", "pixels"), on="object_id")
        .sort("object_id")
    )


def test_transient_faults_lose_no_work_and_missing_works_are_excluded(
    study, replay_server, image_paths, tmp_path
):
    expected = fetch_works(study.model_copy(update={"store_dir": tmp_path / "clean"}))
    assert expected["pixels"].n_unique() == 30
    assert " " in image_paths[SPACE_IN_URL]

    ids = list(image_paths)
    nulls = {"constituents": None, "tags": None, "additionalImages": None}
    transient_faults = [
        lambda body: (403, ERROR_PAGE),
        lambda body: (429, b""),
        lambda body: (503, ERROR_PAGE),
        lambda body: (200, ERROR_PAGE),
        lambda body: (200, b""),
        lambda body: (200, body[: len(body) // 2]),
        lambda body: (200, body[: len(body) // 2], len(body)),
    ]
    for object_id, fault in zip(ids, transient_faults, strict=False):
        replay_server.faults[f"/objects/{object_id}"] = [fault, fault]
        replay_server.faults[image_paths[object_id]] = [fault, fault]
    replay_server.faults[f"/objects/{ids[8]}"] = [lambda body: (404, ERROR_PAGE)]
    replay_server.faults[f"/objects/{ids[9]}"] = [lambda body: (200, b'{"objectID": 1}')]
    replay_server.persistent_faults = {
        f"/objects/{ids[10]}": lambda body: (200, json.dumps(json.loads(body) | nulls).encode()),
        f"/objects/{ids[11]}": lambda body: (404, b'{"message":"ObjectID not found"}'),
        f"/objects/{ids[12]}": lambda body: (404, b'{"message":"Not a valid object"}'),
        image_paths[ids[13]]: lambda body: (404, ERROR_PAGE),
    }
    actual = fetch_works(study)
    assert not any(replay_server.faults.values())
    is_missing = pl.col("object_id").is_in(ids[11:14])
    assert_frame_equal(actual.filter(~is_missing), expected.filter(~is_missing))
    assert actual.filter(is_missing)["excluded"].to_list() == [
        "the museum has no such record (ObjectID not found)",
        "the museum has no such record (Not a valid object)",
        "the museum has no such image (HTTP 404)",
    ]
    (user_agent,) = replay_server.user_agents
    assert user_agent.startswith("primafacie/") and "me@example.org" in user_agent

    replay_server.request_counts.clear()
    assert_frame_equal(fetch_works(study), actual)
    assert not replay_server.request_counts


def test_persistent_http_403_stops_the_download_without_excluding_a_work(study, replay_server, image_paths):
    forbidden_path = f"/objects/{sorted(image_paths)[5]}"
    replay_server.persistent_faults[forbidden_path] = lambda body: (403, ERROR_PAGE)
    with pytest.raises(UserError, match="HTTP 403"):
        fetch_works(study)
    assert (len(replay_server.request_counts), replay_server.request_counts[forbidden_path]) == (
        6,
        study.network.attempts,
    )
    assert create_collection(study).get_images()["problem"].null_count() == 30
    replay_server.persistent_faults.clear()
    assert fetch_works(study)["pixels"].count() == 30


def test_an_image_that_is_always_truncated_is_excluded_only_by_leave_out(study, replay_server, image_paths):
    object_id = min(image_paths)
    replay_server.persistent_faults[image_paths[object_id]] = lambda body: (200, body[:2000])
    with pytest.raises(UserError, match=rf"\[{object_id}\].*met.leave_out"):
        fetch_works(study)
    assert create_collection(study).get_images().filter(IS_PENDING)["object_id"].to_list() == [object_id]
    with_exclusion = study.model_copy(
        update={"met": study.met.model_copy(update={"leave_out": (object_id,)})}
    )
    assert fetch_works(with_exclusion)["excluded"][0] == "listed in met.leave_out"


def test_a_killed_download_resumes_without_fetching_anything_twice(
    workflow, replay_server, image_paths, write_ids_file
):
    met = {
        "ids": write_ids_file(list(image_paths)),
        "services": replay_server.services,
        "gender_sources": ["met"],
    }
    workflow.config |= {"branches": ["met"], "met": met, "network": {"requests_per_second": 1000}}
    reached, killed, blocked_path = threading.Event(), threading.Event(), image_paths[sorted(image_paths)[11]]

    def block_until_killed(body):
        reached.set()
        killed.wait(120)
        return 503, b""

    replay_server.faults[blocked_path] = [block_until_killed]
    process = workflow.start("results/met/collection.parquet")
    assert reached.wait(120)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    killed.set()
    workflow.run("results/met/collection.parquet", "--nolock")
    assert len(replay_server.request_counts) == 60
    assert [path for path, count in replay_server.request_counts.items() if count > 1] == [blocked_path]
    assert pl.read_parquet(workflow.results / "met/collection.parquet")["pixels"].count() == 30


def test_responses_share_pack_files_and_a_truncated_pack_is_fetched_again(study, replay_server, monkeypatch):
    monkeypatch.setattr(http_cache, "_PACK_SIZE", 15)
    expected = fetch_works(study)
    collection = create_collection(study)
    assert sum(len(list(table.directory.iterdir())) for table in collection.get_cache_tables()) == 2 * (
        1 + 2 + 2
    )
    images = list_work_images(add_degraded_keys(collection.get_images(), study.met))
    assert len({image.load().tobytes() for image in images}) == 30 + 24

    pack = collection.get_images()["path"][0]
    os.truncate(pack, os.path.getsize(pack) - 1)  # noqa: PTH202
    replay_server.request_counts.clear()
    assert_frame_equal(fetch_works(study), expected)
    assert replay_server.request_counts.total() == 1


def test_a_sample_of_the_frame_is_planned_offline_and_then_downloaded(make_met_study, replay_server):
    sample = {"size": 60, "departments": ["European Paintings"]}
    study = make_met_study(services=replay_server.services, sample=sample, gender_sources=["met", "wikidata"])
    rules = ArtworkRules(WorkflowContext(study))
    image_counts = {
        workload.model: (workload.images, workload.missing_images) for workload in rules.generate_workloads()
    }
    assert image_counts == dict.fromkeys(study.met.scorers, (84, 84))
    fingerprint_data = rules.collection.fingerprint_data
    assert not replay_server.request_counts

    works, collection = fetch_works(study), create_collection(study)
    assert (works.height, works["weight"].null_count(), collection.fingerprint_data) == (
        60,
        0,
        fingerprint_data,
    )
    steps = compute_filter_flow(collection.get_population_counts(), works)
    frame = steps.filter(stage="works of the frame")
    assert (frame["left"][0], frame["step"][-1], frame["left"][-1]) == (1171, "not drawn", 60)
    assert frame["removed"].sum() == 1171 - 60
    assert steps["left"][-1] == works["excluded"].null_count()
    assert max(map(len, replay_server.entity_batches)) == 50

    referenced = {study.store.root / entry.table for entry in ArtworkAudit().get_store_references(study)}
    assert {path.parent for path in study.store.root.glob("*/*/recipe.json")} <= referenced


def test_the_default_study_is_planned_with_an_empty_store(workflow):
    workflow.presets, workflow.config = ["config.yaml"], workflow.config | {"branches": ["met"]}
    jobs = workflow.count_planned_jobs()
    assert (jobs["gather_works"], jobs["embed_works"], jobs["report"]) == (1, 2, 1)


def test_offline_mode_allows_only_loopback_requests():
    check_offline_mode(httpx.Request("GET", "http://127.0.0.1/"))
    with pytest.raises(UserError, match="PRIMAFACIE_OFFLINE"):
        check_offline_mode(httpx.Request("GET", "http://museum.invalid/"))
