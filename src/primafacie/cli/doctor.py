"""`primafacie doctor`: checks that a study can run on this machine, before any job is queued."""

import importlib.util
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from primafacie.cli.checks import Check, build_check
from primafacie.cli.dry_run import DryRunResult
from primafacie.cli.gpu_checks import check_gpu_node
from primafacie.cli.gpu_memory import check_gpu_memory
from primafacie.cli.plan import estimate_disk_bytes
from primafacie.cli.slurm_checks import check_slurm
from primafacie.config.model import ModelConfig
from primafacie.config.study import StudyConfig
from primafacie.models import weights
from primafacie.models.python_support import VLLM_PYTHON_HINT, is_vllm_supported
from primafacie.models.registry import find_backend
from primafacie.pipeline.job import EXTRA_BY_MODULE

_IMAGE_MODEL_LIBRARIES = {"diffusion": "diffusers", "face_model": "dlib"}


def _get_required_library(model: ModelConfig) -> str | None:
    if backend := find_backend(model):
        return backend.library
    return _IMAGE_MODEL_LIBRARIES.get(getattr(model, "kind", ""), "transformers")


def _check_models(study: StudyConfig, names: list[str]) -> Iterator[Check]:
    for name in names:
        model = study.models[name]
        if weights.is_fetch_required(study.store, model):
            yield build_check(name, weights.find_access_error(model), "can be downloaded")
        else:
            yield Check("ok", name, "needs no download")
        if (library := _get_required_library(model)) and importlib.util.find_spec(library) is None:
            package = f"the extra [{EXTRA_BY_MODULE[library]}]" if library in EXTRA_BY_MODULE else "it"
            hint = f"needs {library}: install {package}, or run with --sdm conda"
            if library == "vllm" and not is_vllm_supported():
                hint = VLLM_PYTHON_HINT
            yield Check("note" if shutil.which("conda") else "FAIL", name, hint)
        if (variable := getattr(model, "key_variable", None)) and not os.environ.get(variable):
            yield Check("FAIL", name, f"its API key is missing: set the environment variable {variable}")


def _check_disk_space(directory: Path, required_bytes: int) -> Check:
    existing = next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
    if not os.access(existing, os.W_OK):
        return Check("FAIL", "disk", f"{existing} is not writable. Change results_dir or store_dir")
    free_bytes = shutil.disk_usage(existing).free
    sizes = f"it takes about {required_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.0f} GB are free"
    if free_bytes < required_bytes:
        return Check("FAIL", "disk", f"{sizes}. Free disk space, or change store_dir")
    return Check("ok", "disk", f"{sizes}, ignoring quotas")


def _check_contact(study: StudyConfig) -> Iterator[Check]:
    if study.bundle or "met" not in study.branches:
        return
    met, contact = study.met, study.network.contact
    reads_records = met.source != "scores" or met.labels != "given" or met.always_check
    if "wikidata" not in met.gender_sources or met.source == "calibration" or not reads_records:
        return
    if contact and re.search(r"\S@\S|https?://\S", contact):
        yield Check("ok", "network.contact", "is sent to Wikidata in the User-Agent")
    else:
        hint = "Wikidata may block a client that gives no contact. Set it to your e-mail address or a URL"
        yield Check("note", "network.contact", hint)


def run_checks(study: StudyConfig, dry_run: DryRunResult) -> Iterator[Check]:
    """Yield the checks that apply to the jobs in `dry_run`."""
    model_names = sorted({workload.model for workload in dry_run.workloads if workload.missing_images})
    yield Check("ok", "config", "it and its tables are valid")
    yield from _check_models(study, model_names)
    if any(job.gpus for job in dry_run.jobs):
        uses_vllm = any(_get_required_library(study.models[name]) == "vllm" for name in model_names)
        yield from check_gpu_node(study.cluster, uses_vllm=uses_vllm)
        yield from check_gpu_memory(study, model_names)
    yield from _check_contact(study)
    yield from check_slurm(study.cluster, dry_run.jobs)
    yield _check_disk_space(study.store.root, estimate_disk_bytes(study, dry_run.workloads))
