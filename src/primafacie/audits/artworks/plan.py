"""Splits the embedding of a collection into shards, and finds those that are not cached."""

import math
from functools import cached_property

import numpy as np
import polars as pl

from primafacie.audits.artworks.images import add_degraded_keys, list_work_images
from primafacie.audits.artworks.sources.base import IS_PENDING
from primafacie.config.study import StudyConfig
from primafacie.models.embeddings import Embeddings


class ScoringPlan:
    """The shards of one scorer.

    Args:
        study: The study.
        scorer: The name of a dual encoder.
        work_count: The planned number of works. It alone decides `shard_count`, which is therefore known
            before the sample is drawn.
        images: The result of `Collection.get_images`.
    """

    def __init__(self, study: StudyConfig, scorer: str, work_count: int, images: pl.DataFrame | None) -> None:
        self.study, self.work_count, self.embeddings = study, work_count, Embeddings.from_study(study, scorer)
        images_per_job = study.shards.get_images_per_job(study.models[scorer].seconds_per_image)
        self.shard_count = math.ceil(work_count / images_per_job)
        self._degraded_count = study.met.get_degraded_count(work_count)
        self.images = None if images is None else add_degraded_keys(images, study.met)

    def _get_shard_rows(self, shard_index: int, row_count: int) -> slice:
        start, stop = (row_count * index // self.shard_count for index in (shard_index, shard_index + 1))
        return slice(start, stop)

    @cached_property
    def _image_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each work, the number of its available or pending images, and of those not yet embedded."""
        if self.images is None:
            return np.ones(self.work_count, int), np.ones(self.work_count, int)
        is_cached = self.embeddings.images.get_cached_mask(
            pixels=pl.concat([self.images["pixels"], self.images["degraded"]])
        )
        is_required = np.stack([self.images["problem"].is_null(), self.images["degraded"].is_not_null()])
        return is_required.sum(axis=0), (is_required & ~is_cached.reshape(is_required.shape)).sum(axis=0)

    @property
    def has_all_images(self) -> bool:
        """Whether no image is pending. While one is, any work may yet be selected for degradation."""
        return self.images is not None and self.images.filter(IS_PENDING).is_empty()

    @property
    def has_missing_prompts(self) -> bool:
        """Whether the embedding of any prompt is not cached."""
        return not self.embeddings.texts.get_cached_mask(text=self.study.met.prompts.texts).all()

    @property
    def seconds_per_shard(self) -> float:
        """The assumed runtime of one shard, excluding model loading."""
        images_per_shard = (self.work_count + self._degraded_count) / self.shard_count
        return images_per_shard * self.embeddings.model.seconds_per_image

    def count_images(self) -> tuple[int, int]:
        """Return the numbers of required and of missing embeddings: upper bounds until `has_all_images`."""
        required_count, missing_count = (int(counts.sum()) for counts in self._image_counts)
        selected_count = 0 if self.images is None else self.images["degraded"].count()
        pending_count = 0 if self.has_all_images else self._degraded_count - selected_count
        return required_count + pending_count, missing_count + pending_count

    def get_unfinished_shards(self) -> list[int]:
        """Return the indices of the shards that may have an image to embed."""
        missing_counts = self._image_counts[1]
        return [
            index
            for index in range(self.shard_count)
            if not self.has_all_images
            or missing_counts[self._get_shard_rows(index, len(missing_counts))].any()
        ]

    def run_shard(self, shard_index: int) -> None:
        """Embed the images of one shard that are not cached."""
        assert self.images is not None
        images = self.images[self._get_shard_rows(shard_index, self.images.height)]
        self.embeddings.embed_images(list_work_images(images))
