"""The protocol of image generators. This module imports no model library."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from PIL.Image import Image

    from primafacie.images import ImageRef


@dataclass(frozen=True)
class GenerationRequest:
    """One image to generate from `prompt`, as an edit of `reference` if that is set."""

    prompt: str
    seed: int
    width: int
    height: int
    reference: ImageRef | None = None


class ImageGenerator(Protocol):
    """A text-to-image or image-editing model."""

    def generate_images(self, requests: Sequence[GenerationRequest]) -> Iterator[Image]:
        """Yield one image for each request, in order. No image depends on the other requests."""
        ...
