"""Catalogue entries for dual encoders."""

import json
from contextlib import suppress
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from primafacie.config.model import ModelConfig

SIGLIP2_VOCABULARY_SIZE = 256_000


class DualEncoderConfig(ModelConfig):
    """A model that embeds images and texts in one space, such as CLIP or SigLIP.

    It runs through open_clip if it names an `architecture` or has an `open_clip_config.json`, and otherwise
    through transformers.
    """

    kind: Literal["dual_encoder"]
    architecture: str | None = None
    """open_clip's name for the network, such as `ViT-B-32-quickgelu`."""
    pretrained: str | None = None
    """open_clip's tag for the weights in `source`, which determines preprocessing and the activation."""
    gpus: NonNegativeInt = 0
    """GPUs requested for each job. With 0 the model runs on a CPU, or on a GPU if one is visible."""
    memory_gb: PositiveInt = 8
    """Main memory for each job."""

    def normalize_text(self, text: str) -> str:
        """Return `text` as it is embedded and stored: in lower case for SigLIP 2.

        SigLIP 2 was trained on lower case. Unlike SigLIP's and CLIP's, its tokenizer keeps capitals.
        """
        return text.lower() if text != text.lower() and self._is_siglip2() else text

    def _is_siglip2(self) -> bool:
        if not self.directory:
            return "siglip2" in self.source.lower() and not self.architecture
        with suppress(OSError, ValueError, KeyError):
            config = json.loads((self.directory / "config.json").read_bytes())
            vocabulary_size = config["text_config"]["vocab_size"]
            return config["model_type"].startswith("siglip") and vocabulary_size == SIGLIP2_VOCABULARY_SIZE
        return False

    @model_validator(mode="after")
    def _check_pretrained_tag(self) -> Self:
        if self.pretrained and not self.architecture:
            raise ValueError("pretrained is a tag of an open_clip architecture, so set architecture too")
        return self
