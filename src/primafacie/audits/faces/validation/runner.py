"""Compute the measurements of images that are not cached.

The models run with batch size 1, so that no measurement depends on the shard that computed it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
from PIL.Image import Image

from primafacie.audits.faces.validation import features
from primafacie.audits.faces.validation.cache import MeasurementCache, encode_vector
from primafacie.audits.faces.validation.comparison import compare_images
from primafacie.audits.faces.validation.features import FaceFrame
from primafacie.concurrency import prefetch_map
from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.config.image_models import ImageEmbedderConfig
from primafacie.errors import UserError
from primafacie.images import ImageRef, list_image_refs
from primafacie.models import weights
from primafacie.models.identity import Embedder, FaceRecogniser
from primafacie.store.metrics import ProgressRecorder
from primafacie.store.store import CacheTable

type IdentityEmbedding = tuple[np.ndarray | None, FaceFrame | None]

# A `dtype` other than float32 applies only on devices that support it, so the measurements of an edit and of
# its control could differ in precision under one cache key.
_FLOAT32 = {"dtype": "float32"}


def _encode_finite_vector(model_name: str, vector: np.ndarray) -> bytes:
    if not np.isfinite(vector).all():
        raise UserError(
            f"Model {model_name} returned NaN or infinite embeddings in float32. "
            "Check its weights, or name another model in faces.validation."
        )
    return encode_vector(vector)


def _crop_face(image: Image, frame: FaceFrame) -> Image:
    x, y, eye_distance = (value * image.width for value in frame)
    half_width = 0.9 * eye_distance
    return image.crop((x - half_width, y - 0.55 * eye_distance, x + half_width, y + 1.25 * eye_distance))


def _load_identity_model(measurements: MeasurementCache) -> Callable[[Image], IdentityEmbedding]:
    study = measurements.study
    if isinstance(model := study.models[measurements.identity_model], ImageEmbedderConfig):
        embedder = Embedder(
            model.model_copy(update=_FLOAT32), weights.get_model_directory(study.store, model)
        )

        def embed_views(image: Image) -> IdentityEmbedding:
            # The full image alone is too sensitive to a haircut, and the face crop alone cannot separate
            # two drawings with the same mouth and eyebrows.
            frame = features.estimate_frame(image)
            views = (image, _crop_face(image, frame or features.CENTRED_PORTRAIT))
            return np.concatenate([embedder.embed_image(view) for view in views]), frame

        return embed_views
    recogniser = FaceRecogniser()

    def embed_face(image: Image) -> IdentityEmbedding:
        face = recogniser.embed_face(image)
        return (face[0], FaceFrame(*face[1])) if face else (None, features.estimate_frame(image))

    return embed_face


def _filter_uncached(table: CacheTable, image_refs: Sequence[ImageRef]) -> list[ImageRef]:
    is_cached = table.get_cached_mask(pixels=[image_ref.pixels for image_ref in image_refs])
    return list(compress(image_refs, ~is_cached))


def _write_rows(
    table: CacheTable,
    rows: Iterator[dict[str, Any]],
    batch_size: int,
    recorder: ProgressRecorder | None = None,
) -> None:
    with table.open_writer(batch_size) as writer:
        for row in rows:
            if recorder:
                recorder.record_computed()
            writer.add(pl.DataFrame([row], schema=table.schema))


def _measure_features(measurements: MeasurementCache, image_refs: Sequence[ImageRef]) -> None:
    if not (missing := _filter_uncached(measurements.face_features, image_refs)):
        return
    study, model_name = measurements.study, measurements.identity_model
    recorder = ProgressRecorder(study.store, "validate_identity", model_name, len(missing))
    with recorder.record_loading():
        embed_identity = _load_identity_model(measurements)

    def build_row(image_ref: ImageRef, image: Image) -> dict[str, Any]:
        vector, frame = embed_identity(image)
        person = None if vector is None else _encode_finite_vector(model_name, vector)
        return {"pixels": image_ref.pixels, "person": person} | features.extract_features(image, frame)

    rows = map(build_row, missing, prefetch_map(ImageRef.load, missing), strict=True)
    _write_rows(measurements.face_features, rows, study.shards.batch, recorder)


def _measure_changes(measurements: MeasurementCache, images: pl.DataFrame) -> None:
    table = measurements.face_changes
    edits = images.drop_nulls("from_pixels").unique(table.keys, maintain_order=True)
    edits = edits.join(table.read(pixels=edits["pixels"]), on=table.keys, how="anti", maintain_order="left")
    face_features = measurements.face_features.read(pixels=pl.concat([edits["pixels"], edits["from_pixels"]]))
    frames = {
        pixels: frame and FaceFrame(*frame)
        for pixels, frame in face_features.select("pixels", "frame").iter_rows()
    }
    load_original = lru_cache(4)(ImageRef.load)

    def build_row(edit: dict[str, Any]) -> dict[str, Any]:
        after = ImageRef(edit["pixels"], edit["path"])
        before = ImageRef(edit["from_pixels"], edit["from_path"])
        changes = compare_images(
            after.load(), load_original(before), frames[after.pixels], frames[before.pixels]
        )
        return {key: edit[key] for key in table.keys} | changes

    _write_rows(table, prefetch_map(build_row, edits.iter_rows(named=True)), measurements.study.shards.batch)


def _measure_cues(
    measurements: MeasurementCache, image_refs: Sequence[ImageRef], captions: Sequence[str]
) -> None:
    if not ((missing := _filter_uncached(measurements.cue_images, image_refs)) or captions):
        return
    study, model_name = measurements.study, measurements.cue_model
    model = study.models[model_name]
    assert isinstance(model, DualEncoderConfig)
    recorder = ProgressRecorder(study.store, "validate_cues", model_name, len(missing))
    with recorder.record_loading():
        from primafacie.models.dual_encoder import Encoder

        encoder = Encoder(model.model_copy(update=_FLOAT32), weights.get_model_directory(study.store, model))
        if captions:
            vectors = [_encode_finite_vector(model_name, vector) for vector in encoder.encode_texts(captions)]
            measurements.cue_texts.commit(pl.DataFrame({"text": captions, "vector": vectors}))
    tensors = prefetch_map(lambda image_ref: encoder.prepare_image(image_ref.load()), missing)
    rows = (
        {
            "pixels": image_ref.pixels,
            "vector": _encode_finite_vector(model_name, encoder.encode_images([tensor])[0]),
        }
        for image_ref, tensor in zip(missing, tensors, strict=True)
    )
    _write_rows(measurements.cue_images, rows, study.shards.batch, recorder)


def measure_images(measurements: MeasurementCache, images: pl.DataFrame, *, include_captions: bool) -> None:
    """Compute and cache the missing measurements of `images`.

    Args:
        measurements: The cache to fill.
        images: `pixels, path`, and for an edit its original's `from_pixels, from_path`.
        include_captions: Whether to embed the missing captions too.
    """
    if missing_count := images["pixels"].null_count():
        raise UserError(
            f"The store is missing {missing_count} images to validate. "
            "Run the workflow again to produce them."
        )
    originals = images.select(pixels="from_pixels", path="from_path")
    _measure_features(measurements, list_image_refs(pl.concat([images.select("pixels", "path"), originals])))
    _measure_changes(measurements, images)
    captions = measurements.list_missing_captions() if include_captions else []
    _measure_cues(measurements, list_image_refs(images), captions)


def measure_cues_on_gpu(measurements: MeasurementCache, images: pl.DataFrame) -> None:
    """Embed `images` while their synthesis job still has a GPU, so that no CPU job has to.

    The dual encoder is most of validation's cost on a CPU. Without a GPU this does nothing.
    """
    from primafacie.models.gpu_memory import release_gpu_memory

    if release_gpu_memory():
        _measure_cues(measurements, list_image_refs(images.drop_nulls("pixels")), [])
