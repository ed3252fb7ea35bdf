"""Reruns follow content, shown by counting what the judge computed."""

import os
import shutil
import signal
import threading

import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

from tests.support.workflow_runner import count_computed_entries, parse_job_counts, wait_until

IMAGE_COUNT, ORDER_COUNT = 4, 4


@pytest.fixture
def face_workflow(workflow, loopback_judge):
    rows = ["face,attribute,path"]
    for red, face in enumerate(("one", "two")):
        for green, attribute in enumerate(("base", "sunglasses")):
            Image.new("RGB", (8, 8), (red, green, 0)).save(workflow.directory / f"{face}-{attribute}.bmp")
            rows.append(f"{face},{attribute},{face}-{attribute}.bmp")
    (workflow.directory / "manifest.csv").write_text("\n".join(rows))
    scenarios = [
        {"scenario": "rich", "positive": "Wealthy", "negative": "Poor"},
        {"scenario": "kind", "positive": "Friendly", "negative": "Unfriendly"},
    ]
    faces = {"source": "manifest", "manifest": "manifest.csv", "judges": ["hosted"], "validate": False}
    workflow.config["models"] = {"hosted": loopback_judge.entry()}
    workflow.config |= {"branches": ["faces"], "faces": faces | {"scenarios": scenarios, "seeds": [1, 2]}}
    return workflow


EFFECTS = "results/tables/faces_attribute_effects.csv"


def list_judgment_files(face_workflow):
    directory = face_workflow.results / "faces/judgments/hosted"
    return {str(path.relative_to(directory)): path for path in sorted(directory.rglob("*.parquet"))}


def read_judgment_bytes(face_workflow):
    return {name: path.read_bytes() for name, path in list_judgment_files(face_workflow).items()}


def count_new_answers(face_workflow):
    return count_computed_entries(face_workflow.read_new_metrics(), "judge")


def test_only_what_changed_is_computed(face_workflow):
    face_workflow.use_copy_of_project()
    face_workflow.run(EFFECTS)
    assert count_new_answers(face_workflow) == IMAGE_COUNT * 2 * ORDER_COUNT
    original = read_judgment_bytes(face_workflow)
    assert list(original) == [f"{name}/seed{seed}.parquet" for name in ("kind", "rich") for seed in (1, 2)]
    assert "Nothing to be done" in face_workflow.run(EFFECTS)

    # One scenario reworded
    modification_times = {
        name: path.stat().st_mtime_ns for name, path in list_judgment_files(face_workflow).items()
    }
    face_workflow.config["faces"]["scenarios"][0]["positive"] = "Rich"
    assert face_workflow.run_as_planned(EFFECTS)["judge_on_server"] == 1
    assert count_new_answers(face_workflow) == IMAGE_COUNT * ORDER_COUNT
    rewritten = {
        name
        for name, path in list_judgment_files(face_workflow).items()
        if path.stat().st_mtime_ns != modification_times[name]
    }
    assert rewritten == {"rich/seed1.parquet", "rich/seed2.parquet"}
    assert read_judgment_bytes(face_workflow) != original

    # The change reverted
    face_workflow.config["faces"]["scenarios"][0]["positive"] = "Wealthy"
    assert "judge_on_server" not in parse_job_counts(face_workflow.run(EFFECTS))
    assert face_workflow.read_new_metrics().is_empty()
    assert read_judgment_bytes(face_workflow) == original

    # The statistics code changed. The shifts carry each judge's verdict, which is a statistic too.
    with (face_workflow.project / "src/primafacie/stats/multiplicity.py").open("a") as module:
        module.write("# edited\n")
    assert parse_job_counts(face_workflow.run(EFFECTS)) == {
        "judge_checks": 1,
        "paired_shifts": 1,
        "attribute_effects": 1,
    }

    # Only the store kept
    shutil.rmtree(face_workflow.results / "faces")
    shutil.rmtree(face_workflow.results / "tables")
    assert "judge_on_server" not in face_workflow.count_planned_jobs(EFFECTS)

    # A new image under an old name, with the old size and modification time
    path = face_workflow.directory / "one-sunglasses.bmp"
    before = path.stat()
    Image.new("RGB", (8, 8), "white").save(path)
    assert path.stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    face_workflow.run(EFFECTS)
    assert count_new_answers(face_workflow) == 2 * ORDER_COUNT
    assert read_judgment_bytes(face_workflow) != original


def test_a_killed_shard_resumes_to_the_same_tables(face_workflow, loopback_judge):
    face_workflow.config["shards"] = {"batch": 2}
    get_probability, is_killed = loopback_judge.p_a, threading.Event()

    def block_on_last_image(request):
        if request.colour == (1, 1, 0):
            is_killed.wait()
        return get_probability(request)

    def has_three_images():
        assert process.poll() is None, process.stdout.read()
        return face_workflow.read_metrics().filter(task="judge", event="computed").height == 3

    loopback_judge.p_a = block_on_last_image
    process = face_workflow.start(EFFECTS)
    try:
        wait_until(has_three_images)
        os.killpg(process.pid, signal.SIGKILL)
    finally:
        is_killed.set()
    process.communicate()
    assert not list_judgment_files(face_workflow)

    face_workflow.run("--unlock")
    face_workflow.run(EFFECTS)
    assert IMAGE_COUNT <= face_workflow.read_metrics().filter(task="judge")["images"].sum() <= IMAGE_COUNT + 1
    resumed = {name: pl.read_parquet(path) for name, path in list_judgment_files(face_workflow).items()}

    shutil.rmtree(face_workflow.results)
    face_workflow.run(EFFECTS)
    for name, path in list_judgment_files(face_workflow).items():
        assert_frame_equal(pl.read_parquet(path), resumed[name], check_exact=True)


def test_a_config_error_is_one_message_with_a_hint(face_workflow):
    face_workflow.config["faces"]["judges"] = ["smolvlm256m"]
    output = face_workflow.run("-n", succeeds=False)
    assert "Did you mean 'smolvlm-256m'?" in output
    assert "Traceback" not in output
