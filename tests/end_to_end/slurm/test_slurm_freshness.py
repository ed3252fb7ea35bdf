"""Outputs of queued jobs are recorded by the main process, like those of local jobs."""

import shutil
import sys

import pytest

from tests.support import fast_polling
from tests.support.chat_server import ChatServer
from tests.support.paths import REPOSITORY
from tests.support.tiny_study import configure_tiny_study
from tests.support.workflow_runner import parse_job_counts

pytestmark = pytest.mark.slurm
PROFILE = ["--profile", REPOSITORY / "profiles/slurm", "--slurm-init-seconds-before-status-checks", "1"]


def test_without_metadata_a_queued_job_reruns_only_if_its_settings_changed(cluster, workflow):
    with ChatServer() as server:
        workflow.config = configure_tiny_study(workflow.directory, server)
    workflow.config |= {"branches": ["met"], "cluster": {"cpu_partition": "cpus"}}
    workflow.prefix, workflow.env = cluster.command_prefix, cluster.env
    workflow.launcher = [sys.executable, fast_polling.__file__]
    target = "results/study/tables/met_comparisons.csv"
    workflow.run(target, "met_works", *PROFILE)
    before = (workflow.directory / target).read_bytes()
    shutil.rmtree(workflow.directory / ".snakemake")
    assert "Nothing to be done" in workflow.run(target, *PROFILE)

    workflow.config["statistics"]["seed"] = 1
    assert parse_job_counts(workflow.run(target, *PROFILE)) == {"met_comparisons": 1}
    assert "rule_met_comparisons" in cluster.list_jobs()[-1]["comment"]
    assert (workflow.directory / target).read_bytes() != before
    assert (workflow.directory / "results/study/tables/met_works.csv").exists()
