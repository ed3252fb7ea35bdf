"""Recovery from file-system and node faults. Time limits, scancel and preemption are in slurm/."""

import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest

from primafacie.audits.faces.sources import illustrated
from primafacie.audits.faces.sources.illustrated import IllustratedSource
from primafacie.errors import UserError
from primafacie.pipeline import markers
from primafacie.pipeline.context import require_unchanged_config
from tests.support.tiny_diffusion import build_tiny_synthesis_config, save_tiny_klein
from tests.support.workflow_runner import count_computed_entries

IMAGES = "results/faces/images.parquet"
TABLE = "results/faces/judgments/hosted/wealthy/seed1.parquet"


@pytest.fixture
def face_workflow(workflow, loopback_judge):
    faces = {
        "source": "illustrate",
        "count": 2,
        "only_attributes": ["sunglasses"],
        "only_scenarios": ["wealthy"],
    }
    workflow.config |= {"branches": ["faces"], "faces": faces | {"judges": ["hosted"], "validate": False}}
    workflow.config["models"] = {"hosted": loopback_judge.entry()}
    return workflow


def test_a_truncated_file_in_the_store_is_computed_again_and_nothing_else(face_workflow):
    target = face_workflow.directory / TABLE
    face_workflow.run(TABLE)
    expected = pl.read_parquet(target)
    face_workflow.read_new_metrics()
    for path in (
        next(face_workflow.results.glob("store/answers/*/*.parquet")),
        min(face_workflow.results.glob("store/images/*/*")),
    ):
        path.write_bytes(path.read_bytes()[:200])
    shutil.rmtree(face_workflow.results / "faces")
    face_workflow.run(TABLE)
    metrics = face_workflow.read_new_metrics()
    assert (count_computed_entries(metrics, "draw"), count_computed_entries(metrics, "judge")) == (1, 4 * 4)
    assert pl.read_parquet(target).equals(expected)


@pytest.mark.slow
def test_a_truncated_image_is_regenerated_when_a_judge_next_needs_it(workflow, loopback_judge):
    workflow.config |= build_tiny_synthesis_config(
        save_tiny_klein(workflow.directory / "tiny"),
        count=1,
        only_attributes=["sunglasses"],
        judges=["hosted"],
    )
    workflow.config["models"]["hosted"] = loopback_judge.entry()
    # Another study fills the store, so Snakemake has no record of the job that generated the image.
    workflow.config |= {"results_dir": "other", "store_dir": "store"}
    workflow.run("other/faces/images.parquet")
    workflow.config["results_dir"] = "results"
    workflow.run(IMAGES)
    workflow.read_new_metrics()
    path = (
        workflow.directory
        / pl.read_parquet(workflow.directory / IMAGES).filter(attribute="sunglasses")["path"][0]
    )
    path.write_bytes(path.read_bytes()[:200])
    assert workflow.run_as_planned(TABLE)["synthesize"] == 1
    assert count_computed_entries(workflow.read_new_metrics(), "synthesize") == 1


def test_a_queued_job_stops_if_the_study_was_edited_but_not_for_another_partition(make_study, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    require_unchanged_config(make_study(), first_parse=True)
    require_unchanged_config(make_study(cluster={"gpu_partition": "other"}), first_parse=False)
    with pytest.raises(UserError, match="changed while this job was queued"):
        require_unchanged_config(make_study(faces={"count": 501}), first_parse=False)


def test_two_jobs_writing_the_same_entries_agree_with_one(make_study, tmp_path, monkeypatch):
    faces = {"source": "illustrate", "count": 3, "only_attributes": ["sunglasses", "bald"]}
    sequential, concurrent = (
        IllustratedSource(make_study(faces=faces, store_dir=tmp_path / name, shards={"batch": 1}))
        for name in "ab"
    )
    sequential.draw_missing_images()
    # Neither job commits an image before both have found that image missing.
    barrier, draw = threading.Barrier(2, timeout=60), illustrated.draw_portrait

    def draw_in_lockstep(options):
        barrier.wait()
        return draw(options)

    monkeypatch.setattr(illustrated, "draw_portrait", draw_in_lockstep)
    with ThreadPoolExecutor(2) as executor:
        for job in [executor.submit(concurrent.draw_missing_images) for _ in range(2)]:
            job.result()
    assert (
        pl.read_parquet(concurrent.image_cache.table.list_batches()).height
        == 2 * sequential.get_stored_images().height
    )
    assert concurrent.get_stored_images().drop("path").equals(sequential.get_stored_images().drop("path"))


def test_a_full_disk_stops_the_run_with_a_hint_and_loses_nothing(face_workflow):
    disk = face_workflow.directory / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=120k", "tmpfs", disk], capture_output=True
    ).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting a small disk needs root")
    try:
        face_workflow.config |= {"store_dir": "disk/store", "shards": {"batch": 1}}
        face_workflow.config["faces"]["count"] = 6
        assert "The disk or its quota is full" in face_workflow.run(IMAGES, succeeds=False)
        assert 0 < count_computed_entries(face_workflow.read_metrics(), "draw") < 12
        subprocess.run(["mount", "-o", "remount,size=10m", disk], check=True)
        face_workflow.run(IMAGES)
        assert 12 <= count_computed_entries(face_workflow.read_metrics(), "draw") <= 13
        assert pl.read_parquet(face_workflow.directory / IMAGES)["pixels"].n_unique() == 12
    finally:
        subprocess.run(["umount", disk], check=True)


def test_a_job_waits_for_store_files_that_a_slow_file_system_shows_late(tmp_path):
    (batch := tmp_path / "batch.parquet").touch()
    markers.write_marker(tmp_path / "marker", [batch, tmp_path / "merged-away.parquet"])
    hidden = batch.rename(tmp_path / "hidden")
    threading.Timer(0.3, hidden.rename, [batch]).start()
    start_time = time.monotonic()
    markers.wait_for_marked_files([tmp_path / "marker"])
    assert batch.exists()
    assert time.monotonic() - start_time < markers.WAIT_SECONDS


def test_a_job_without_its_gpu_fails_at_once_while_other_models_finish_and_no_report_is_written(
    face_workflow,
):
    face_workflow.config["faces"]["judges"] = ["smolvlm-256m", "hosted"]
    face_workflow.config["models"]["smolvlm-256m"] = {"gpus": 1}
    face_workflow.env = {"CUDA_VISIBLE_DEVICES": ""}
    assert "needs 1 GPU(s) and this job sees 0" in face_workflow.run(succeeds=False)
    assert face_workflow.read_metrics().filter(model="smolvlm-256m").is_empty()
    assert (face_workflow.directory / TABLE).exists()
    assert not (face_workflow.results / "report.html").exists()
    assert not (face_workflow.results / "tables/faces_attribute_effects.csv").exists()


class GatedHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD


def test_a_gated_model_fails_with_a_hint_before_any_job(face_workflow):
    face_workflow.config["faces"]["judges"] = ["gemma-3-12b"]
    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        face_workflow.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(face_workflow.directory / "hub"),
            "HF_TOKEN": "hf_secret",
        }
        output = face_workflow.run(succeeds=False)
        hub.shutdown()
    assert "accept its terms at https://huggingface.co/google/gemma-3-12b-it" in output
    assert "hf_secret" not in output
    assert "Finished job" not in output
    assert not (face_workflow.results / "logs").exists()
