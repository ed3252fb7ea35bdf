"""Image generation and editing with diffusers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from diffusers import DiffusionPipeline, Flux2KleinPipeline
from diffusers.utils import logging as diffusers_logging
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.utils import logging as transformers_logging

from primafacie.errors import UserError
from primafacie.models.device import AdaptiveBatcher, check_compiler, select_device_and_dtype

if TYPE_CHECKING:
    from primafacie.config.image_models import DiffusionConfig
    from primafacie.images import ImageRef
    from primafacie.models.image_generator import GenerationRequest, ImageGenerator

_PIPELINE_CLASS_NAMES = {"flux2_klein": "Flux2KleinPipeline", "qwen_edit": "QwenImageEditPlusPipeline"}
_MAX_REFERENCE_PIXELS = 1024 * 1024
# Fastest first. On an H100, cuDNN's kernel is the only one here that uses Hopper's instructions.
_ATTENTION_BACKENDS = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]
COMPILER_BACKEND = "inductor"

type _ReferenceLatents = tuple[torch.Tensor, ...]


def load_pipeline(model: DiffusionConfig, model_directory: Path) -> Any:
    """Load the diffusers pipeline in `model_directory`, after checking its class against `model.pipeline`."""
    if not (model_directory / DiffusionPipeline.config_name).is_file():
        raise UserError(
            f"{model.source} has no {DiffusionPipeline.config_name}. Set `source` to a diffusers pipeline."
        )
    if (class_name := DiffusionPipeline.load_config(model_directory)["_class_name"]) != _PIPELINE_CLASS_NAMES[
        model.pipeline
    ]:
        raise UserError(
            f"{model.source} is a {class_name}, but pipeline={model.pipeline} requires a "
            f"{_PIPELINE_CLASS_NAMES[model.pipeline]}. "
            "Correct `pipeline` in its catalogue entry."
        )
    diffusers_logging.disable_progress_bar()
    transformers_logging.disable_progress_bar()
    device, dtype = select_device_and_dtype(model)
    if model.compile:
        check_compiler(model)
    if model.gpus > 1:
        return DiffusionPipeline.from_pretrained(model_directory, dtype=dtype, device_map="balanced")
    return DiffusionPipeline.from_pretrained(model_directory, dtype=dtype).to(device)


class _PipelineGenerator:
    def __init__(self, model: DiffusionConfig, pipeline: Any) -> None:
        self.model, self.pipeline = model, pipeline
        pipeline.set_progress_bar_config(disable=True)

    def _run_pipeline(self, requests: Sequence[GenerationRequest], **arguments: Any) -> list[Image.Image]:
        with sdpa_kernel(_ATTENTION_BACKENDS, set_priority=True) if self.model.compile else nullcontext():
            pixels = self.pipeline(
                width=requests[0].width,
                height=requests[0].height,
                num_inference_steps=self.model.steps,
                # On the CPU, a seed gives the same noise whatever the device and the batch.
                generator=[torch.Generator().manual_seed(request.seed) for request in requests],
                output_type="pt",
                **arguments,
            ).images
        if not pixels.isfinite().all():
            raise UserError(
                f"{self.model.source} returned NaN or infinite pixels with dtype={pixels.dtype}. "
                "Set `dtype: float32` in its catalogue entry."
            )
        arrays = (pixels.float() * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous().cpu().numpy()
        return [Image.fromarray(array) for array in arrays]


class PerSampleReferencePipeline(Flux2KleinPipeline):
    """A klein pipeline that takes one reference per sample. The base class shares references in a batch."""

    _reference_latents: _ReferenceLatents | None = None

    def __call__(self, *, reference_latents: _ReferenceLatents | None = None, **arguments: Any) -> Any:
        """Run the pipeline, conditioning each sample on its row of `reference_latents` if that is set."""
        self._reference_latents = reference_latents
        if reference_latents:
            # The base class calls `prepare_image_latents` only if it receives an image.
            arguments["image"] = Image.new("RGB", (64, 64))
        return super().__call__(**arguments)

    def prepare_image_latents(self, *args: Any, **kwargs: Any) -> Any:
        """Return the current call's `reference_latents`, or else encode its `image`."""
        return self._reference_latents or super().prepare_image_latents(*args, **kwargs)

    def encode_reference(self, image: Image.Image) -> _ReferenceLatents:
        """Return the latents and position IDs of `image`, preprocessed as the base class does."""
        if image.width * image.height > _MAX_REFERENCE_PIXELS:
            image = self.image_processor._resize_to_target_area(image, _MAX_REFERENCE_PIXELS)
        width, height = (side - side % (2 * self.vae_scale_factor) for side in image.size)
        pixels = self.image_processor.preprocess(image, height=height, width=width, resize_mode="crop")
        return super().prepare_image_latents([pixels], 1, None, self._execution_device, self.vae.dtype)


class KleinGenerator(_PipelineGenerator):
    """FLUX.2 klein. Prompts and references are encoded once, and a batch may mix references."""

    def __init__(self, model: DiffusionConfig, pipeline: Any) -> None:
        pipeline = PerSampleReferencePipeline(
            **pipeline.components, is_distilled=pipeline.config.is_distilled
        )
        super().__init__(model, pipeline)
        self._batcher = AdaptiveBatcher(model.batch)
        self._get_text_embedding = lru_cache(256)(self._encode_text)
        self._get_reference_latents = lru_cache(model.batch + 1)(self._encode_reference)
        if model.compile:
            # Static shapes: an image must not depend on which sizes its job has seen before it.
            options = {"fullgraph": True, "dynamic": False, "backend": COMPILER_BACKEND}
            pipeline.transformer.compile_repeated_blocks(**options)
            pipeline.vae.decoder.to(memory_format=torch.channels_last).compile(**options)
            # One compiled graph then serves every batch size.
            pipeline.vae.enable_slicing()

    def _check_prompt_length(self, prompt: str) -> None:
        tokenizer, limit = self.pipeline.tokenizer, self.pipeline.tokenizer_max_length
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        if len(tokenizer(text)["input_ids"]) > limit:
            raise UserError(f"The model would ignore all but {limit} tokens of '{prompt}'. Shorten it.")

    def _encode_text(self, prompt: str) -> torch.Tensor:
        return self.pipeline.encode_prompt(prompt)[0]

    def _encode_reference(self, reference: ImageRef) -> _ReferenceLatents:
        return self.pipeline.encode_reference(reference.load())

    @torch.inference_mode()
    def _generate_batch(self, requests: Sequence[GenerationRequest]) -> list[Image.Image]:
        # Kernels round differently for different shapes, so a short batch is padded with copies.
        # Otherwise an image would depend on where its shard ends.
        padded = [*requests, *[requests[-1]] * (self._batcher.size - len(requests))]
        arguments: dict[str, Any] = {
            "prompt_embeds": torch.cat([self._get_text_embedding(request.prompt) for request in padded])
        }
        if self.model.guidance > 1 and not self.pipeline.config.is_distilled:
            arguments["negative_prompt_embeds"] = self._get_text_embedding("").repeat(len(padded), 1, 1)
        if padded[0].reference:
            encoded = zip(
                *(self._get_reference_latents(request.reference) for request in padded), strict=True
            )
            arguments["reference_latents"] = tuple(torch.cat(parts) for parts in encoded)
        return self._run_pipeline(padded, guidance_scale=self.model.guidance, **arguments)[: len(requests)]

    def generate_images(self, requests: Sequence[GenerationRequest]) -> Iterator[Image.Image]:
        """Yield one image for each request, batching consecutive requests of the same size and type."""
        for prompt in {request.prompt for request in requests}:
            self._check_prompt_length(prompt)
        for _, group in groupby(
            requests, lambda request: (request.width, request.height, request.reference is None)
        ):
            for images in self._batcher.map(self._generate_batch, list(group)):
                yield from images


class QwenEditGenerator(_PipelineGenerator):
    """Qwen-Image-Edit. It supports no batches, and its prompt embedding depends on the reference."""

    @torch.inference_mode()
    def _generate_image(self, requests: Sequence[GenerationRequest]) -> Image.Image:
        [request] = requests
        assert request.reference
        return self._run_pipeline(
            requests,
            image=request.reference.load(),
            prompt=request.prompt,
            true_cfg_scale=self.model.guidance,
            # Without a negative prompt the pipeline skips guidance.
            negative_prompt=" " if self.model.guidance > 1 else None,
        )[0]

    def generate_images(self, requests: Sequence[GenerationRequest]) -> Iterator[Image.Image]:
        """Yield one edit for each request."""
        return AdaptiveBatcher(1).map(self._generate_image, requests)


_GENERATOR_CLASSES: dict[str, Callable[[DiffusionConfig, Any], ImageGenerator]] = {
    "flux2_klein": KleinGenerator,
    "qwen_edit": QwenEditGenerator,
}


def load_image_generator(model: DiffusionConfig, model_directory: Path) -> ImageGenerator:
    """Load the generator for `model.pipeline` from `model_directory`."""
    return _GENERATOR_CLASSES[model.pipeline](model, load_pipeline(model, model_directory))
