"""Checks that the SLURM cluster accepts the planned jobs, and reports when they end."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from primafacie.cli.checks import Check, build_check, run_command
from primafacie.cli.dry_run import PlannedJob
from primafacie.config.base import read_yaml
from primafacie.config.cluster import ClusterConfig
from primafacie.paths import PROJECT

# The SLURM plugin's longest interval between status queries, and the MinJobAge below which it uses sacct.
MAX_POLL_SECONDS, SACCT_FALLBACK_SECONDS = 180, 120
_SLURM_PROFILE = Path("profiles/slurm/config.yaml")


def _parse_time_limit(limit: str) -> float:
    """Return the minutes in sinfo's `[days-][hours:]minutes:seconds`, or infinity for `infinite`."""
    parts = map(int, reversed(re.findall(r"\d+", limit)))
    return sum(part * unit for part, unit in zip(parts, (1 / 60, 1, 60, 24 * 60), strict=False)) or math.inf


def _is_selected(partition: str, requested: str | None) -> bool:
    """Return whether `requested` names sinfo's `partition`, or is unset and `partition` is the default."""
    return partition.rstrip("*") in requested.split(",") if requested else "*" in partition


def _find_partition_error(
    cluster: ClusterConfig, gpus: int, minutes: int, partitions: list[list[str]]
) -> str | None:
    """Return why the configured partition cannot run a job with `gpus` and `minutes`, or None.

    Each row of `partitions` has a name (with `*` for the default), a node group's GRES, and the time limit.
    """
    key, requested = "gpu_partition" if gpus else "cpu_partition", cluster.get_partition(gpus)
    selected = [
        (gres, _parse_time_limit(limit)) for name, gres, limit in partitions if _is_selected(name, requested)
    ]
    if not selected:
        names = ", ".join(sorted({name.rstrip("*") for name, *_ in partitions}))
        return f"there is no partition '{requested or 'default'}'. Set cluster.{key} to one of: {names}"
    gres_name = ":".join(filter(None, ["gpu", cluster.gpu_type]))
    if gpus and not any(f"{gres_name}:" in gres for gres, _ in selected):
        choices = ", ".join(
            sorted({f"{name.rstrip('*')} ({gres})" for name, gres, _ in partitions if "gpu" in gres})
        )
        return f"it has no {gres_name}. Set cluster.gpu_partition and gpu_type from: {choices or 'none'}"
    # By default sbatch accepts a job above the limit, and the job then stays pending indefinitely.
    if minutes > (max_minutes := max(limit for _, limit in selected)):
        return (
            f"it allows {max_minutes:.0f} minutes, and a job asks for {minutes}. "
            f"Change cluster.{key}, or lower shards.minutes"
        )
    return None


def _find_submission_error(cluster: ClusterConfig, gpus: int, jobs: list[PlannedJob]) -> str | None:
    """Return the error of `sbatch --test-only` for the largest of `jobs`, or None. Nothing is queued."""
    request = {
        "account": cluster.account,
        "partition": cluster.get_partition(gpus),
        "gres": cluster.get_gres(gpus),
        "mem": f"{max(job.mem_mb for job in jobs)}M",
        "time": max(job.minutes for job in jobs),
    }
    options = [f"--{name}={value}" for name, value in request.items() if value]
    is_accepted, output = run_command("sbatch", "--test-only", "--wrap=true", *options)
    if is_accepted:
        return None
    return (
        f"SLURM refuses {' '.join(options)} ({' '.join(output.split())}). "
        "Correct the settings under cluster, or lower shards.minutes or a model's memory_gb"
    )


def _check_account(account: str) -> Check:
    succeeded, listing = run_command("sshare", "--Users", "--noheader", "--parsable2", "--format=Account")
    if not (succeeded and (accounts := listing.split())):
        return Check("note", "account", f"SLURM does not list your accounts, so '{account}' is not looked up")
    error_message = (
        f"'{account}' is not one of your accounts. Set cluster.account to one of: {', '.join(accounts)}"
    )
    return build_check("account", None if account.lower() in accounts else error_message, account)


def _check_preemption(requested_partitions: set[str | None]) -> Check:
    succeeded, listing = run_command("sinfo", "--noheader", "--format=%P|%M")
    if not succeeded:
        return Check("note", "PreemptMode", f"sinfo does not report it ({listing})")
    cancelling = {
        name.rstrip("*")
        for name, _, mode in (line.partition("|") for line in listing.splitlines())
        if "CANCEL" in mode and any(_is_selected(name, requested) for requested in requested_partitions)
    }
    error_message = (
        f"partition {', '.join(sorted(cancelling))} has PreemptMode=CANCEL, and Snakemake waits indefinitely "
        "for a job that is preempted there. Choose another under cluster, or restart Snakemake when that "
        "happens; finished work is kept"
    )
    return build_check(
        "PreemptMode", error_message if cancelling else None, "no partition in use cancels jobs"
    )


def _check_min_job_age() -> Check:
    _, config = run_command("scontrol", "show", "config")
    if not (match := re.search(r"^MinJobAge\s*=\s*(\d+)", config, re.MULTILINE)):
        return Check("note", "MinJobAge", f"scontrol does not report it. It must exceed {MAX_POLL_SECONDS} s")
    seconds = int(match[1])
    # With 0, SLURM never purges a finished job.
    if seconds == 0 or seconds > MAX_POLL_SECONDS:
        return Check("ok", "MinJobAge", f"with {seconds} s, squeue lists a job until Snakemake sees it end")
    profile = read_yaml(_SLURM_PROFILE if _SLURM_PROFILE.exists() else PROJECT / _SLURM_PROFILE)
    uses_sacct = seconds < SACCT_FALLBACK_SECONDS or profile.get("slurm-status-command") == "sacct"
    if uses_sacct and run_command("sacct", "--noheader", "--allocations", "--starttime=now")[0]:
        return Check(
            "note", "MinJobAge", f"with {seconds} s Snakemake polls sacct, which can hang after scancel"
        )
    return Check(
        "FAIL",
        "MinJobAge",
        f"squeue lists a finished job for {seconds} s and Snakemake polls every {MAX_POLL_SECONDS} s, so it "
        f"can wait indefinitely. Ask for MinJobAge=300, or where sacct works set "
        f"`slurm-status-command: sacct` in {_SLURM_PROFILE}",
    )


def check_slurm(cluster: ClusterConfig, jobs: list[PlannedJob]) -> Iterator[Check]:
    """Yield checks of the partitions, preemption, `MinJobAge` and account that `jobs` would use."""
    succeeded, listing = run_command("sinfo", "--noheader", "--exact", "--format=%P|%G|%l")
    if not succeeded:
        if any(job.gpus for job in jobs) and not run_command("nvidia-smi", "--list-gpus")[0]:
            yield Check(
                "FAIL", "SLURM", "this study needs GPUs, and this machine has neither SLURM nor a GPU"
            )
        else:
            yield Check("note", "SLURM", "sinfo does not answer here, so only local runs are possible")
        return
    partitions, queued_jobs = (
        [line.split("|") for line in listing.splitlines()],
        [job for job in jobs if job.is_queued],
    )
    for gpus in sorted({job.gpus for job in queued_jobs}):
        matching_jobs = [job for job in queued_jobs if job.gpus == gpus]
        minutes = max(job.minutes for job in matching_jobs)
        error_message = _find_partition_error(cluster, gpus, minutes, partitions) or _find_submission_error(
            cluster, gpus, matching_jobs
        )
        yield build_check("GPU partition" if gpus else "CPU partition", error_message, "fits the jobs")
    if queued_jobs:
        yield _check_preemption({cluster.get_partition(job.gpus) for job in queued_jobs})
        yield _check_min_job_age()
    if cluster.account:
        yield _check_account(cluster.account)
