"""The model families that the engine is verified for."""

from typing import Any

# The model types, with those of their language models, that the tests compare with unpacked forward passes.
VERIFIED_FAMILIES = {
    ("gemma3", "gemma3_text"),
    ("gemma4", "gemma4_text"),
    ("idefics3", "llama"),
    ("internvl", "qwen3"),
    ("llava", "mistral"),
    ("llava_next", "mistral"),
    ("qwen3_vl", "qwen3_vl_text"),
}


def is_verified(config: Any) -> bool:
    """Return whether the transformers `config` belongs to one of `VERIFIED_FAMILIES`."""
    return (config.model_type, config.get_text_config().model_type) in VERIFIED_FAMILIES
