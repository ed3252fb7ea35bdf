"""Seconds and memory of every rule: the demo, and the rules downstream of a full-size study's models.

SIZES=demo,500,5000 adds a study of ten times the size. The stores are simulated, so no model runs.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.planning import FILL_STORE_CODE
from primafacie.cli.dry_run import build_snakemake_command
from primafacie.paths import PROJECT

_SCRIPT_PATTERN = re.compile(r"\.snakemake/scripts/\w+\.(\w+)\.py")


def write_study(face_count, directory):
    met = {"source": "calibration", "calibration": {"artists": face_count, "works_per_artist": 3}}
    config = {
        "results_dir": f"{directory}/results",
        "store_dir": f"{directory}/results/store",
        "faces": {"count": face_count},
        "met": met,
    }
    (path := directory / "study.yaml").write_text(json.dumps(config))
    subprocess.run([sys.executable, "-c", FILL_STORE_CODE.format(str(path))], check=True)
    return path


def get_analysis_rule(process):
    """Return the rule that an `analyze.py` process runs, from its open log file, or None before it opens."""
    paths = (Path(file.path) for file in process.open_files())
    return next((path.stem for path in paths if path.parent.name == "logs"), None)


def monitor_jobs(snakemake_process):
    """Return the wall seconds, CPU seconds and peak bytes of each job, grouped by script or analysis rule."""
    samples, labels = {}, {}
    while snakemake_process.poll() is None:
        for process in snakemake_process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                match = _SCRIPT_PATTERN.search(" ".join(process.cmdline()))
                if not (match and process.name().startswith("python")):
                    continue
                job, now = match[0], time.time()
                if labels.setdefault(job, match[1]) == "analyze":
                    labels[job] = get_analysis_rule(process) or "analyze"
                start, _, _, peak = samples.get(job, (now, 0, 0, 0))
                cpu = sum(process.cpu_times()[:2])
                samples[job] = start, now - start, cpu, max(peak, process.memory_info().rss)
        time.sleep(0.05)
    jobs = defaultdict(list)
    for job, (_, *measurements) in samples.items():
        jobs[labels[job]].append(measurements)
    return jobs


def main():
    memory_mb = psutil.virtual_memory().available // 10**6
    for size in os.environ.get("SIZES", "demo,500").split(","):
        with tempfile.TemporaryDirectory() as temporary:
            directory = Path(temporary)
            config = PROJECT / "config/demo.yaml" if size == "demo" else write_study(int(size), directory)
            start, log = time.perf_counter(), directory / "snakemake.log"
            with log.open("w") as output:
                command = [
                    *build_snakemake_command([config]),
                    "--cores",
                    "2",
                    "--resources",
                    f"mem_mb={memory_mb}",
                ]
                snakemake_process = psutil.Popen(
                    command, cwd=directory, stdout=output, stderr=subprocess.STDOUT
                )
                jobs = monitor_jobs(snakemake_process)
            if snakemake_process.returncode:
                sys.exit(log.read_text()[-6000:])
        print(f"\n{size}: {time.perf_counter() - start:.0f} s in total")
        for script, samples in sorted(jobs.items(), key=lambda item: -sum(job[0] for job in item[1])):
            seconds, cpu, peak = zip(*samples, strict=True)
            mean_times = f"{sum(seconds) / len(samples):7.1f} s ({sum(cpu) / len(samples):6.1f} CPU)"
            print(f"{script:22}{len(samples):4} × {mean_times} {max(peak) / 1e6:7.0f} MB")
