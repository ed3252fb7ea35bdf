"""A complete judge backend in one module: it prefers the first option in proportion to brightness."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from primafacie.config.model import ModelConfig


class BrightnessConfig(ModelConfig):
    """A catalogue entry with `kind: brightness`."""

    kind: Literal["brightness"]
    gamma: PositiveFloat = 1
    """The exponent of the brightness. Like every field, it is part of the cache key."""

    @property
    def is_on_hub(self):
        return False  # There are no weights to download.


class BrightnessJudge:
    def __init__(self, context):
        self.gamma = context.model.gamma

    def answer(self, requests):
        for image, questions in requests:
            p_a = (np.asarray(image.load()).mean() / 255) ** self.gamma
            other_count = len(questions[0].options) - 1
            yield np.array([[p_a] + [(1 - p_a) / other_count] * other_count for _ in questions])
