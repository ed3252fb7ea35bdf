"""Run by vLLM's environment: writes the dtype of the logits of each directory's model in bf16."""

import sys
from pathlib import Path

import torch

from primafacie.config.chat_models import ChatModelConfig
from primafacie.models.judges.vllm_engine import build_engine_options
from tests.support.cpu_vllm import inspect_models_in_process
from tests.support.model_families import TEXT


def get_logits_dtype(network):
    assert next(network.parameters()).dtype == torch.bfloat16
    return str(network.compute_logits(torch.ones(1, TEXT["hidden_size"], dtype=torch.bfloat16)).dtype)


if __name__ == "__main__":
    from vllm import LLM

    inspect_models_in_process()
    # Without this, a CPU that has no bf16 instructions would compute everything in float32.
    torch.cpu._is_avx512_bf16_supported = lambda: True
    for directory in map(Path, sys.argv[1:]):
        llm = LLM(
            **build_engine_options(
                ChatModelConfig(kind="chat", source=str(directory), engine="vllm", gpus=0), directory
            )
        )
        (directory / "logits.txt").write_text(*llm.apply_model(get_logits_dtype))
