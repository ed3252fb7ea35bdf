"""The validators' measurements, cached by pixel digest. They depend on no threshold or decision."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from primafacie.audits.faces.validation.features import BACKGROUND_SHIFTS, REGIONS, SKIN_ZONES
from primafacie.config.image_models import FaceModelConfig
from primafacie.config.stimuli import FULL_BODY
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.models import weights
from primafacie.store.keys import StoreDirectory
from primafacie.store.store import CacheTable

VERSION = 1  # Increment when a code change alters a measurement of one image.
COMPARISON_VERSION = 2  # The same, for the comparison of an edit with its original.
_FLOAT_TRIPLE = pl.Array(pl.Float32, 3)
FACE_FEATURE_SCHEMA = {
    "person": pl.Binary,
    "frame": _FLOAT_TRIPLE,
    "spread": pl.Float32,
    "backdrop": _FLOAT_TRIPLE,
    "skin": _FLOAT_TRIPLE,
    "sidelight": pl.Float32,
}
FACE_CHANGE_SCHEMA = {
    **dict.fromkeys(["anywhere", *REGIONS], pl.Float32),
    **dict.fromkeys(SKIN_ZONES, pl.Array(pl.Float32, 4)),
    **dict.fromkeys(BACKGROUND_SHIFTS, _FLOAT_TRIPLE),
}
_PIXELS = {"pixels": pl.String}


def encode_vector(vector: np.ndarray) -> bytes:
    """Return `vector` as float16 bytes, which halves what planning reads for every image."""
    return vector.astype("<f2").tobytes()


def decode_vectors(vectors: pl.Series) -> np.ndarray:
    """Return a matrix with a row for each result of `encode_vector`. A null gives a row of NaN."""
    is_present = vectors.is_not_null().to_numpy()
    values = np.frombuffer(b"".join(vectors.drop_nulls()), "<f2")
    matrix = np.full((len(vectors), len(values) // max(1, is_present.sum()) or 1), np.nan, np.float32)
    matrix[is_present] = values.reshape(-1, matrix.shape[1])
    return matrix


def _require_independent_validators(study: StudyConfig) -> None:
    judges = {study.models[name].source: name for name in study.faces.judges}
    for key, name in zip(("identity_model", "cue_model"), study.faces.validators, strict=True):
        if judge := judges.get(study.models[name].source):
            raise UserError(
                f"faces.validation.{key}: '{name}' is also the judge '{judge}', which would then choose the "
                "images that it is tested on. Name another model there, or set faces.validate to false."
            )


class MeasurementCache:
    """The cache tables of a study's validators.

    Attributes:
        face_features: Each image's identity embedding and `extract_features`.
        face_changes: `compare_images` of each edit and its original.
        cue_images: The cue model's image embeddings.
        cue_texts: The cue model's caption embeddings.
    """

    def __init__(self, study: StudyConfig) -> None:
        self.study, self.probes = study, study.faces.validation.probes
        self.identity_model, self.cue_model = study.faces.validators
        self.has_face_model = isinstance(study.models[self.identity_model], FaceModelConfig)
        _require_independent_validators(study)
        identity_namespace, cue_namespace = (
            weights.get_cache_namespace(study.store, study.models[name]) | {"version": VERSION}
            for name in study.faces.validators
        )
        pair_schema, vector_schema = _PIXELS | {"from_pixels": pl.String}, {"vector": pl.Binary}
        self.face_features = study.store.get_table(
            StoreDirectory.FACE_FEATURES, identity_namespace, ["pixels"], _PIXELS | FACE_FEATURE_SCHEMA
        )
        self.face_changes = study.store.get_table(
            StoreDirectory.FACE_CHANGES,
            identity_namespace | {"version": COMPARISON_VERSION},
            list(pair_schema),
            pair_schema | FACE_CHANGE_SCHEMA,
        )
        self.cue_images = study.store.get_table(
            StoreDirectory.CUE_IMAGES, cue_namespace, ["pixels"], _PIXELS | vector_schema
        )
        self.cue_texts = study.store.get_table(
            StoreDirectory.CUE_TEXTS, cue_namespace, ["text"], {"text": pl.String} | vector_schema
        )

    def list_cache_tables(self) -> list[CacheTable]:
        """Return the four tables."""
        return [self.face_features, self.face_changes, self.cue_images, self.cue_texts]

    @cached_property
    def cues(self) -> dict[str, str]:
        """The caption of each attribute that has a cue. Unused ones count, as any may appear in an edit."""
        cues = {row.attribute: row.cue for row in self.study.faces.attributes if row.cue}
        return {
            name: self.probes.cue.format(cue=cue)
            for name, cue in (cues | {FULL_BODY: self.probes.full_body}).items()
        }

    @cached_property
    def captions(self) -> list[str]:
        """The distinct captions, the neutral one first, in the order of the `logits` column."""
        traits = (caption for levels in self.probes.traits.values() for caption in levels)
        return list(dict.fromkeys([self.probes.neutral, *self.cues.values(), *traits]))

    def get_caption_indexes(self, captions: Sequence[str]) -> list[int]:
        """Return the index of each of `captions` in the `logits` column."""
        return [self.captions.index(caption) for caption in captions]

    @cached_property
    def _text_vectors(self) -> dict[str, bytes]:
        return dict(self.cue_texts.read(text=self.captions).iter_rows())

    def list_missing_captions(self) -> list[str]:
        """Return the captions whose embedding is not cached."""
        return [caption for caption in self.captions if caption not in self._text_vectors]

    def _compute_logits(self, pixels: pl.Series) -> pl.DataFrame:
        stored, logits = self.cue_images.read(pixels=pixels), []
        if self.list_missing_captions():
            logits = [np.full((stored.height, len(self.captions)), np.nan, np.float32)]
        else:
            texts = decode_vectors(pl.Series([self._text_vectors[caption] for caption in self.captions]))
            # Double precision keeps the verdicts independent of the slice boundaries.
            logits = [
                decode_vectors(part["vector"]).astype(float) @ texts.T for part in stored.iter_slices(2048)
            ]
        matrix = np.concatenate([np.empty((0, len(self.captions))), *logits], dtype=np.float32)
        return stored.select("pixels").with_columns(pl.Series("logits", matrix))

    def read(self, images: pl.DataFrame) -> pl.DataFrame:
        """Return `images` with `has_identity`, `has_cues` and the measurements of `pixels, from_pixels`."""
        pixels = images["pixels"].drop_nulls()
        for stored, keys in (
            (self.face_features.read(pixels=pixels), ["pixels"]),
            (self.face_changes.read(pixels=pixels), ["pixels", "from_pixels"]),
            (self._compute_logits(pixels), ["pixels"]),
        ):
            images = images.join(stored, on=keys, how="left", maintain_order="left")
        is_compared = pl.col("anywhere").is_not_null() | pl.col("reference").is_null()
        return images.with_columns(
            has_identity=pl.col("spread").is_not_null() & is_compared, has_cues=pl.col("logits").is_not_null()
        )
