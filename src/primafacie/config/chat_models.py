"""Catalogue entries for chat models that run locally."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from primafacie.config.compilation import CompilableModelConfig

# Arguments of vllm.LLM that are derived from other keys, or that would change the meaning of the answers.
_RESERVED_VLLM_ARGUMENTS = {
    "config_format",
    "dtype",
    "generation_config",
    "download_dir",
    "hf_overrides",
    "hf_token",
    "logprobs_mode",
    "mm_processor_kwargs",
    "model",
    "override_generation_config",
    "revision",
    "tensor_parallel_size",
    "tokenizer",
    "tokenizer_mode",
}
# Excluded from cache keys, so lowering one after an out-of-memory error keeps the cached answers.
_CAPACITY_ARGUMENTS = {"gpu_memory_utilization", "max_model_len", "max_num_batched_tokens", "max_num_seqs"}

# Parameters of `apply_chat_template`, which would not reach the template as variables.
_RESERVED_VARIABLES = {"add_generation_prompt", "chat_template", "continue_final_message", "conversation"}
_RESERVED_VARIABLES |= {"messages", "return_dict", "return_tensors", "strftime_now", "tokenize"}


class ChatModelConfig(CompilableModelConfig):
    """A vision-language model that answers questions in text."""

    kind: Literal["chat"]
    engine: Literal["transformers", "vllm"] = "transformers"
    """The inference engine. `vllm` needs a GPU and the `vllm` extra; `transformers` also runs on a CPU."""
    processor: dict[str, Any] = Field(default_factory=dict)
    """Options for the model's image processor."""
    system_prompt: str | None = Field(None, min_length=1)
    """A system message before the question. By default only the chat template's own is used."""
    template_arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Variables of the model's chat template. `enable_thinking` and `thinking` are false unless set here."""
    vllm: dict[str, Any] = Field(default_factory=dict)
    """Further arguments of `vllm.LLM`, such as `gpu_memory_utilization`."""

    @model_validator(mode="after")
    def _check_engine_arguments(self) -> Self:
        if self.vllm and self.engine != "vllm":
            raise ValueError("`vllm` has no effect without `engine: vllm`")
        if self.compile and self.engine == "vllm":
            raise ValueError("`compile` has no effect with `engine: vllm`; use `vllm: {enforce_eager: true}`")
        if reserved := sorted(_RESERVED_VLLM_ARGUMENTS & self.vllm.keys()):
            raise ValueError(
                f"`vllm` cannot set {reserved[0]}, which the entry, the protocol or the environment decides"
            )
        return self

    @model_validator(mode="after")
    def _check_template_arguments(self) -> Self:
        if reserved := sorted(_RESERVED_VARIABLES & self.template_arguments.keys()):
            raise ValueError(f"`template_arguments` cannot set {reserved[0]}, which the protocol decides")
        return self

    def get_cache_key_settings(self) -> dict[str, Any]:
        """Return the settings in cache keys, without vLLM's capacity limits."""
        settings = super().get_cache_key_settings()
        key_arguments = {
            name: value for name, value in settings.pop("vllm", {}).items() if name not in _CAPACITY_ARGUMENTS
        }
        return settings | ({"vllm": key_arguments} if key_arguments else {})
