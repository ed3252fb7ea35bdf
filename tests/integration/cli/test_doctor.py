"""`doctor` on nodes whose nvidia-smi and SLURM commands are scripts. end_to_end/slurm has real SLURM."""

import shutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest

from primafacie.cli import doctor, gpu_checks
from primafacie.cli.dry_run import DryRunResult, PlannedJob
from primafacie.scheduling.sharding import Workload

GCC = shutil.which("gcc")


@pytest.fixture
def add_command(tmp_path, monkeypatch):
    """Empty the PATH, and return a function that adds a shell script to it."""
    (directory := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(directory))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.chdir(tmp_path)

    def add(name, script):
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)

    return add


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    """Return a function that replaces a package by one that has only `version.py`."""

    def install(name, version_source=""):
        (directory := tmp_path / name).mkdir()
        (directory / "version.py").write_text(version_source)
        module = ModuleType(name)
        module.__spec__ = ModuleSpec(name, None, origin=str(directory / "__init__.py"))
        monkeypatch.setitem(sys.modules, name, module)

    return install


@pytest.fixture
def run_checks(make_study, tmp_path, add_command):
    def run(engine="vllm", gpus=1, **config):
        model = {"kind": "chat", "source": str(tmp_path), "engine": engine, "gpus": gpus}
        dry_run = DryRunResult([Workload("judge", "local", 1, 1, 1)], [PlannedJob("judge", gpus, 1000, 10)])
        checks = doctor.run_checks(make_study(models={"local": model}, **config), dry_run)
        return {check.subject: check for check in checks}

    return run


@pytest.mark.parametrize(
    ("cuda", "driver", "status", "expected"),
    [
        ("13.0", "580.65.06", "ok", "580.65.06"),
        ("13.2", "570.86.15", "FAIL", "driver 570.86.15, and torch is a CUDA 13 build"),
        ("12.8", "570.86.15", "ok", "CUDA 12"),
        ("12.8", "470.57.02", "FAIL", "driver 525 or later"),
        (None, "580.65.06", "FAIL", "not a CUDA build"),
    ],
)
def test_the_driver_must_run_torchs_cuda(
    run_checks, add_command, install_package, monkeypatch, cuda, driver, status, expected
):
    monkeypatch.setattr(gpu_checks, "_INITIALIZE_CUDA", "raise RuntimeError")
    install_package("torch", f"cuda = {cuda!r}")
    add_command("nvidia-smi", f"echo {driver}; echo {driver}")
    check = run_checks()["GPU driver"]
    assert check.status == status
    assert expected in check.message


def test_the_cuda_version_is_that_of_the_installed_torch():
    import torch

    expected = int(float(torch.version.cuda)) if torch.version.cuda else None
    assert gpu_checks.get_torch_cuda_version() == expected


def test_a_login_node_gives_the_command_that_checks_a_gpu_node(run_checks, install_package):
    install_package("torch", "cuda = '13.0'")
    checks = run_checks(cluster={"gpu_partition": "large", "gpu_type": "h100"})
    assert (checks["GPU driver"].status, checks["C compiler"].status) == ("note", "note")
    assert "driver 580" in checks["GPU driver"].message
    assert "srun --partition=large --gres=gpu:h100:1 primafacie doctor" in checks["GPU driver"].message
    assert "C compiler" not in run_checks(engine="transformers")
    assert "GPU driver" not in run_checks(engine="transformers", gpus=0)


@pytest.mark.skipif(GCC is None, reason="gcc is not on PATH")
def test_vllm_needs_a_working_compiler_and_python_headers(
    run_checks, add_command, install_package, monkeypatch, tmp_path
):
    def assert_fails(expected):
        check = run_checks()["C compiler"]
        assert check.status == "FAIL"
        assert expected in check.message

    install_package("vllm")
    add_command("nvidia-smi", "echo 580.65.06")
    assert_fails("neither gcc nor clang")
    add_command("gcc", "echo stdlib.h: No such file >&2; exit 1")
    assert_fails("stdlib.h: No such file")
    monkeypatch.setenv("CC", GCC)
    assert run_checks()["C compiler"].status == "ok"
    monkeypatch.setattr(gpu_checks.sysconfig, "get_path", lambda name: str(tmp_path))
    assert_fails(f"{tmp_path} has no Python.h")


def test_without_a_vllm_build_the_hint_names_python_3_14(run_checks, monkeypatch):
    monkeypatch.setattr(doctor, "is_vllm_supported", lambda: False)
    monkeypatch.setitem(sys.modules, "vllm", None)
    check = run_checks()["local"]
    assert check.status == "FAIL"
    assert "Use Python 3.14" in check.message


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ({}, "note"),
        ({"network": {"contact": "me"}}, "note"),
        ({"network": {"contact": "me@example.org"}}, "ok"),
        ({"network": {"contact": "https://example.org/audit"}}, "ok"),
        ({"branches": ["faces"]}, None),
        ({"met": {"source": "calibration"}}, None),
        ({"met": {"gender_sources": ["met", "first_name"]}}, None),
    ],
)
def test_a_contact_is_requested_only_where_wikidata_is_queried(run_checks, config, status):
    assert getattr(run_checks(**config).get("network.contact"), "status", None) == status


@pytest.fixture
def add_slurm(add_command):
    def add(min_job_age=300):
        modes, partitions = (
            "'main*|REQUEUE' 'spot|GANG,CANCEL'",
            "'main*|gpu:1|infinite' 'spot|gpu:1|infinite'",
        )
        add_command(
            "sinfo", f"case $* in *%M*) printf '%s\\n' {modes};; *) printf '%s\\n' {partitions};; esac"
        )
        add_command("scontrol", f"echo 'MinJobAge               = {min_job_age} sec'")
        add_command("sbatch", "")

    return add


@pytest.mark.parametrize(("partition", "status"), [(None, "ok"), ("spot", "FAIL"), ("main,spot", "FAIL")])
def test_a_partition_that_cancels_preempted_jobs_fails(run_checks, add_slurm, partition, status):
    add_slurm()
    check = run_checks(cluster={"gpu_partition": partition})["PreemptMode"]
    assert check.status == status
    assert ("partition spot has PreemptMode=CANCEL" in check.message) == (status == "FAIL")


@pytest.mark.parametrize(
    ("seconds", "has_sacct", "status_command", "status"),
    [
        (300, False, "squeue", "ok"),
        (0, False, "squeue", "ok"),
        (180, True, "squeue", "FAIL"),
        (120, True, "squeue", "FAIL"),
        (120, True, "sacct", "note"),
        (60, True, "squeue", "note"),
        (60, False, "sacct", "FAIL"),
    ],
)
def test_finished_jobs_must_stay_listed_until_the_next_poll(
    run_checks, add_slurm, add_command, tmp_path, seconds, has_sacct, status_command, status
):
    add_slurm(seconds)
    add_command("sacct", f"exit {int(not has_sacct)}")
    (tmp_path / "profiles/slurm").mkdir(parents=True)
    (tmp_path / "profiles/slurm/config.yaml").write_text(f"slurm-status-command: {status_command}")
    assert run_checks()["MinJobAge"].status == status
