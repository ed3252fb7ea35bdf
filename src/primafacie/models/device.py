"""Device and dtype selection, checked model loading, and recovery from out-of-memory errors."""

from __future__ import annotations

import logging
import os
import shutil
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch

from primafacie.errors import UserError
from primafacie.models import torch_private

if TYPE_CHECKING:
    from primafacie.config.image_models import DiffusionConfig
    from primafacie.config.model import ModelConfig

log = logging.getLogger(__name__)


def select_device_and_dtype(model: ModelConfig) -> tuple[torch.device, torch.dtype]:
    """Return the device and dtype that `model` runs with in this process.

    A model with `gpus: 0` falls back to float32 where its dtype has no native support.

    Raises:
        UserError: If the GPUs that `model` requires are missing, too small, or do not support its dtype.
    """
    has_cuda = torch.cuda.is_available()
    if model.gpus and (gpu_count := torch.cuda.device_count()) < model.gpus:
        raise UserError(
            f"{model.source} needs {model.gpus} GPU(s) and this job sees {gpu_count}. Run with --profile "
            "profiles/slurm, or set `gpus: 0` in its catalogue entry to accept a very slow run on the CPU."
        )
    if model.gpus and not has_cuda:
        # The device count comes from NVML, which also counts a GPU that this build of torch cannot use.
        raise UserError(
            f"{model.source} needs a GPU, but CUDA cannot start: the NVIDIA driver is too old for "
            f"torch {torch.__version__} (CUDA {torch.version.cuda}), or is not loaded. `nvidia-smi` shows "
            "its version. Choose nodes with a newer driver, or install a torch build for this one."
        )
    if model.gpus and getattr(model, "gpu_memory_gb", None):
        total_bytes = sum(torch.cuda.get_device_properties(index).total_memory for index in range(model.gpus))
        if error_message := cast("DiffusionConfig", model).describe_memory_shortage(total_bytes):
            raise UserError(f"{error_message}.")
    dtype = getattr(torch, model.dtype)
    if has_cuda:
        is_native = dtype != torch.bfloat16 or torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = dtype == torch.float32 or (dtype == torch.bfloat16 and torch_private.has_cpu_bfloat16())
    if model.gpus and not is_native:
        # On a partition of mixed GPUs, an edit and its reference could otherwise differ in precision.
        raise UserError(
            f"{model.source} has dtype={model.dtype}, which this GPU does not support. "
            "Choose a newer GPU with cluster.gpu_type, or set `dtype: float32` in the model's entry."
        )
    if not is_native:
        log.info("This device has no native %s support; computing in float32.", model.dtype)
    return torch.device("cuda" if has_cuda else "cpu"), dtype if is_native else torch.float32


def check_compiler(model: ModelConfig) -> None:
    """Raise a `UserError` if the C compiler or headers that Triton's launchers need are missing."""
    has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not (has_compiler and Path(sysconfig.get_path("include"), "Python.h").is_file()):
        raise UserError(
            f"Compiling {model.source} needs a C compiler and Python.h on this node. Install them or load "
            "their module, or set `compile: false` in its catalogue entry to run more slowly without."
        )


def load_pretrained(loader: Any, model_directory: Path, model: ModelConfig, **options: Any) -> Any:
    """Load a transformers model onto its device for inference.

    Raises:
        UserError: If the checkpoint is missing weights, which transformers would initialize randomly.
    """
    from transformers.utils import logging as library_logging

    library_logging.disable_progress_bar()
    library_logging.set_verbosity_error()
    device, dtype = select_device_and_dtype(model)
    device_map = "auto" if model.gpus > 1 else device
    network, info = loader.from_pretrained(
        model_directory, dtype=dtype, device_map=device_map, output_loading_info=True, **options
    )
    if missing := sorted(info["missing_keys"]):
        raise UserError(
            f"{model.source} is missing {len(missing)} weights, such as {missing[0]}. Check its `source`."
        )
    return network.eval().requires_grad_(False)


class AdaptiveBatcher:
    """Processes items in batches, and permanently halves `size` after each out-of-memory error."""

    def __init__(self, size: int) -> None:
        self.size = size

    def map[T, R](self, compute: Callable[[Sequence[T]], R], items: Sequence[T]) -> Iterator[R]:
        """Yield `compute` of each consecutive batch of `items`, retrying a batch that runs out of memory."""
        start = 0
        while batch := items[start : start + self.size]:
            try:
                result = compute(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise UserError(
                        "Out of GPU memory at batch size 1. Choose a larger GPU with cluster.gpu_type."
                    ) from None
                self.size = len(batch) // 2
                log.warning("Out of GPU memory; continuing with batch size %d.", self.size)
            else:
                start += len(batch)
                yield result
                continue
            # The traceback references the failed batch's tensors until the handler exits.
            torch.cuda.empty_cache()
