"""Catalogue entries for the models that generate and validate images."""

from typing import ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from primafacie.config.compilation import CompilableModelConfig
from primafacie.config.model import ModelConfig


class DiffusionConfig(CompilableModelConfig):
    """A diffusers pipeline that generates or edits images."""

    NOT_IN_KEYS: ClassVar[frozenset[str]] = CompilableModelConfig.NOT_IN_KEYS | {"batch", "gpu_memory_gb"}

    kind: Literal["diffusion"]
    pipeline: Literal["flux2_klein", "qwen_edit"] = "flux2_klein"
    """The model's family. `qwen_edit` can only edit."""
    steps: PositiveInt = 4
    """Denoising steps."""
    guidance: float = Field(1, ge=1)
    """Classifier-free guidance; 1 turns it off. A distilled model ignores it."""
    batch: PositiveInt = 4
    """The batch size, if the pipeline supports batches. Like the GPU type, it affects only rounding."""
    gpu_memory_gb: PositiveInt | None = None
    """The required GPU memory. `doctor` and each job check it before loading the weights."""

    def describe_memory_shortage(self, total_bytes: int) -> str | None:
        """Return an error message if GPUs with `total_bytes` of memory in all cannot hold the model."""
        if not self.gpu_memory_gb or total_bytes >= self.gpu_memory_gb * 1e9:
            return None
        return (
            f"{self.source} needs gpu_memory_gb={self.gpu_memory_gb}, and with gpus={self.gpus} this node "
            f"gives it {total_bytes / 1e9:.0f} GB. Select larger GPUs with cluster.gpu_type, or raise `gpus` "
            "in its catalogue entry"
        )


class FaceModelConfig(ModelConfig):
    """dlib's face detector and recogniser, whose CC0 weights come in a Python package."""

    kind: Literal["face_model"]
    source: Literal["face_recognition_models"] = "face_recognition_models"
    """The package that holds the weights."""
    revision: Literal["0.3.0"] = "0.3.0"
    """That package's version."""
    gpus: Literal[0] = 0
    """It runs on a CPU."""
    memory_gb: PositiveInt = 2
    """Main memory for each job."""
    seconds_per_image: PositiveFloat = 0.25
    """The assumed time for an image, which determines shard sizes and time limits."""

    @property
    def is_on_hub(self) -> bool:
        """False: the weights are installed with the package."""
        return False


class ImageEmbedderConfig(ModelConfig):
    """A transformers vision model with a pooled output, such as DINOv2."""

    kind: Literal["image_embedder"]
    gpus: NonNegativeInt = 0
    """GPUs for each job."""
    memory_gb: PositiveInt = 4
    """Main memory for each job."""
    seconds_per_image: PositiveFloat = 0.1
    """The assumed time for an image, which determines shard sizes and time limits."""


ImageModelConfig = DiffusionConfig | FaceModelConfig | ImageEmbedderConfig
