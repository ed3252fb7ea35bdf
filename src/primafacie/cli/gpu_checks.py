"""Checks of what a GPU node needs besides Python packages."""

import importlib.util
import os
import runpy
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from primafacie.cli.checks import Check, run_command
from primafacie.config.cluster import ClusterConfig

# The oldest Linux driver for each major version of CUDA, from NVIDIA's compatibility table.
MIN_DRIVER_VERSIONS = {11: 450, 12: 525, 13: 580}
# The torch of the conda environments is a build for this version.
DEFAULT_CUDA_VERSION = 13
_INITIALIZE_CUDA = "import torch; torch.cuda.init()"


def get_torch_cuda_version() -> int | None:
    """Return the major CUDA version of torch without importing it, or None for a build without CUDA."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return DEFAULT_CUDA_VERSION
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]
    return int(version.partition(".")[0]) if version else None


def _check_driver(driver_version: str | None, node_command: str) -> Check:
    if (cuda_version := get_torch_cuda_version()) is None:
        return Check("FAIL", "GPU driver", "the installed torch is not a CUDA build. Install torch from PyPI")
    min_version = MIN_DRIVER_VERSIONS[min(cuda_version, max(MIN_DRIVER_VERSIONS))]
    requirement = f"torch is a CUDA {cuda_version} build, which needs NVIDIA driver {min_version} or later"
    if driver_version is None:
        return Check("note", "GPU driver", f"{requirement}. To check a GPU node, run: {node_command}")
    # NVIDIA's forward-compatibility library lets an older driver run a newer CUDA.
    if (
        int(driver_version.partition(".")[0]) >= min_version
        or run_command(sys.executable, "-c", _INITIALIZE_CUDA)[0]
    ):
        return Check("ok", "GPU driver", f"{driver_version} runs CUDA {cuda_version} on this node")
    return Check(
        "FAIL",
        "GPU driver",
        f"this node has driver {driver_version}, and {requirement}. "
        "Update the driver, or select other nodes with cluster.gpu_partition",
    )


def _find_compiler_error() -> str | None:
    """Compile as Triton does when vLLM starts: with `CC`, gcc or clang, against this Python's headers."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        return "found neither gcc nor clang. Load a compiler module, or set CC"
    include_directory = Path(sysconfig.get_path("include"))
    source = "#include <stdlib.h>\n"
    # Without vLLM here, the job runs in a conda environment, which has its own headers.
    if importlib.util.find_spec("vllm"):
        if not (include_directory / "Python.h").exists():
            return f"{include_directory} has no Python.h. Install Python's headers, such as python3-dev"
        source += "#include <Python.h>\n"
    arguments = ["-fsyntax-only", f"-I{include_directory}", "-x", "c", "-"]
    succeeded, output = run_command(compiler, *arguments, stdin=source)
    return None if succeeded else f"{compiler} failed ({' '.join(output.split())}). Set CC to a C compiler"


def check_gpu_node(cluster: ClusterConfig, *, uses_vllm: bool) -> Iterator[Check]:
    """Check the driver, and for vLLM the C compiler and `Python.h`.

    A node without a GPU may differ from the nodes that run the jobs, so its compiler cannot fail the check.

    Args:
        cluster: Selects the GPU nodes that a note tells the user to check.
        uses_vllm: Whether a planned job has `engine: vllm`.
    """
    succeeded, output = run_command("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    driver_version = output.split()[0] if succeeded and output[:1].isdigit() else None
    options = {"account": cluster.account, "partition": cluster.gpu_partition, "gres": cluster.get_gres(1)}
    flags = " ".join(f"--{name}={value}" for name, value in options.items() if value)
    yield _check_driver(driver_version, f"srun {flags} primafacie doctor")
    if uses_vllm:
        requirement = "vLLM needs a C compiler and Python.h on GPU nodes"
        if error_message := _find_compiler_error():
            message = f"{requirement}. On this node: {error_message}"
            yield Check("FAIL" if driver_version else "note", "C compiler", message)
        else:
            yield Check("ok", "C compiler", f"{requirement}, and can compile on this one")
