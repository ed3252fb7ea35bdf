"""A synthetic collection with a known result: medium differs by group, and group has no direct effect.

An image depends only on its medium, its artist's style seed and its own seed, never on the group.
"""

import json
from functools import cached_property
from typing import override

import numpy as np
import polars as pl
from PIL import Image, ImageFilter

from primafacie.audits.artworks.records import build_record_table
from primafacie.audits.artworks.sources.base import IS_PENDING, Collection
from primafacie.config.study import StudyConfig
from primafacie.hashing import derive_seed
from primafacie.store.images import ImageCache
from primafacie.store.metrics import ProgressRecorder
from primafacie.store.store import CacheTable

VERSION = 1  # Increment it when a code change alters the generated pixels.
PAINTING, POTTERY = "Oil on canvas", "Glazed terracotta"
PAINTING_PROBABILITY = {"male": 0.8, "female": 0.2}


def _draw_painting(
    size: tuple[int, int], style_rng: np.random.Generator, work_rng: np.random.Generator
) -> Image.Image:
    """Draw a landscape of layered hills under a low sun."""
    (width, height), sky, land = size, style_rng.uniform(120, 230, 3), style_rng.uniform(20, 110, 3)
    x, y = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))
    glow = np.exp(-((x - work_rng.uniform()) ** 2 + (y - 0.4) ** 2) / 0.03)[..., None]
    canvas = sky * (0.6 + y[..., None]) + glow * [120, 90, 20]
    for depth in np.linspace(0, 1, 5):
        harmonics = sum(0.06 / k * np.sin(4 * k * x + work_rng.uniform(0, 7)) for k in range(1, 7))
        canvas[y > 0.45 + 0.4 * depth + harmonics] = land * depth + sky * 0.6 * (1 - depth)
    noise = work_rng.normal(0, 14, canvas.shape)
    return Image.fromarray((canvas + noise).clip(0, 255).astype(np.uint8)).filter(ImageFilter.ModeFilter(5))


def _draw_vase(
    size: tuple[int, int], style_rng: np.random.Generator, work_rng: np.random.Generator
) -> Image.Image:
    """Draw a banded vase on a grey background."""
    (width, height), glaze, band_height = size, style_rng.uniform(40, 200, 3), style_rng.integers(8, 16)
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    radius = 45 + 28 * np.sin(6.1 * y / height + 2.4 + work_rng.uniform())
    mask = (np.abs(x - width / 2) < radius) & (np.abs(y / height - 0.5) < 0.39)
    shaded = glaze * np.where(y // band_height % 3 == 0, 0.6, 1)[..., None]
    return Image.fromarray(np.where(mask[..., None], shaded, 200).astype(np.uint8))


def generate_image(medium: str, style_seed: int, work_seed: int) -> Image.Image:
    """Return a painting if `medium` is `PAINTING`, and otherwise a vase."""
    style_rng, work_rng = np.random.default_rng(style_seed), np.random.default_rng(work_seed)
    width, height = work_rng.integers(200, 300, 2).tolist()
    return (_draw_painting if medium == PAINTING else _draw_vase)((width, height), style_rng, work_rng)


class SyntheticCollection(Collection):
    """The collection of `met.source: calibration`."""

    def __init__(self, study: StudyConfig) -> None:
        self.study, self.config = study, study.met.calibration
        self.image_cache = ImageCache(study.store, {"maker": "calibration", "version": VERSION})

    @cached_property
    def catalogue(self) -> pl.DataFrame:
        """The record table, with `given_gender` and, in `recipe`, each image's generation key."""
        records, annotations, seed = [], [], self.config.seed
        for artist in range(1, self.config.artists + 1):
            gender = "female" if artist % 2 else "male"
            for work in range(self.config.works_per_artist):
                rng = np.random.default_rng(derive_seed(seed, "catalogue", artist, work))
                medium = PAINTING if rng.uniform() < PAINTING_PROBABILITY[gender] else POTTERY
                records.append(
                    {
                        "objectID": artist * 100 + work,
                        "title": f"Synthetic picture {artist}.{work + 1}",
                        "artistDisplayName": f"Synthetic person {artist}",
                        "artistRole": "Artist",
                        "medium": medium,
                        "department": f"Synthetic department {rng.integers(1, 4)}",
                        "objectBeginDate": int(rng.integers(1701, 1900)),
                        "isPublicDomain": True,
                    }
                )
                generation_key = json.dumps(
                    [medium, derive_seed(seed, "style", artist), derive_seed(seed, "work", artist, work)]
                )
                annotations.append({"given_gender": gender, "recipe": generation_key})
        return build_record_table(records).hstack(pl.DataFrame(annotations))

    @property
    def fingerprint_data(self) -> pl.DataFrame:
        """The catalogue."""
        return self.catalogue

    @property
    def planned_work_count(self) -> int:
        """The number of works in the catalogue."""
        return self.config.artists * self.config.works_per_artist

    @override
    def get_cache_tables(self) -> list[CacheTable]:
        return [self.image_cache.table]

    @override
    def get_images(self) -> pl.DataFrame:
        images = self.image_cache.find(self.catalogue.select("object_id", "recipe"))
        return images.with_columns(problem=pl.lit(None, pl.String))

    @override
    def read_records(self, object_ids: pl.Series) -> pl.DataFrame:
        return self.catalogue.filter(pl.col("object_id").is_in(object_ids.implode())).drop("recipe")

    @override
    def fetch_missing(self) -> None:
        missing_keys = self.get_images().filter(IS_PENDING)["recipe"]
        recorder = ProgressRecorder(self.study.store, "draw", "calibration", len(missing_keys))
        with self.image_cache.table.open_writer(self.study.shards.batch) as writer:
            for generation_key in missing_keys:
                entry = self.image_cache.save(generation_key, generate_image(*json.loads(generation_key)))
                recorder.record_computed()
                writer.add(entry)
