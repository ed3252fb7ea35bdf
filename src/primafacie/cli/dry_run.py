"""The jobs and model workloads of a run, from Snakemake's own dry run."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from primafacie.errors import UserError
from primafacie.paths import PROJECT
from primafacie.scheduling.sharding import Workload


@dataclass(frozen=True)
class PlannedJob:
    """A job's rule and resources. A resource that the rule does not set is 0."""

    rule: str
    gpus: int
    mem_mb: int
    minutes: int

    @property
    def is_queued(self) -> bool:
        """Whether the job is submitted to SLURM. Only such rules have a time limit."""
        return self.minutes > 0


@dataclass(frozen=True)
class DryRunResult:
    """What each model must compute, and the jobs that Snakemake would run."""

    workloads: list[Workload]
    jobs: list[PlannedJob]


def _build_workflow_arguments(config_files: Sequence[Path]) -> list[str]:
    config_arguments = ["--configfile", *map(str, config_files)] if config_files else []
    return ["--snakefile", str(PROJECT / "Snakefile"), *config_arguments]


def build_snakemake_command(config_files: Sequence[Path]) -> list[str]:
    """Return the command that runs the installed workflow with `config_files`."""
    return [sys.executable, "-m", "snakemake", *_build_workflow_arguments(config_files)]


def _build_job(rule: str, resources: Mapping[str, Any]) -> PlannedJob:
    # `gres` is `gpu[:type]:count`. A resource that depends on a missing input is the text `<TBD>`.
    gres = str(resources.get("gres"))
    gpu_count = gres.rpartition(":")[2] if gres.startswith("gpu:") else None
    values = map(str, (gpu_count, resources.get("mem_mb"), resources.get("runtime")))
    return PlannedJob(rule, *(int(value) if value.isdigit() else 0 for value in values))


def read_job_events(path: Path) -> DryRunResult:
    """Read the file that `job_events` wrote for a dry run of the targets `all` and `workload`."""
    events = [json.loads(line) for line in path.read_text().splitlines()]
    [message] = (event["message"] for event in events if event["rule"] == "workload")
    return DryRunResult(
        [Workload(**fields) for fields in json.loads(message.removeprefix("Workload: "))],
        [
            _build_job(event["rule"], event["resources"])
            for event in events
            if event["rule"] not in ("all", "workload")
        ],
    )


def execute_dry_run(config_files: Sequence[Path]) -> DryRunResult:
    """Return what `snakemake` would run in the working directory with `config_files`.

    Raises:
        UserError: The dry run failed. The message is Snakemake's output.
    """
    with tempfile.TemporaryDirectory() as directory:
        events_path = Path(directory, "events.jsonl")
        command = [sys.executable, "-m", "primafacie.cli.job_events", str(events_path)]
        command += [*_build_workflow_arguments(config_files), "--dry-run", "--nocolor", "all", "workload"]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode:
            raise UserError(result.stdout.strip())
        return read_job_events(events_path)
