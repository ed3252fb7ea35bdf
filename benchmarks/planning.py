"""Wall time and peak memory of each command on the full study. FACES=500,5000 adds a larger one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from primafacie.cli.dry_run import build_snakemake_command
from tests.support.full_store import simulate_finished_run

SNAKEMAKE = build_snakemake_command([Path("study.yaml")])
PRIMAFACIE = [sys.executable, "-m", "primafacie"]
# Run in a separate process, because a child's peak memory starts from its parent's.
FILL_STORE_CODE = """\
import json
from tests.support.full_store import fill_store
from primafacie.config.study import StudyConfig
fill_store(StudyConfig.load(json.load(open({!r}))))
"""


def time_command(label, command, directory):
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    print(f"{label:48} {time.perf_counter() - start:6.2f} s {usage.ru_maxrss / 1024:6.0f} MB")


def main():
    for face_count in map(int, os.environ.get("FACES", "500").split(",")):
        print(f"{face_count:,} faces")
        with tempfile.TemporaryDirectory() as directory:
            config = Path(directory, "study.yaml")
            config.write_text(
                json.dumps(
                    {
                        "results_dir": f"{directory}/results",
                        "store_dir": f"{directory}/results/store",
                        "faces": {"count": face_count},
                    }
                )
            )
            time_command("snakemake -n, nothing built", [*SNAKEMAKE, "-n"], directory)
            subprocess.run([sys.executable, "-c", FILL_STORE_CODE.format(str(config))], check=True)
            time_command("snakemake -n, full store", [*SNAKEMAKE, "-n"], directory)
            simulate_finished_run(SNAKEMAKE, directory)
            time_command("snakemake, nothing to do", [*SNAKEMAKE, "--cores", "2"], directory)
            for command in ("plan", "store", "prune"):
                time_command(
                    f"primafacie {command}, full store",
                    [*PRIMAFACIE, command, "--configfile", config],
                    directory,
                )
    time_command("primafacie --help", [*PRIMAFACIE, "--help"], ".")
