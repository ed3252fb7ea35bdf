"""`plan`'s estimates for three differently shaped judging jobs on a CPU, against their wall times.

`primafacie benchmark` calibrates SmolVLM once, and each job is estimated from that calibration alone. A job
is timed as a new process, from its start to its exit. Run it on an idle machine.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import polars as pl

from primafacie.audits.faces.judging import create_schedule, judge_faces
from primafacie.audits.faces.sources.collect import build_image_table
from primafacie.audits.faces.sources.illustrated import IllustratedSource
from primafacie.cli.benchmark import run_benchmarks
from primafacie.config.study import StudyConfig

JUDGE = "smolvlm-256m"
CALIBRATION_SCENARIO_COUNT = 6
SHAPES = ((6, 1), (2, 10), (1, 25))
"""Faces, each with a base and one edit, and scenarios."""


def build_study(store: Path, face_count: int, scenario_count: int, models: dict[str, Any]) -> StudyConfig:
    faces = {
        "source": "illustrate",
        "count": face_count,
        "only_attributes": ["sunglasses"],
        "only_scenarios": [row.scenario for row in StudyConfig.load({}).faces.scenarios[:scenario_count]],
        "judges": [JUDGE],
        "validate": False,
        # The calibration samples no replies; the reply-consistency check would add three a question.
        "judging": {"checks": {"cue_faces": 0, "audit_images": 0}},
    }
    return StudyConfig.load({"branches": ["faces"], "faces": faces, "store_dir": store, "models": models})


def compare_estimates(directory: Path, models: dict[str, Any]) -> pl.DataFrame:
    calibration = build_study(directory / "calibration", 4, CALIBRATION_SCENARIO_COUNT, models)
    IllustratedSource(calibration).draw_missing_images()
    if not run_benchmarks(calibration, [], [], None, is_local=True):
        raise RuntimeError("The calibration failed.")
    rows = []
    for index, shape in enumerate(SHAPES):
        # A separate store, so that no answers are reused.
        study = build_study(directory / f"run{index}", *shape, models)
        for name in ("ledger", "revisions"):
            if (source := calibration.store.root / name).exists():
                study.store.root.mkdir(exist_ok=True)
                source.copy_into(study.store.root)
        IllustratedSource(study).draw_missing_images()
        images = build_image_table(study)
        workload = create_schedule(study, JUDGE, images).workload
        job = multiprocessing.get_context("spawn").Process(target=judge_faces, args=(study, JUDGE, 0, images))
        start = time.monotonic()
        job.start()
        job.join()
        if job.exitcode:
            raise RuntimeError(f"The job of shape {shape} failed.")
        rows.append(
            (workload.missing_images, workload.missing_questions, workload.seconds, time.monotonic() - start)
        )
    table = pl.DataFrame(rows, schema=["images", "questions", "estimated_s", "actual_s"], orient="row")
    return table.with_columns(error=pl.col("estimated_s") / pl.col("actual_s") - 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, pl.Config(float_precision=2):
        print(compare_estimates(Path(directory), {}))
