"""Partitions the work that is missing from the store into shards.

A shard is a range of rows in a list of images that depends only on the config, and its name is that range,
such as `0-1800`. So a job that parses the workflow again, and finds other work missing, keeps its rows.
The ranges are disjoint and cover every row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from primafacie.config.study import ShardsConfig
from primafacie.scheduling.throughput import JobCost

LOADING_MINUTES = 10
"""The part of every model job's time limit that is for starting and loading."""
DEFAULT_RETRY_PROBABILITY = 0.5
"""The assumed probability that an attempt at an edit fails, until the store has measured some."""
REVALIDATION_PROBABILITY = 0.01
"""Assumed probability that a validated edit needs a retry after its cohort or the cue list changes."""


def parse_shard_rows(shard: str) -> slice:
    """Return the rows of a shard name, such as `0-1800`."""
    return slice(*map(int, shard.split("-")))


@dataclass(frozen=True)
class Workload:
    """One model's part of a task: what the study requires, and how much of it is missing from the store."""

    task: str
    model: str
    images: int
    missing_images: int
    seconds: float
    """The expected time of what is missing, including each job's loading."""
    questions: int = 0
    missing_questions: int = 0
    is_measured: bool = False
    """Whether `seconds` was fitted to the metrics log."""


@dataclass(frozen=True)
class ShardPlan:
    """The shards of one task.

    Attributes:
        probabilities: For each row, the probability that it needs work: 0 if cached, 1 if missing.
        images_per_job: The maximum expected number of images in a shard.
        seconds_per_image: The worst-case time of one image.
        extra_loading_seconds: The model's loading time beyond `LOADING_MINUTES`.
    """

    probabilities: np.ndarray
    images_per_job: int
    seconds_per_image: float
    extra_loading_seconds: float = 0

    @classmethod
    def from_costs(
        cls,
        shards: ShardsConfig,
        time_factor: float,
        probabilities: np.ndarray,
        costs: Sequence[JobCost],
        *,
        is_single_job: bool = False,
    ) -> Self:
        """Size the shards for the slowest likely device.

        Args:
            shards: The target size of a job.
            time_factor: `cluster.time_factor`, by which time limits are multiplied.
            probabilities: For each row, the probability that it needs work.
            costs: The cost of each model that a job runs on every image.
            is_single_job: Whether all rows form one shard.
        """
        rate = sum(cost.max_seconds_per_image for cost in costs)
        loading_seconds = sum(cost.max_loading_seconds for cost in costs)
        images_per_job = max(1, len(probabilities)) if is_single_job else shards.get_images_per_job(rate)
        included_seconds = LOADING_MINUTES * 60 / time_factor
        return cls(probabilities, images_per_job, rate, max(0, loading_seconds - included_seconds))

    @cached_property
    def _boundaries(self) -> list[int]:
        pending_rows = np.flatnonzero(self.probabilities)
        if not len(pending_rows):
            return [0, len(self.probabilities)]
        expected_counts = np.cumsum(self.probabilities[pending_rows])
        shard_count = math.ceil(expected_counts[-1] / self.images_per_job)
        quantiles = expected_counts[-1] * np.arange(1, shard_count) / shard_count
        starts = pending_rows[np.searchsorted(expected_counts, quantiles, side="right")]
        return sorted({0, *starts.tolist(), len(self.probabilities)})

    def list_shards(self, required: np.ndarray | None = None) -> list[str]:
        """Return the shards that contain a row of the mask `required`; by default, those with work."""
        mask = self.probabilities if required is None else required
        return [f"{start}-{stop}" for start, stop in pairwise(self._boundaries) if mask[start:stop].any()]

    def get_max_seconds(self, shard: str) -> float:
        """Return the worst-case runtime of `shard` beyond `LOADING_MINUTES`, capped at `images_per_job`."""
        image_count = int(np.count_nonzero(self.probabilities[parse_shard_rows(shard)]))
        return min(image_count, self.images_per_job) * self.seconds_per_image + self.extra_loading_seconds

    def count_expected_loads(self) -> float:
        """Return how many shards are expected to have work, and so to load their model."""
        shard_rows = map(parse_shard_rows, self.list_shards())
        return sum(1 - float(np.prod(1 - self.probabilities[rows])) for rows in shard_rows)
