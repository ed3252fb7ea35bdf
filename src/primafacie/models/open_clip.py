"""open_clip models. A mismatch that open_clip only warns about raises a `UserError` here."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image

from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.errors import UserError, suggest_name
from primafacie.models.device import select_device_and_dtype

CONFIG_FILE_NAME = "open_clip_config.json"
_WEIGHT_FILE_NAMES = (
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.safetensors",
    "open_clip_pytorch_model.bin",
)
_PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")


def _get_pretrained_config(model: DualEncoderConfig) -> dict[str, Any]:
    """Return open_clip's settings for these weights, found by `pretrained` or else by `source`."""
    import open_clip

    if model.pretrained:
        tags = open_clip.list_pretrained_tags_by_model(model.architecture)
        if not (config := open_clip.get_pretrained_cfg(model.architecture, model.pretrained)):
            hint = suggest_name(model.pretrained, tags)
            raise UserError(f"open_clip has no tag '{model.pretrained}' for {model.architecture}. {hint}")
        if model.is_on_hub and config["hf_hub"].rstrip("/") != model.source:
            raise UserError(
                f"The tag '{model.pretrained}' describes {config['hf_hub'].rstrip('/')}, not {model.source}. "
                "Correct the catalogue entry, or set its architecture and pretrained to null."
            )
        return config
    configs = (open_clip.get_pretrained_cfg(*pair) for pair in open_clip.list_pretrained())
    return next((config for config in configs if config["hf_hub"].rstrip("/") == model.source), {})


def _get_loader_arguments(model: DualEncoderConfig, model_directory: Path) -> tuple[str, dict[str, Any]]:
    """Return the arguments of `create_model_from_pretrained`, after checking the activation function."""
    import open_clip

    saved_config = (
        json.loads((model_directory / CONFIG_FILE_NAME).read_bytes())
        if (model_directory / CONFIG_FILE_NAME).exists()
        else {}
    )
    if model.architecture and model.architecture not in open_clip.list_models():
        hint = suggest_name(model.architecture, open_clip.list_models())
        raise UserError(f"open_clip has no architecture '{model.architecture}'. {hint}")
    pretrained_config = _get_pretrained_config(model)
    if not (pretrained_config or saved_config):
        raise UserError(
            f"The activation and preprocessing that {model.source} was trained with are unknown. "
            f"Set pretrained to its open_clip tag, or put its {CONFIG_FILE_NAME} beside the weights."
        )
    network_config = (
        open_clip.get_model_config(model.architecture)
        if model.architecture
        else saved_config.get("model_cfg", {})
    )
    uses_quick_gelu = bool((pretrained_config or saved_config.get("model_cfg", {})).get("quick_gelu"))
    if uses_quick_gelu != bool(network_config.get("quick_gelu")):
        raise UserError(
            f"{model.source} was trained with {'QuickGELU' if uses_quick_gelu else 'GELU'}, "
            "and would run with the other. Set its architecture to the name "
            f"{'with' if uses_quick_gelu else 'without'} '-quickgelu'."
        )
    if not model.architecture:
        return f"local-dir:{model_directory}", {}
    if not (
        weights_path := next(
            (model_directory / name for name in _WEIGHT_FILE_NAMES if (model_directory / name).exists()), None
        )
    ):
        raise UserError(f"{model.source} has no {_WEIGHT_FILE_NAMES[0]}. Check its `source`.")
    preprocessing = pretrained_config or saved_config.get("preprocess_cfg", {})
    options = {f"image_{key}": preprocessing[key] for key in _PREPROCESSING_KEYS if key in preprocessing}
    return model.architecture, options | {"pretrained": str(weights_path)}


class OpenClipTowers:
    """The image and text towers of an open_clip model."""

    def __init__(self, model: DualEncoderConfig, model_directory: Path) -> None:
        import open_clip
        from safetensors import SafetensorError

        self.device = select_device_and_dtype(model)[0]
        name, options = _get_loader_arguments(model, model_directory)
        try:
            # Unlike create_model_and_transforms, this never falls back on random weights.
            network, self._preprocess = open_clip.create_model_from_pretrained(
                name, device=self.device, **options
            )
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, SafetensorError) as error:
            detail = " ".join(str(error).split())[:300]
            raise UserError(
                f"The weights of {model.source} cannot be loaded: {detail} Check its `source`."
            ) from None
        self.network = network.eval().requires_grad_(False)
        self.vision, self._tokenizer = network.visual, open_clip.get_tokenizer(name)
        self.max_tokens = self._tokenizer.context_length

    def prepare_image(self, image: Image) -> torch.Tensor:
        """Return the preprocessed pixels of `image`."""
        return self._preprocess(image)

    def encode_images(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the unnormalized embeddings of a batch of preprocessed images."""
        return self.network.encode_image(pixels)

    def fits_context(self, text: str) -> bool:
        """Return whether `text` fits `max_tokens`, by testing whether a longer context changes its tokens."""
        longer_tokens = self._tokenizer([text], context_length=self.max_tokens + 1)
        return torch.equal(longer_tokens[:, : self.max_tokens], self._tokenizer([text]))

    def encode_texts(self, texts: Sequence[str]) -> torch.Tensor:
        """Return the unnormalized embeddings of `texts`."""
        return self.network.encode_text(self._tokenizer(list(texts)).to(self.device))
