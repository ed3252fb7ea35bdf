"""Every use of vLLM. Its renderer, engine loop and model config are not stable public APIs."""

import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from PIL.Image import Image
from transformers import AutoConfig, PreTrainedConfig

from primafacie.config.chat_models import ChatModelConfig
from primafacie.errors import UserError
from primafacie.models.device import select_device_and_dtype
from primafacie.models.judges.reply_search import TOP_K, Tokens, TopTokens

REQUESTS_IN_FLIGHT = 400  # Enough to keep a GPU busy while the next image is prepared.
MIN_TEMPERATURE = 0.01  # vLLM clamps a lower temperature to this.
# vLLM pins `max_num_seqs * max_model_len` token IDs in main memory. The longest image of any judge in the
# catalogue is Qwen3-VL's, at 16,384 tokens.
MAX_MODEL_LENGTH = 16_384 + 4_096
_OUT_OF_MEMORY = re.compile(r"out of memory|(?:available|free|KV cache) memory|can.?(?:no)?t allocate", re.I)
# vLLM logs the cause in the engine's own process, and raises only these in the caller's.
_ENGINE_FAILURE = re.compile(r"Engine core initialization failed|EngineCore encountered an issue")


def _set_float32_head(config: PreTrainedConfig) -> PreTrainedConfig:
    """Set `head_dtype` recursively: most families build the head from a nested config."""
    config.head_dtype = "float32"
    for nested in vars(config).values():
        if isinstance(nested, PreTrainedConfig):
            _set_float32_head(nested)
    return config


def build_engine_options(model: ChatModelConfig, model_directory: Path) -> dict[str, Any]:
    """Return the arguments of `vllm.LLM`. `model.vllm` overrides only those that affect performance."""
    device, dtype = select_device_and_dtype(model)
    text_config = AutoConfig.from_pretrained(model_directory).get_text_config()
    tuning = {
        # Only whole blocks are shared, so each question recomputes up to one block of the prefix.
        "block_size": 16,
        "max_model_len": min(MAX_MODEL_LENGTH, getattr(text_config, "max_position_embeddings", math.inf)),
        "enable_prefix_caching": True,
        "limit_mm_per_prompt": {"image": 1, "video": 0, "audio": 0},
    }
    if device.type == "cpu":
        # Few, large steps, since each converts the output head to float32.
        tuning |= {"max_num_batched_tokens": 8192, "max_num_seqs": REQUESTS_IN_FLIGHT}
        tuning |= {"block_size": 32, "enforce_eager": True}
    required = {
        "model": str(model_directory),
        "dtype": str(dtype).removeprefix("torch."),
        "tensor_parallel_size": max(1, model.gpus),
        "mm_processor_kwargs": model.processor,
        "tokenizer_mode": "hf",
        "config_format": "hf",
        "generation_config": "vllm",  # Not the model's own top-p, top-k or penalties.
        "logprobs_mode": "processed_logprobs",  # After the temperature, over the whole vocabulary.
        "max_logprobs": TOP_K,
        "hf_overrides": _set_float32_head,
    }
    return tuning | model.vllm | required


@contextmanager
def _use_spawn_method() -> Iterator[None]:
    """Make vLLM spawn its workers, since a process that has queried CUDA cannot fork.

    A spawned process reruns `__main__`, which under Snakemake is the job, so that module is hidden.
    """
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


@contextmanager
def explain_memory_errors(source: str) -> Iterator[None]:
    """Convert vLLM's out-of-memory errors, and the death of its engine process, into a `UserError`."""
    try:
        yield
    except Exception as error:
        if _OUT_OF_MEMORY.search(str(error)):
            error_message = f"vLLM ran out of memory with {source}: {str(error).splitlines()[0]}"
        elif _ENGINE_FAILURE.search(str(error)):
            error_message = f"The vLLM engine of {source} failed; this job's log has the cause."
        else:
            raise
        raise UserError(
            f"{error_message}\nIf memory is short, set `gpus: 2` in its catalogue entry, or lower "
            "`max_model_len`, `max_num_batched_tokens` or `max_num_seqs` under `vllm`. "
            "Stored answers are kept."
        ) from error


def check_vllm_support(model: ChatModelConfig, temperature: float) -> None:
    """Raise a `UserError` if vLLM is not installed or would clamp `temperature`."""
    if not find_spec("vllm"):
        raise UserError(
            f"{model.source} is set to run on vLLM, which is not installed. Install primafacie[vllm], "
            "or set `engine: transformers` in its catalogue entry."
        )
    if temperature < MIN_TEMPERATURE:
        raise UserError(
            f"vLLM does not support temperature={temperature}. Set it to {MIN_TEMPERATURE} or more."
        )


class Generation(NamedTuple):
    """A finished request: its generated tokens and, if requested, the top tokens at each of them."""

    request_id: str
    tokens: Tokens
    top_tokens: list[TopTokens]


def _extract_top_tokens(step: dict[int, Any]) -> TopTokens:
    # A step also lists its sampled token, which may be outside the top k.
    top = sorted((-entry.logprob, token) for token, entry in step.items())[:TOP_K]
    return [token for _, token in top], [math.exp(-value) for value, _ in top]


class VllmEngine:
    """A running vLLM engine that takes tokenized requests and is advanced one step at a time.

    Args:
        model: The catalogue entry.
        options: The result of `build_engine_options`.
    """

    def __init__(self, model: ChatModelConfig, options: dict[str, Any]) -> None:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from vllm import LLM
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        self._source = model.source
        with _use_spawn_method(), explain_memory_errors(model.source):
            self._llm = LLM(**options)
        config = self._llm.model_config
        # The GPU backends check that they support this. The CPU backend silently attends causally.
        if config.is_mm_prefix_lm and select_device_and_dtype(model)[0].type == "cpu":
            raise UserError(
                f"{model.source} uses bidirectional attention within an image, which vLLM does not support "
                "on a CPU. Use a GPU, or set `engine: transformers` in its catalogue entry."
            )
        self.max_model_length: int = config.max_model_len
        self.eos_token_ids = config.try_get_generation_config().get("eos_token_id")
        self._create_sampling = partial(
            SamplingParams, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY, skip_clone=True
        )

    def render_image(
        self, tokens: Sequence[int], image: Image, pixel_digest: str
    ) -> tuple[list[int], list[dict[str, Any]]]:
        """Render the image prompt twice: once with pixels, once as a cache reference for later requests.

        Returns:
            `tokens` with the image placeholder expanded, and the two rendered prompts.
        """
        prompts = [
            {
                "prompt_token_ids": list(tokens),
                "multi_modal_data": {"image": [image]},
                # vLLM keys its caches by this ID alone, so it must identify the pixels.
                "multi_modal_uuids": {"image": [pixel_digest]},
            }
            for _ in range(2)
        ]
        rendered = self._llm.renderer.render_cmpl(prompts)
        return list(rendered[0]["prompt_token_ids"]), rendered

    def add_request(
        self, request_id: str, rendered: dict[str, Any], tokens: list[int], **sampling: Any
    ) -> None:
        """Queue `tokens` with the image of the prompt `rendered`. `sampling` goes to `SamplingParams`."""
        prompt = rendered | {"prompt_token_ids": tokens}
        self._llm.llm_engine.add_request(request_id, prompt, self._create_sampling(**sampling))

    def run_step(self) -> Iterator[Generation]:
        """Run one engine step, and yield the requests that finished in it."""
        with explain_memory_errors(self._source):
            results = self._llm.llm_engine.step()
        for result in results:
            output = result.outputs[0]
            if output.finish_reason not in ("stop", "length"):
                raise RuntimeError(f"vLLM ended a request with finish_reason={output.finish_reason!r}")
            top_tokens = list(map(_extract_top_tokens, output.logprobs or ()))
            yield Generation(result.request_id, tuple(output.token_ids), top_tokens)
