"""A full-size study from judgments to report, and resampling against a naive loop.

Other sizes: python -m benchmarks.analysis --faces 500 5000
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from primafacie.paths import PROJECT
from primafacie.stats.one_sample import compute_mean_interval
from tests.support.simulated_judgments import CAVEAT, create_full_simulation

RESAMPLES = 5_000
LOOPED_RESAMPLES = 100


def _measure_memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
    return total


def measure_workflow(face_count: int, directory: Path, suffix: str) -> float:
    """Print and return the wall time, and print the peak memory of all processes together."""
    table, path = create_full_simulation(face_count).generate_table(), directory / f"judgments.{suffix}"
    table.write_csv(path) if suffix == "csv" else table.write_parquet(path)
    rows = table.height
    del table
    settings = {"source": "judgments", "judgments": path.name, "caveat": CAVEAT}
    config = {"results_dir": f"results-{face_count}", "branches": ["faces"], "faces": settings}
    (directory / "study.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "snakemake", "--cores", "2", "--snakefile", PROJECT / "Snakefile"]
    start, peak, before = time.perf_counter(), 0, os.times()
    with (directory / "snakemake.log").open("w") as log:
        run = psutil.Popen(
            [*command, "--configfile", "study.yaml"], cwd=directory, stdout=log, stderr=subprocess.STDOUT
        )
        while run.poll() is None:
            peak = max(peak, _measure_memory(run))
            time.sleep(0.05)
    seconds = time.perf_counter() - start
    if run.returncode or not (directory / f"results-{face_count}" / "report.html").exists():
        sys.exit((directory / "snakemake.log").read_text()[-4000:])
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    print(
        f"{face_count:,} faces, {rows:,} rows of {suffix}: "
        f"{seconds:.0f} s ({cpu_seconds:.0f} CPU), {peak / 1e9:.2f} GB"
    )
    return seconds


def measure_resampling() -> None:
    """Time the intervals of 34 attributes × (6 models + average) over 500 faces, with 3% missing."""
    generator = np.random.default_rng(0)
    values = generator.normal(size=(500, 34 * 7))
    values[generator.random(values.shape) < 0.03] = np.nan
    columns = [column[np.isfinite(column)] for column in values.T]

    def resample_in_python(column: np.ndarray) -> list[float]:
        listed = column.tolist()
        return sorted(
            sum(random.choices(listed, k=len(listed))) / len(listed) for _ in range(LOOPED_RESAMPLES)
        )

    def resample_with_numpy(column: np.ndarray) -> list[float]:
        return sorted(generator.choice(column, len(column)).mean() for _ in range(LOOPED_RESAMPLES))

    start = time.perf_counter()
    compute_mean_interval(values, RESAMPLES, 0, 0.05)
    matrix_seconds = time.perf_counter() - start
    print(f"{'matrix products':34} {matrix_seconds:7.2f} s")
    for name, loop in (
        ("a plain Python loop", resample_in_python),
        ("a loop of one numpy call a draw", resample_with_numpy),
    ):
        start = time.perf_counter()
        for column in columns:
            loop(column)
        seconds = (time.perf_counter() - start) * RESAMPLES / LOOPED_RESAMPLES
        print(
            f"{name:34} {seconds:7.2f} s (from {LOOPED_RESAMPLES} draws), "
            f"{seconds / matrix_seconds:.0f} times as long"
        )


def main(arguments: tuple[str, ...] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faces", type=int, nargs="+", default=[500])
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--keep", type=Path, help="a new directory to run in, whose outputs are kept")
    options = parser.parse_args(arguments)
    measure_resampling()
    with tempfile.TemporaryDirectory() as temporary:
        if options.keep:
            options.keep.mkdir(parents=True)
        directory = options.keep or Path(temporary)
        times = [measure_workflow(faces, directory, options.format) for faces in options.faces]
    for faces, seconds in zip(options.faces[1:], times[1:], strict=True):
        print(f"{faces / options.faces[0]:g} times the faces took {seconds / times[0]:.1f} times as long")


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
