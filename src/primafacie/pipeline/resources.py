"""The `resources` of rules: memory, time limits and SLURM placement."""

import math
from collections.abc import Callable
from typing import Any

from primafacie.config.study import StudyConfig
from primafacie.reporting.specs import ResourceSpec
from primafacie.scheduling.sharding import LOADING_MINUTES

type Amount = float | Callable[[Any], float]
"""A constant, or a function of a job's wildcards."""

MODEL_THREADS = 1024
"""A model job takes all of `--cores`, so two never share a workstation's GPU. SLURM's profile caps it."""
# A hundred million judgments take 11 GB and five minutes on two cores.
_MB_PER_MILLION_JUDGMENTS, _MINUTES_PER_MILLION_JUDGMENTS = 150, 0.2


def scale_with_attempt(amount: Amount) -> Callable[[Any, int], int]:
    """Return a resource function that adds half of `amount` on each retry."""
    return lambda wildcards, attempt: math.ceil(
        (amount(wildcards) if callable(amount) else amount) * (attempt + 1) / 2
    )


def get_cpu_resources(study: StudyConfig, memory_mb: Amount, minutes: Amount) -> dict[str, Any]:
    """Return the resources of a rule that needs no GPU and is too heavy for a login node."""
    placement = {"slurm_account": study.cluster.account, "slurm_partition": study.cluster.cpu_partition}
    limits = {"mem_mb": scale_with_attempt(memory_mb), "runtime": scale_with_attempt(minutes)}
    return limits | {name: value for name, value in placement.items() if value}


def _ignore_wildcards(amount: float | Callable[[], float]) -> Amount:
    return (lambda _: amount()) if callable(amount) else amount


def get_declared_resources(study: StudyConfig, spec: ResourceSpec | None) -> dict[str, Any]:
    """Return the resources of a rule that declares `spec`. None stands for a local rule."""
    if spec is None:
        return {}
    return get_cpu_resources(study, _ignore_wildcards(spec.memory_mb), _ignore_wildcards(spec.minutes))


def estimate_analysis_resources(count_judgments: Callable[[], int]) -> ResourceSpec:
    """Return the limits of a job that holds all judgments in memory, counted with their seeds averaged."""
    return ResourceSpec(
        lambda: 4000 + _MB_PER_MILLION_JUDGMENTS * count_judgments() / 1e6,
        lambda: 20 + _MINUTES_PER_MILLION_JUDGMENTS * count_judgments() / 1e6,
    )


def get_analysis_resources(study: StudyConfig, count_judgments: Callable[[], int]) -> dict[str, Any]:
    """Return `estimate_analysis_resources` as the resources of a rule."""
    return get_declared_resources(study, estimate_analysis_resources(count_judgments))


def get_model_resources(
    study: StudyConfig, get_model_name: Callable[[Any], str], get_seconds: Callable[[Any], float]
) -> dict[str, Any]:
    """Return the resources of a rule that runs a model.

    Args:
        study: Supplies the catalogue and the cluster's settings.
        get_model_name: Maps a job's wildcards to its model.
        get_seconds: Maps them to the job's worst-case runtime, excluding `LOADING_MINUTES`.
    """
    cluster = study.cluster

    def count_gpus(wildcards: Any) -> int:
        return study.models[get_model_name(wildcards)].gpus

    return get_cpu_resources(
        study,
        lambda wildcards: 1000 * study.models[get_model_name(wildcards)].memory_gb,
        lambda wildcards: LOADING_MINUTES + cluster.time_factor * get_seconds(wildcards) / 60,
    ) | {
        # Unlike the plugin's `gpu`, this keeps a job's GPUs on one node and runs its script once.
        "gres": lambda wildcards: cluster.get_gres(count_gpus(wildcards)),
        "slurm_partition": lambda wildcards: cluster.get_partition(count_gpus(wildcards)),
    }
