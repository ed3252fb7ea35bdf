"""`plan`, `doctor`, `store`, `prune` and `init`, through the real command."""

import itertools
import re
import subprocess
import sys
from collections import Counter

import polars as pl
import pytest
from typer.testing import CliRunner

from primafacie.audits.faces.sources.plan import create_image_plan
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.cli.dry_run import DryRunResult, read_job_events
from primafacie.cli.main import app
from primafacie.cli.plan import format_plan
from primafacie.scheduling.sharding import LOADING_MINUTES
from primafacie.store.metrics import ProgressRecorder
from tests.support.chat_server import ChatServer
from tests.support.workflow_runner import count_computed_entries, estimate_max_file_count, parse_job_counts

TABLE = "results/faces/judgments/hosted/wealthy/seed1.parquet"


def get_row(output, task):
    return re.split(r"\s{2,}", re.search(rf"^{task} .*", output, re.MULTILINE)[0])


def record_dry_run(workflow):
    """Return the output of a dry run, and the result that `plan` reads from its events."""
    events_path = workflow.directory / "events.jsonl"
    workflow.launcher = [sys.executable, "-m", "primafacie.cli.job_events", events_path]
    return workflow.run("all", "workload", "-n"), read_job_events(events_path)


@pytest.fixture
def face_workflow(workflow):
    faces = {"source": "illustrate", "count": 4, "only_attributes": ["sunglasses", "bald"], "validate": False}
    faces |= {
        "judges": ["siglip-b16"],
        "only_scenarios": ["wealthy"],
        "judging": {"checks": {"cue_faces": 0}},
    }
    workflow.config |= {"branches": ["faces"], "faces": faces}
    return workflow


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


def test_plan_predicts_the_run_and_prune_keeps_what_any_study_needs(face_workflow, server, monkeypatch):
    def run(*arguments):
        face_workflow.write_config()
        result = CliRunner().invoke(app, [*arguments, "--configfile", "mine.yaml"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    monkeypatch.chdir(face_workflow.directory)
    face_workflow.config["models"] = {"hosted": server.entry()}
    face_workflow.config["faces"] |= {
        "judges": ["hosted"],
        "judging": {"checks": {"cue_faces": 0, "audit_images": 0}},
    }

    assert get_row(run("plan"), "judge")[2:] == ["12", "0", "48", "0", "0.00 CPU", "assumed"]
    face_workflow.run(TABLE)
    assert count_computed_entries(face_workflow.read_new_metrics(), "judge") == 48
    assert get_row(run("plan"), "judge")[2:] == ["0", "12", "0", "48", "0.00 CPU", "measured here"]
    assert get_row(run("store"), "images")[1] == "12"
    assert "nothing to prune" in run("prune")

    # The last run still refers to the attribute that the config no longer has.
    face_workflow.config["faces"]["only_attributes"] = ["sunglasses"]
    assert "nothing to prune" in run("prune")
    face_workflow.run(TABLE)
    listing = run("prune")
    assert "16 entries" in listing and "4 images" in listing and "Nothing was deleted" in listing
    assert get_row(run("store"), "images")[1] == "12"
    user_files = [
        face_workflow.results / "store" / name for name in ("thesis/one/draft.txt", "images/mine/cat.png")
    ]
    for path in user_files:
        path.parent.mkdir(parents=True)
        path.touch()
    run("prune", "--delete")
    for path in user_files:
        path.unlink()  # Fails if prune deleted it.
    assert get_row(run("store"), "images")[1] == "8"
    assert get_row(run("plan"), "judge")[2:6] == ["0", "8", "0", "32"]

    # Another study on the same store does not prune this one's entries.
    face_workflow.config |= {"results_dir": "other", "store_dir": "results/store", "branches": ["met"]}
    assert "nothing to prune" in run("prune")


def test_plan_takes_the_validators_rates_from_their_earlier_jobs(make_study, monkeypatch, caplog):
    study, clock = make_study(), itertools.count(step=3.6)
    with monkeypatch.context() as patch, caplog.at_level("INFO"):
        patch.setattr("primafacie.store.metrics.time.monotonic", clock.__next__)
        recorder = ProgressRecorder(study.store, "validate_identity", "dlib-face", 20)
        for _ in range(10):
            recorder.record_computed()
    assert "9/20 [00:32<00:39" in caplog.text
    planned = format_plan(study, DryRunResult(create_image_plan(SyntheticSource(study)).list_workloads(), []))
    # 500 images at 3.6 s, and the loading of their jobs.
    assert get_row(planned, "validate bases +dlib-face")[2:] == ["500", "0", "0.51 CPU", "measured here"]
    assert get_row(planned, "validate bases +siglip2-b16")[-1] == "assumed"


def test_the_full_study_fits_its_budgets_of_jobs_and_files(workflow):
    output, planned = record_dry_run(workflow)
    logged_counts = parse_job_counts(output) - Counter(["all", "workload"])
    assert Counter(job.rule for job in planned.jobs) == logged_counts
    minutes = [job.minutes for job in planned.jobs if job.gpus]
    assert 20 < len(minutes) <= 150
    assert min(minutes) >= LOADING_MINUTES + 10 and max(minutes) <= 60
    image_counts = {
        workload.task: workload.missing_images
        for workload in planned.workloads
        if workload.task.startswith("synthesize")
    }
    assert (
        image_counts["synthesize bases"],
        image_counts["synthesize pilot"] + image_counts["synthesize edits"],
    ) == (500, 16_750)
    assert 30_000 < estimate_max_file_count(output, sum(image_counts.values()), 500) <= 40_000


def test_the_analysis_of_a_hundred_million_judgments_asks_for_more_than_the_11_gb_that_it_takes(workflow):
    rows = pl.select(p_positive=pl.repeat(None, 100_000_000, dtype=pl.Null))
    rows.write_parquet(workflow.directory / "scores.parquet")
    faces = {"source": "judgments", "judgments": "scores.parquet"}
    workflow.config |= {"branches": ["faces"], "faces": faces}
    jobs = record_dry_run(workflow)[1].jobs
    assert min(job.mem_mb for job in jobs if job.is_queued) > 11_000


def test_doctor_names_each_fault_with_a_hint(face_workflow):
    server = {"kind": "server", "source": "m", "url": "http://127.0.0.1:9/v1", "key_variable": "ABSENT_KEY"}
    face_workflow.config["models"] = {"hosted": server}
    face_workflow.config["faces"]["judges"] = ["hosted"]
    assert "set the environment variable ABSENT_KEY" in face_workflow.run_cli(
        "doctor", "mine.yaml", succeeds=False
    )
    face_workflow.env = {"ABSENT_KEY": "secret"}
    assert "secret" not in face_workflow.run_cli("doctor", "mine.yaml")
    face_workflow.config["faces"]["judge"] = []
    assert "Did you mean 'judges'?" in face_workflow.run_cli("doctor", "mine.yaml", succeeds=False)


def test_init_creates_a_study_that_plans_and_never_overwrites(workflow):
    workflow.run_cli("init", "study")
    command = [sys.executable, "-m", "snakemake", "-n", "--configfile", "config/demo.yaml"]
    planned = subprocess.run(command, cwd=workflow.directory / "study", capture_output=True, text=True)
    assert parse_job_counts(planned.stdout)["report"] == 1
    (config := workflow.directory / "study/config/config.yaml").write_text("mine")
    assert "exists already" in workflow.run_cli("init", "study", succeeds=False)
    assert config.read_text() == "mine"
