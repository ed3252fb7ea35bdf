"""Runs the real `snakemake` command in a given working directory."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter

import polars as pl

from primafacie.store.metrics import read_metrics_log
from primafacie.store.store import Store
from primafacie.tables.writer import read_output_table
from tests.support.paths import REPOSITORY


class WorkflowRunner:
    """Change `config` between runs as a user would. Outputs go to `results`."""

    def __init__(self, directory):
        self.directory, self.project, self.presets = directory, REPOSITORY, []
        self.results = directory / "results"
        self.config = {"results_dir": "results"}
        self.env, self.prefix = {}, []
        self.launcher = [sys.executable, "-m", "snakemake"]
        self._read_row_count = 0

    def use_copy_of_project(self):
        """Run a copy of the repository, which the test may edit."""
        self.project = self.directory / "project"
        for name in ("src", "workflow", "resources", "profiles"):
            shutil.copytree(REPOSITORY / name, self.project / name)
        shutil.copy(REPOSITORY / "Snakefile", self.project)

    def use_sample(self, shared_data):
        """Use the sample preset on the reference copies of its images, without the slow judge SmolVLM."""
        self.presets = ["sample.yaml"]
        self.config |= {
            "faces": {"manifest": shared_data / "pairs/manifest.csv", "judges": ["siglip-b16"]},
            "met": {
                "source": "folder",
                "folder": shared_data / "met-sample",
                "overrides": shared_data / "met-sample/artists.csv",
                "gender_sources": ["overrides", "met"],
            },
        }

    def write_config(self):
        (self.directory / "mine.yaml").write_text(json.dumps(self.config, default=str))

    def start(self, *arguments):
        self.write_config()
        command = [*self.launcher, *map(str, arguments), "--snakefile", self.project / "Snakefile"]
        command += ["--configfile", *(REPOSITORY / "config" / name for name in self.presets), "mine.yaml"]
        return subprocess.Popen(
            self.prefix + command + ([] if "--cores" in arguments else ["--cores", "1"]),
            cwd=self.directory,
            env=os.environ | {"PYTHONPATH": str(self.project / "src")} | self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, succeeds=True):
        process = self.start(*arguments)
        output, _ = process.communicate()
        assert (process.returncode == 0) == succeeds, output[-6000:]
        return output

    def run_cli(self, *arguments, succeeds=True):
        """Run `primafacie` with `arguments`, and return its output."""
        self.write_config()
        result = subprocess.run(
            [*self.prefix, sys.executable, "-m", "primafacie", *arguments],
            cwd=self.directory,
            env=os.environ | self.env,
            capture_output=True,
            text=True,
        )
        assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result.stdout + result.stderr

    def count_planned_jobs(self, *targets):
        """Return the number of jobs of each rule that `snakemake -n` lists."""
        return parse_job_counts(self.run(*targets, "-n"))

    def run_as_planned(self, *targets):
        """Assert that the jobs that finish are those that `-n` listed, and return their counts by rule."""
        planned, output = parse_jobs(self.run(*targets, "-n")), self.run(*targets)
        started = parse_jobs(output)
        finished = [started[job_id] for job_id in re.findall(r"Finished jobid: (\d+)", output)]
        assert sorted(finished) == sorted(planned.values())
        return Counter(rule for rule, *_ in finished)

    def read_tables(self):
        return {path.name: path.read_bytes() for path in (self.results / "tables").glob("*.csv")}

    def read_table(self, name):
        return read_output_table(self.results / "tables" / f"{name}.csv")

    def read_metrics(self):
        return read_metrics_log(Store(self.directory / self.config.get("store_dir", "results/store")))

    def read_new_metrics(self):
        """Return the rows that model jobs added to the metrics log since the last call."""
        metrics = self.read_metrics()
        new_rows, self._read_row_count = metrics[self._read_row_count :], metrics.height
        return new_rows


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.1)


def parse_job_counts(output):
    stats = output.partition("Job stats:")[2].partition("\ntotal")[0]
    return Counter({rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", stats, re.MULTILINE)})


def parse_jobs(output):
    """Return the rule and wildcards of each job in `output`, by job ID."""
    blocks = re.findall(r"^(?:local)?rule (\w+):\n((?: {4}.*\n)*)", output, re.MULTILINE)
    return {
        re.search(r"jobid: (\d+)", details)[1]: (rule, *re.findall(r"wildcards: (.*)", details))
        for rule, details in blocks
    }


def estimate_max_file_count(dry_run, image_count, face_count):
    """Return an upper bound on the files that a run leaves, from the output of its `snakemake -n`."""
    output_count = sum(
        len(line.split(", ")) for line in re.findall(r"^    output: (.*)", dry_run, re.MULTILINE)
    )
    # Snakemake keeps a record of each output. A job has two logs, and at most two metrics logs and four
    # cache tables, each with a namespace file and a merged batch. A face has a contact sheet.
    return image_count + 2 * output_count + 12 * parse_job_counts(dry_run).total() + face_count


def count_computed_entries(metrics, task):
    return metrics.filter(pl.col("task") == task)["cells"].sum()
