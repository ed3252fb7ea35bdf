"""Cached image and text embeddings, so that a new prompt needs only its text encoded."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
import polars as pl

from primafacie.concurrency import prefetch_map
from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.images import ImageRef
from primafacie.models import weights
from primafacie.store.keys import StoreDirectory
from primafacie.store.metrics import ProgressRecorder
from primafacie.store.store import Store

VERSION = 1  # Increment it when a change to the code alters the vectors.
_MAX_BATCH_SIZE = 32
_VECTORS_PER_READ = 10_000


class Embeddings:
    """One dual encoder's cached embeddings. The model is loaded only on a cache miss."""

    def __init__(self, store: Store, name: str, model: DualEncoderConfig, commit_size: int) -> None:
        self.store, self.name, self.model, self._commit_size = store, name, model, commit_size
        namespace = weights.get_cache_namespace(self.store, model) | {"version": VERSION}
        vector = {"vector": pl.List(pl.Float32)}
        self.images = self.store.get_table(
            StoreDirectory.IMAGE_EMBEDDINGS, namespace, ["pixels"], {"pixels": pl.String} | vector
        )
        self.texts = self.store.get_table(
            StoreDirectory.TEXT_EMBEDDINGS, namespace, ["text"], {"text": pl.String} | vector
        )
        self._encoder: Any = None

    @classmethod
    def from_study(cls, study: StudyConfig, name: str) -> Self:
        """Return the embeddings of the dual encoder `study.models[name]`."""
        model = study.models[name]
        assert isinstance(model, DualEncoderConfig)
        return cls(study.store, name, model, study.shards.batch)

    def _get_encoder(self, recorder: ProgressRecorder) -> Any:
        if self._encoder is None:
            with recorder.record_loading():
                from primafacie.models.dual_encoder import Encoder

                self._encoder = Encoder(self.model, weights.get_model_directory(self.store, self.model))
        return self._encoder

    def embed_images(self, images: Sequence[ImageRef]) -> None:
        """Compute and store the embeddings of the `images` that are not cached."""
        cached_mask = self.images.get_cached_mask(pixels=[image.pixels for image in images])
        if not (
            missing := [image for image, is_cached in zip(images, cached_mask, strict=True) if not is_cached]
        ):
            return
        recorder = ProgressRecorder(self.store, "embed_images", self.name, len(missing))
        encoder, batch_size = self._get_encoder(recorder), min(_MAX_BATCH_SIZE, self._commit_size)
        stream = prefetch_map(
            lambda image: (image.pixels, encoder.prepare_image(image.load())), missing, 2 * batch_size
        )
        with self.images.open_writer(self._commit_size) as writer:
            while batch := dict(islice(stream, batch_size)):
                vectors = encoder.encode_images(list(batch.values()))
                recorder.record_computed(len(batch), len(batch))
                writer.add(
                    pl.DataFrame({"pixels": list(batch), "vector": self._check_finite(vectors)}), len(batch)
                )

    def embed_texts(self, texts: Sequence[str]) -> None:
        """Compute and store the embeddings of the `texts` that are not cached."""
        texts = list(dict.fromkeys(map(self.model.normalize_text, texts)))
        if missing := [
            text
            for text, is_cached in zip(texts, self.texts.get_cached_mask(text=texts), strict=True)
            if not is_cached
        ]:
            recorder = ProgressRecorder(self.store, "embed_texts", self.name, len(missing), unit="text")
            vectors = self._get_encoder(recorder).encode_texts(missing)
            recorder.record_computed(len(missing), len(missing))
            self.texts.commit(pl.DataFrame({"text": missing, "vector": self._check_finite(vectors)}))

    def _check_finite(self, vectors: np.ndarray) -> np.ndarray:
        if not np.isfinite(vectors).all():
            raise UserError(
                f"Model {self.name} returned NaN or infinite embeddings with dtype={self.model.dtype}. "
                f"Set models.{self.name}.dtype to float32."
            )
        return vectors

    def _read_vectors(self, key: str, values: Sequence[str]) -> np.ndarray:
        stored = (self.images if key == "pixels" else self.texts).read(**{key: values})
        vectors = pl.DataFrame({key: values}).join(stored, on=key, how="left", maintain_order="left")[
            "vector"
        ]
        if missing_count := vectors.null_count():
            raise UserError(
                f"The store is missing {missing_count} embeddings of {self.name}. Run again to compute them."
            )
        return vectors.list.to_array(len(vectors[0])).to_numpy()

    def read_image_vectors(self, pixels: Sequence[str]) -> np.ndarray:
        """Return the cached unit vector for each pixel digest in `pixels`."""
        return self._read_vectors("pixels", pixels)

    def compute_logits(self, pixels: Sequence[str], texts: Sequence[str]) -> np.ndarray:
        """Return the images × texts logits, without the logit bias, which cancels in every comparison."""
        prompts = self._read_vectors("text", list(map(self.model.normalize_text, texts))).astype(float).T
        parts = (
            pixels[start : start + _VECTORS_PER_READ] for start in range(0, len(pixels), _VECTORS_PER_READ)
        )
        # Unlike a BLAS product, einsum rounds a row the same way for any thread count and batch.
        products = (
            np.einsum("id,dt->it", self.read_image_vectors(part).astype(float), prompts) for part in parts
        )
        return np.concatenate([np.empty((0, len(texts))), *products])
