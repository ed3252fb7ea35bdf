"""The environment that `.ci/install-vllm` builds, which the variable PRIMAFACIE_VLLM names."""

import os
from pathlib import Path

VARIABLE = "PRIMAFACIE_VLLM"


def get_python_path():
    return Path(os.environ[VARIABLE]).resolve() / "bin" / "python"


def get_environment_variables():
    project = Path(__file__).parents[2]
    return {
        "PYTHONPATH": f"{project / 'src'}{os.pathsep}{project}",
        "PATH": f"{get_python_path().parent}{os.pathsep}{os.environ['PATH']}",
        "LD_PRELOAD": "libtcmalloc_minimal.so.4",
        "DO_NOT_TRACK": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
    }


def inspect_models_in_process():
    """Save an import of vLLM for each architecture. It uses a subprocess only to leave CUDA uninitialized."""
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda function: function()
