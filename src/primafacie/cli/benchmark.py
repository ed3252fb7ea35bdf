"""`primafacie benchmark`: compares the two engines of each chat judge, on SLURM or on this machine."""

import importlib.util
import multiprocessing
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from primafacie.audits.faces.judging import create_schedule
from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.cli.engine_timing import time_engine
from primafacie.cli.formatting import format_table
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError, suggest_name
from primafacie.images import list_image_refs
from primafacie.judging.plan import JUDGE_TASK
from primafacie.models import weights
from primafacie.models.registry import find_backend, get_backend
from primafacie.scheduling.cost_model import CostModel

ENGINES = ("transformers", "vllm")
# Limits on the engines' absolute difference in probability, which bf16 rounding stays within.
MAX_MEAN_DIFFERENCE, MAX_DIFFERENCE = 0.03, 0.2
MIN_SAVING = 0.1
"""The fraction of the time that the other engine must save, which exceeds timing noise."""
_JOB_MINUTES, _JOB_CPUS = 30, 8


def select_judges(study: StudyConfig, names: Sequence[str]) -> list[str]:
    """Return `names`, or by default every judge of the study that has an engine."""
    study_models = study.get_models("faces") if "faces" in study.branches and not study.bundle else {}
    backends = {name: find_backend(model) for name, model in study_models.items()}
    valid_names = [name for name, backend in backends.items() if backend and backend.name in ENGINES]
    if not valid_names:
        raise UserError("This study has no judge of kind `chat` in faces.judges, so it uses no engine.")
    for name in names:
        if name not in valid_names:
            raise UserError(
                f"--judge: '{name}' is not a chat judge of this study. {suggest_name(name, valid_names)}"
            )
    return list(dict.fromkeys(names or valid_names))


def replace_engine(study: StudyConfig, name: str, engine: str) -> StudyConfig:
    """Return `study` with judge `name` on `engine`, and without the other engine's options."""
    model = study.models[name]
    if get_backend(model).name != engine:
        model = model.model_copy(update={"engine": engine, "vllm": {}, "compile": None})
    return study.model_copy(update={"models": study.models | {name: model}})


@dataclass(frozen=True)
class EngineResult:
    """An engine's answers to the timed questions, and its estimated time for the missing answers."""

    answers: np.ndarray
    remaining_seconds: float


def recommend_engine(name: str, current: str, results: Mapping[str, EngineResult]) -> tuple[bool, str]:
    """Return whether the results are usable, and the text that says which engine to use."""
    if not results:
        return False, "No engine could be timed."
    if len(results) == 1:
        [engine] = results
        change = "" if engine == current else f" To use it, set models.{name}.engine to {engine}."
        return True, f"Only {engine} was timed, so agreement was not checked.{change}"
    [other] = set(results) - {current}
    current_result, other_result = results[current], results[other]
    # The tables use the probability of (a) among the two labels, and their sum as the coverage.
    probabilities = [
        np.column_stack([answers[:, 0] / answers.sum(axis=1).clip(1e-30), answers.sum(axis=1)])
        for answers in (current_result.answers, other_result.answers)
    ]
    differences = np.abs(probabilities[0] - probabilities[1]).max(axis=1)
    summary = (
        f"probabilities differ by {differences.mean():.4f} on average, and by up to {differences.max():.4f}"
    )
    if not (differences.mean() <= MAX_MEAN_DIFFERENCE and differences.max() <= MAX_DIFFERENCE):
        return False, (
            f"The engines DISAGREE: {summary}. Rely on neither until they agree with "
            f"models.{name}.dtype set to float32."
        )
    if other_result.remaining_seconds < (1 - MIN_SAVING) * current_result.remaining_seconds:
        recommendation = (
            f"Use {other}: set models.{name}.engine to {other}. It does not reuse {current}'s answers."
        )
    else:
        recommendation = f"Keep {current}."
    return True, f"The engines agree: {summary}.\n{recommendation}"


def benchmark_judge(study: StudyConfig, name: str, image_count: int | None) -> bool:
    """Time each engine on this machine and print the result. Return whether it is usable."""
    model, images = study.models[name], create_image_source(study).get_stored_images()
    images_by_size = images.drop_nulls("pixels").partition_by("width", "height")
    study_images = list_image_refs(max(images_by_size, key=len)) if images_by_size else []
    rows, results, has_failed = [[name, "Loading s", "s an image", "s a question", "Hours left"]], {}, False
    for engine in ENGINES:
        if importlib.util.find_spec(engine) is None:
            print(f"{name}: {engine} is not installed, so it is not timed.", flush=True)
            continue
        variant = replace_engine(study, name, engine)
        arguments = variant, name, image_count or (48 if model.gpus else 4), study_images[:2000]
        # A process for each engine, as only its exit frees all of the GPU's memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            timing = executor.submit(time_engine, *arguments)
            if error := timing.exception():
                print(f"{name}: {engine} failed: {error}", flush=True)
                has_failed = True
                continue
        seconds = create_schedule(variant, name, images).workload.seconds
        results[engine] = EngineResult(timing.result(), seconds)
        loading, image, question = CostModel.from_study(variant, JUDGE_TASK, name).get_timings()
        rows.append([engine, f"{loading:.0f}", f"{image:.3f}", f"{question:.5f}", f"{seconds / 3600:.2f}"])
    is_usable, recommendation = recommend_engine(name, get_backend(model).name, results)
    if results:
        print(format_table(rows, left_columns=[0]))
    print(recommendation, end="\n\n", flush=True)
    return is_usable and not has_failed


def build_srun_command(study: StudyConfig, name: str, arguments: Sequence[str]) -> list[str]:
    """Return the command that times both engines in one allocation, with the judge's resources."""
    cluster, model = study.cluster, study.models[name]
    options = {
        "job-name": f"primafacie-benchmark-{name}",
        "ntasks": 1,
        "cpus-per-task": _JOB_CPUS if model.gpus else None,
        "mem": f"{1000 * model.memory_gb}M",
        "time": round(_JOB_MINUTES * cluster.time_factor),
        "account": cluster.account,
        "partition": cluster.get_partition(model.gpus),
        "gres": cluster.get_gres(model.gpus),
        "export": "ALL,HF_HUB_OFFLINE=1",
    }
    flags = [f"--{key}={value}" for key, value in options.items() if value]
    return [
        "srun",
        *flags,
        sys.executable,
        "-m",
        "primafacie",
        "benchmark",
        "--local",
        "--judge",
        name,
        *arguments,
    ]


def run_benchmarks(
    study: StudyConfig,
    config_files: Sequence[Path],
    names: Sequence[str],
    image_count: int | None,
    *,
    is_local: bool,
) -> bool:
    """Benchmark the judges one after another. Return whether every result is usable."""
    names = select_judges(study, names)
    study.store.require_writable()
    for name in names:  # Download before `srun`, because compute nodes may have no network.
        if weights.is_fetch_required(study.store, study.models[name]):
            weights.fetch_model(study.store, study.models[name])
    if is_local or not shutil.which("srun"):
        outcomes = [benchmark_judge(study, name, image_count) for name in names]
    else:
        arguments = [*["--images", str(image_count)] * bool(image_count), "--", *map(str, config_files)]
        outcomes = [
            not subprocess.run(build_srun_command(study, name, arguments)).returncode for name in names
        ]
    return all(outcomes)
