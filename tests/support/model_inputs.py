"""Images, questions and catalogue entries for the engines, built without importing polars or pydantic."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class ImageFile:
    path: Path

    def load(self):
        with Image.open(self.path) as image:
            return image.convert("RGB")


def write_image(directory, width, height, seed):
    """Smooth colour with grain, which decodes about as slowly as a photograph."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(8, 248, (16, 16, 3), dtype=np.uint8)).resize((width, height))
    pixels = np.asarray(smooth).clip(0, 247) + rng.integers(0, 8, (height, width, 3), dtype=np.uint8)
    path = Path(directory, f"{width}x{height}-{seed}.png")
    Image.fromarray(pixels).save(path, compress_level=1)
    return ImageFile(path)


def describe_model(source):
    """Return the fields of a catalogue entry that `PromptBuilder` reads, without importing pydantic."""
    return SimpleNamespace(source=source, processor={}, system_prompt=None, template_arguments={})


def create_question(text, *options):
    """Return the fields of a `Question` that the engines read."""
    return SimpleNamespace(text=text, options=options)
