"""Rates of model jobs, and their fit to recorded jobs. Pure functions: `cost_model` supplies the data."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

MIN_IMAGE_COUNT = 8
"""Fewer recorded images do not give a rate."""
_FULL_WEIGHT_IMAGE_COUNT = 64
# Small, so the catalogue decides only what the recorded jobs leave undetermined.
_PRIOR_WEIGHT = 0.02
_MIN_STALL_SECONDS, _MIN_STALL_RATIO, _MAX_STALL_COUNT = 10, 32, 3


@dataclass(frozen=True)
class Work:
    """The quantities that a job's time grows with."""

    images: float = 0
    """Passes of an image through the model."""
    question_tokens: float = 0
    replies: float = 0


@dataclass(frozen=True)
class Rates:
    """Seconds to load and compile a model, and for each unit of `Work`."""

    loading: float
    image: float
    question_token: float = 0
    reply: float = 0

    def get_seconds(self, work: Work) -> float:
        """Return the time of `work`, excluding loading."""
        return float(np.dot(astuple(self)[1:], astuple(work)))


@dataclass(frozen=True)
class JobCost:
    """The time of one model's missing work, as expected and as time limits must allow for."""

    seconds_per_image: float
    loading_seconds: float
    max_seconds_per_image: float
    max_loading_seconds: float
    is_measured: bool

    def get_total_seconds(self, image_count: float, load_count: float) -> float:
        """Return the expected time of jobs that together load the model `load_count` times."""
        return image_count * self.seconds_per_image + load_count * self.loading_seconds


@dataclass(frozen=True)
class Observation:
    """One recorded pass of a job over its images."""

    work: Work
    seconds: float
    loading_seconds: float | None
    """None if the model was loaded already."""


def find_stalls(seconds_per_image: np.ndarray) -> np.ndarray:
    """Return a mask of the few steps of a job that compiled, as a model does at each new input shape."""
    if len(seconds_per_image) < MIN_IMAGE_COUNT:
        return np.zeros(len(seconds_per_image), dtype=bool)
    # A mean, since the first image of each batch is recorded with the time of the whole batch.
    typical = np.sort(seconds_per_image)[:-_MAX_STALL_COUNT].mean()
    return seconds_per_image > max(_MIN_STALL_SECONDS, _MIN_STALL_RATIO * typical)


def fit_rates(observations: Sequence[Observation], prior: Rates) -> Rates | None:
    """Return the rates with the least relative error, or None if too few images were recorded.

    Jobs of one shape cannot separate the images' time from the questions'. The proportions of `prior`
    then divide it.
    """
    timed = [item for item in observations if item.seconds > 0 and item.work.images]
    if sum(item.work.images for item in timed) < MIN_IMAGE_COUNT:
        return None
    prior_rates = np.array(astuple(prior)[1:])
    ratios = np.array([np.array(astuple(item.work)) * prior_rates / item.seconds for item in timed])
    weights = np.minimum([item.work.images / _FULL_WEIGHT_IMAGE_COUNT for item in timed], 1)
    weights /= weights.sum()
    # Gauss-Newton on the logarithms of the factors, which keeps every rate positive.
    common = -weights @ np.log(ratios.sum(axis=1))
    log_factors = np.full(len(prior_rates), common)
    penalty = _PRIOR_WEIGHT**2 * np.eye(len(prior_rates))
    for _ in range(50):
        parts = ratios * np.exp(log_factors)
        jacobian = parts / parts.sum(axis=1, keepdims=True)
        gradient = (weights * np.log(parts.sum(axis=1))) @ jacobian + penalty @ (log_factors - common)
        log_factors -= np.linalg.solve(jacobian.T * weights @ jacobian + penalty, gradient).clip(-1, 1) / 2
    rates = Rates(prior.loading, *(prior_rates * np.exp(log_factors)).tolist())
    loads = [item.loading_seconds for item in observations if item.loading_seconds is not None]
    return replace(rates, loading=float(np.median(loads))) if loads else rates
