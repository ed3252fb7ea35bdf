"""The shipped profile on real SLURM. The nodes have no internet, and their GPUs are device files only."""

import copy
import shutil
import sys

import polars as pl
import pytest

from primafacie.config.study import StudyConfig
from primafacie.models import weights
from tests.support import fast_polling, model_families
from tests.support.paths import REPOSITORY
from tests.support.tiny_diffusion import build_tiny_synthesis_config, save_tiny_klein
from tests.support.workflow_runner import WorkflowRunner, parse_job_counts, wait_until

pytestmark = pytest.mark.slurm
JUDGE = "siglip-b16"
JUDGMENTS_PATH = "results/faces/judgments/tiny/wealthy/seed1.parquet"
# Prepended to the judging script. A tiny model would finish its shard before the test can interrupt it.
THROTTLE = """\
import time, torch
torch.nn.modules.module.register_module_forward_hook(
    lambda module, *_: time.sleep(1) if isinstance(module, torch.nn.Conv2d) else None
)
"""
PROFILE = [
    *("--profile", REPOSITORY / "profiles/slurm", "--cores", "4", "--max-threads", "1"),
    *("--slurm-init-seconds-before-status-checks", "1"),
    *("--latency-wait", "5"),
    # The models run on the CPU, so the catalogue asks for no GPU. SLURM must still allocate them.
    *("--set-resources", "judge:gres=gpu:fake:2", "judge:slurm_partition=gpus"),
]


def configure_for_cluster(workflow, cluster, models):
    study = StudyConfig.load({"store_dir": workflow.results / "store"})
    for name in models:
        weights.fetch_model(study.store, study.models[name])
    workflow.prefix, workflow.env = cluster.command_prefix, cluster.env
    workflow.launcher = [sys.executable, fast_polling.__file__]
    workflow.config["cluster"] = {"cpu_partition": "cpus", "gpu_partition": "gpus", "gpu_type": "fake"}
    return workflow


def test_both_branches_give_the_tables_of_a_local_run(cluster, tmp_path):
    config = build_tiny_synthesis_config(
        save_tiny_klein(tmp_path / "tiny"),
        only_attributes=["sunglasses"],
        only_scenarios=["wealthy"],
        judges=[JUDGE],
    )
    calibration = {"artists": 4, "works_per_artist": 2}
    config |= {
        "branches": ["faces", "met"],
        # Several jobs of a kind, each of which plans again on its node while the others finish.
        "shards": {"images": 4},
        "met": {"source": "calibration", "calibration": calibration, "scorers": ["siglip-b16"]},
    }
    runs = []
    for name in ("local", "queued"):
        (tmp_path / name).mkdir()
        runs.append(WorkflowRunner(tmp_path / name))
        runs[-1].config |= copy.deepcopy(config)
    (local, queued), initial_job_count = runs, len(cluster.list_jobs())
    local_process = local.start("--quiet", "rules", "progress")
    output = configure_for_cluster(queued, cluster, [JUDGE]).run(*PROFILE)
    assert local_process.wait() == 0, local_process.stdout.read()

    assert len(local.read_tables()) > 10
    assert queued.read_tables() == local.read_tables()
    jobs = cluster.list_jobs()[initial_job_count:]
    assert {job["state"] for job in jobs} == {"COMPLETED"}
    assert [(job["partition"], job["cpus"]) for job in jobs if "gpu" in job["gres"]] == [("gpus", "1")] * 2
    rules = " ".join(job["comment"] for job in jobs)
    assert "rule_attribute_effects" in rules
    assert "rule_judgments" not in rules and parse_job_counts(output)["judgments"] == 1
    assert "Nothing to be done" in queued.run(*PROFILE)


def test_doctor_passes_what_the_cluster_offers_and_names_what_it_does_not(cluster, workflow):
    faces = {"source": "illustrate", "count": 1, "judges": [JUDGE], "validate": False}
    workflow.config |= {"branches": ["faces"], "faces": faces}
    valid_config, initial_jobs = (
        configure_for_cluster(workflow, cluster, [JUDGE]).config["cluster"],
        cluster.list_jobs(),
    )

    def run_doctor(cluster_overrides=(), model_entry=(), succeeds=False):
        workflow.config |= {
            "cluster": valid_config | dict(cluster_overrides),
            "models": {JUDGE: {"gpus": 2} | dict(model_entry)},
        }
        return workflow.run_cli("doctor", "--configfile", "mine.yaml", succeeds=succeeds)

    success_output = run_doctor(succeeds=True)
    assert (
        "CPU partition: fits the jobs" in success_output and "GPU partition: fits the jobs" in success_output
    )
    assert "ok    PreemptMode" in success_output and "ok    MinJobAge: with 3600 s" in success_output
    assert "partition spot has PreemptMode=CANCEL" in run_doctor({"gpu_partition": "spot"})
    failure_output = run_doctor({"cpu_partition": "short", "gpu_type": "h100"})
    assert "Set cluster.cpu_partition to one of: cpus, gpus" in failure_output
    assert "it has no gpu:h100" in failure_output and "gpus (gpu:fake:2)" in failure_output
    assert "SLURM refuses --partition=gpus --gres=gpu:fake:3" in run_doctor(model_entry={"gpus": 3})
    assert "--mem=300000M" in run_doctor(model_entry={"memory_gb": 300})
    cluster.run("scontrol", "update", "PartitionName=gpus", "MaxTime=5")
    try:
        assert "it allows 5 minutes" in run_doctor()
        cluster.run("scontrol", "update", "PartitionName=gpus", "MaxTime=1-00:00:00")
        run_doctor(succeeds=True)
    finally:
        cluster.run("scontrol", "update", "PartitionName=gpus", "MaxTime=UNLIMITED")
    assert cluster.list_jobs() == initial_jobs


def test_cancelled_preempted_and_timed_out_jobs_repeat_no_finished_batch(cluster, workflow):
    faces = {
        "source": "illustrate",
        "count": 8,
        "only_attributes": ["sunglasses"],
        "only_scenarios": ["wealthy"],
    }
    faces |= {
        "seeds": [1],
        "judges": ["tiny"],
        "validate": False,
        "judging": {"checks": {"cue_faces": 0, "audit_images": 0}},
    }
    workflow.config |= {"branches": ["faces"], "faces": faces, "shards": {"batch": 2}}
    source = model_families.save_model(*model_families.build_llava_next(), workflow.directory / "tiny")
    entry = {"kind": "chat", "source": source, "dtype": "float32", "gpus": 0, "memory_gb": 6}
    workflow.config["models"] = {"tiny": entry | {"seconds_per_image": 3, "random_weights": True}}
    workflow.use_copy_of_project()
    script = workflow.project / "workflow/scripts/judge.py"
    script.write_text(THROTTLE + script.read_text())
    initial_job_count = len(cluster.list_jobs())
    process = configure_for_cluster(workflow, cluster, []).start(
        JUDGMENTS_PATH, *PROFILE, "--quiet", "rules", "progress"
    )

    def count_judged_images():
        return workflow.read_metrics().filter(task="judge")["images"].sum()

    def wait_for_partial_shard(attempt):
        def is_model_loaded():
            assert process.poll() is None, process.stdout.read()
            return workflow.read_metrics().filter(task="judge", event="loaded").height == attempt

        wait_until(is_model_loaded, 400)
        before = count_judged_images()
        wait_until(lambda: count_judged_images() >= before + 3, 200)
        return cluster.list_jobs()[-1]["id"]

    cluster.run("scancel", wait_for_partial_shard(1))

    # SLURM preempts a job by requeueing it. It would then wait two minutes before it starts again.
    job = wait_for_partial_shard(2)
    cluster.run("scontrol", "requeue", job)
    wait_until(lambda: cluster.list_jobs()[-1]["state"] == "PENDING")
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")

    # The shortest limit is a minute, so the job is suspended until it has elapsed.
    job = wait_for_partial_shard(3)
    cluster.run("scancel", "--signal=STOP", job)
    cluster.run("scontrol", "update", f"JobId={job}", "TimeLimit=1")

    output, _ = process.communicate()
    assert process.returncode == 0, output
    first, second, third = cluster.list_jobs()[initial_job_count:]
    assert [job["state"] for job in (first, second, third)] == ["CANCELLED", "TIMEOUT", "COMPLETED"]
    assert [job["memory"] for job in (first, second, third)] == ["6000M", "9000M", "12000M"]
    assert int(third["limit"].split(":")[0]) > int(first["limit"].split(":")[0])
    # An entry that was committed and computed again would be in the store twice.
    stored = pl.read_parquet(workflow.results / "store/answers/*/*.parquet")
    assert stored.height == stored.n_unique(["pixels", "question"]) == 16 * 4
    assert count_judged_images() <= 16 + 3 * 2

    interrupted = pl.read_parquet(workflow.directory / JUDGMENTS_PATH)
    shutil.rmtree(workflow.results)
    workflow.prefix, workflow.project = [], REPOSITORY
    workflow.run(JUDGMENTS_PATH)
    answers = pl.read_parquet(workflow.results / "store/answers/*/*.parquet")
    columns = ["pixels", "question", "p_a", "p_b"]
    assert answers[columns].sort(columns).equals(stored[columns].sort(columns))
    assert pl.read_parquet(workflow.directory / JUDGMENTS_PATH).equals(interrupted)
