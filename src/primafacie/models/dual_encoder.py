"""Dual encoders such as CLIP and SigLIP, loaded with transformers or open_clip."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.errors import UserError
from primafacie.models.device import AdaptiveBatcher, load_pretrained, select_device_and_dtype
from primafacie.models.layer_fusion import PrepackedLinear, fuse_layers
from primafacie.models.open_clip import CONFIG_FILE_NAME, OpenClipTowers


class TransformersTowers:
    """The image and text towers of a transformers model."""

    def __init__(self, model: DualEncoderConfig, model_directory: Path) -> None:
        from transformers import AutoModel, AutoProcessor

        self.network = load_pretrained(
            AutoModel, model_directory, model.model_copy(update={"dtype": "float32"})
        )
        self.processor = AutoProcessor.from_pretrained(model_directory)
        self.vision = self.network.vision_model
        self.max_tokens = self.network.config.text_config.max_position_embeddings
        # SigLIP 2 was trained on lower case, and its tokenizer keeps capitals.
        self._normalize_case = str.lower if self.network.config.model_type.startswith("siglip") else str

    def prepare_image(self, image: Image) -> torch.Tensor:
        """Return the preprocessed pixels of `image`."""
        return self.processor.image_processor(image, return_tensors="pt")["pixel_values"][0]

    def encode_images(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the unnormalized embeddings of a batch of preprocessed images."""
        return self.network.get_image_features(pixel_values=pixels).pooler_output

    def fits_context(self, text: str) -> bool:
        """Return whether `text` has at most `max_tokens` tokens."""
        return len(self.processor.tokenizer(self._normalize_case(text))["input_ids"]) <= self.max_tokens

    def encode_texts(self, texts: Sequence[str]) -> torch.Tensor:
        """Return the unnormalized embeddings of `texts`."""
        # SigLIP pools the last position, so the padding must match that of training.
        tokens = self.processor.tokenizer(
            list(map(self._normalize_case, texts)),
            padding="max_length",
            max_length=self.max_tokens,
            return_tensors="pt",
        )
        return self.network.get_text_features(**tokens.to(self.network.device)).pooler_output


class Encoder:
    """A dual encoder. Only the image tower's matrix products use `model.dtype`, which limits the error."""

    def __init__(self, model: DualEncoderConfig, model_directory: Path) -> None:
        self.device, self.dtype = select_device_and_dtype(model)
        uses_open_clip = model.architecture or (model_directory / CONFIG_FILE_NAME).exists()
        self.towers: Any = (OpenClipTowers if uses_open_clip else TransformersTowers)(model, model_directory)
        # Autocast would otherwise convert these weights again for every batch.
        for layer in self.towers.vision.modules():
            if type(layer) is torch.nn.Linear:
                layer.to(self.dtype)
        if not uses_open_clip and self.device.type == "cpu":
            self._fuse_tower(self.towers.vision)
        self._batcher = AdaptiveBatcher(64 if self.device.type == "cuda" else 8)

    def _fuse_tower(self, tower: torch.nn.Module) -> None:
        fuse_layers(tower)
        for layer in tower.modules():
            if isinstance(layer, PrepackedLinear):  # Autocast does not cover its operator.
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].to(self.dtype))

    def prepare_image(self, image: Image) -> torch.Tensor:
        """Return the preprocessed pixels of `image`. Thread-safe."""
        return self.towers.prepare_image(image)

    @torch.inference_mode()
    def _encode_batch(self, prepared: Sequence[torch.Tensor]) -> torch.Tensor:
        pixels = torch.stack(list(prepared)).to(self.device)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.towers.encode_images(pixels)

    def encode_images(self, prepared: Sequence[torch.Tensor]) -> np.ndarray:
        """Return a unit vector for each prepared image."""
        return _normalize_vectors(torch.cat(list(self._batcher.map(self._encode_batch, prepared))))

    @torch.inference_mode()
    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors times the logit scale, whose dot products with image vectors are logits.

        Raises:
            UserError: If the tokenizer would truncate a text.
        """
        for text in texts:
            if not self.towers.fits_context(text):
                raise UserError(
                    f"The prompt '{text}' is longer than this model's {self.towers.max_tokens} tokens. "
                    "Shorten it."
                )
        features = torch.cat(list(AdaptiveBatcher(64).map(self.towers.encode_texts, texts)))
        return _normalize_vectors(features) * float(self.towers.network.logit_scale.float().exp())


def _normalize_vectors(features: torch.Tensor) -> np.ndarray:
    return torch.nn.functional.normalize(features.float(), dim=-1).cpu().numpy()
