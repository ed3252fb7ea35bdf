"""`primafacie plan`: what a run would compute and reuse, and its estimated cost."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import yaml

from primafacie.audits.faces.analysis.face_counts import MAX_FACE_COUNT, propose_face_counts
from primafacie.cli.dry_run import DryRunResult
from primafacie.cli.formatting import format_table
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.scheduling.sharding import Workload

# Assumed sizes, for the estimate of disk space.
_PNG_BYTES_PER_PIXEL = 1.5
_BYTES_PER_ANSWER = 80  # In the store, and in the table of each seed.
_BYTES_PER_ARTWORK = 200_000
_HEADER = ["Task", "Model", "Images", "reused", "Questions", "reused", "Hours", "Rate"]


def estimate_disk_bytes(study: StudyConfig, workloads: Sequence[Workload]) -> int:
    """Return the disk space that the missing images and answers of `workloads` will take."""
    bytes_per_image = math.prod(study.faces.synthesis.portrait_size) * _PNG_BYTES_PER_PIXEL
    image_count = sum(item.missing_images for item in workloads if item.task.startswith("synthesize"))
    artwork_count = max((item.missing_images for item in workloads if item.task == "embed_images"), default=0)
    answer_count = sum(item.missing_questions for item in workloads)
    return int(
        image_count * bytes_per_image + answer_count * _BYTES_PER_ANSWER + artwork_count * _BYTES_PER_ARTWORK
    )


def _format_workload(workload: Workload, gpu_count: int) -> list[str]:
    image_counts = workload.missing_images, workload.images - workload.missing_images
    question_counts = workload.missing_questions, workload.questions - workload.missing_questions
    return [
        workload.task,
        workload.model,
        *(f"{count:,}" for count in image_counts),
        *(f"{count:,}" if workload.questions else "" for count in question_counts),
        f"{workload.seconds / 3600:.2f} {'GPU' if gpu_count else 'CPU'}",
        "measured here" if workload.is_measured else "assumed",
    ]


def format_plan(study: StudyConfig, dry_run: DryRunResult) -> str:
    """Return a table of each model's workload, followed by the total jobs, GPU-hours and disk space."""
    rows, gpu_hours = [], 0.0
    for workload in dry_run.workloads:
        gpu_count = study.models[workload.model].gpus
        gpu_hours += workload.seconds * gpu_count / 3600
        rows.append(_format_workload(workload, gpu_count))
    gigabytes = estimate_disk_bytes(study, dry_run.workloads) / 1e9
    counts = Counter("GPU" if job.gpus else "CPU" if job.is_queued else "local" for job in dry_run.jobs)
    return "\n".join(
        [
            format_table([_HEADER, *rows], (0, 1, 7)) if rows else "No model runs in this study.",
            "",
            f"Jobs: {counts['GPU']} on GPUs, {counts['CPU']} on CPUs "
            f"and {counts['local']} on the login node.",
            f"GPU-hours: {gpu_hours:.1f}, including loading the models.",
            f"Disk: about {gigabytes:.1f} GB more (assumed), and the models' weights in HF_HOME.",
        ]
    )


def format_face_counts(study: StudyConfig, pilot_directory: Path) -> str:
    """Return, as YAML, the face counts that the variances in `pilot_directory` require.

    Raises:
        UserError: The study generates no images, or the pilot's tables are missing or have too few faces.
    """
    if "faces" not in study.branches or study.faces.source not in ("synthesize", "illustrate"):
        raise UserError("--pilot needs a study with `faces.source: synthesize` or `illustrate`.")
    shifts, judges = (pilot_directory / f"faces/paired/{name}.parquet" for name in ("shifts", "judges"))
    try:
        tables = pl.scan_parquet(shifts, glob=False), pl.read_parquet(judges, glob=False)
        proposal = propose_face_counts(study, *tables)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise UserError(
            f"--pilot: cannot read {shifts} or {judges.name} ({error}). Give a finished run's results_dir."
        ) from None
    if proposal is None:
        raise UserError(
            f"--pilot: {pilot_directory} has none of this study's attributes on {study.statistics.min_faces} "
            "usable faces. Run the pilot with a larger faces.count."
        )
    comments = [
        f"Face counts for intervals of ±{study.faces.analysis.precision:g} (faces.analysis.precision):",
        f"{proposal.image_count:,} images, against {proposal.equal_image_count:,} with equal counts.",
    ]
    if proposal.unestimated:
        comments.append(f"Too few faces in the pilot, so they get all: {', '.join(proposal.unestimated)}.")
    if proposal.is_capped:
        comments.append(f"The limit of {MAX_FACE_COUNT:,} faces does not reach this precision.")
    settings = {"faces": {"count": proposal.count, "attribute_counts": proposal.attribute_counts}}
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    return "".join(f"# {line}\n" for line in comments) + text.rstrip()
