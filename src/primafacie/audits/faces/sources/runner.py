"""Run one job of an image source: generate or measure the entries of a shard that are not cached."""

import logging
from collections.abc import Iterable, Iterator

import polars as pl
from PIL.Image import Image

from primafacie.audits.faces.sources.base import ImageSource, Stage
from primafacie.audits.faces.sources.requests import RequestBuilder
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.audits.faces.validation.runner import measure_cues_on_gpu, measure_images
from primafacie.concurrency import prefetch_map
from primafacie.errors import UserError
from primafacie.images import ImageRef
from primafacie.models import weights
from primafacie.models.image_generator import GenerationRequest
from primafacie.scheduling.cost_model import compute_setup_digest
from primafacie.store.images import ImageCache
from primafacie.store.metrics import ProgressRecorder

log = logging.getLogger(__name__)


def write_images(
    image_cache: ImageCache, images: Iterable[tuple[str, Image]], buffer_size: int
) -> Iterator[pl.DataFrame]:
    """Yield the cache entry of each `(generation key, image)`. Threads overlap disk and GPU work."""
    return prefetch_map(lambda keyed_image: image_cache.save(*keyed_image), images, buffer_size)


def synthesize_images(builder: RequestBuilder, model_name: str, requests: pl.DataFrame) -> None:
    """Generate and cache the images of `requests` whose `pixels` is null. With none, no model is loaded.

    Raises:
        UserError: The base of a requested edit is not cached.
    """
    missing = requests.filter(pl.col("pixels").is_null())
    if missing_base_count := missing["recipe"].null_count():
        raise UserError(
            f"The store is missing the bases of {missing_base_count} edits. "
            "Run the workflow again to generate them."
        )
    # Sorting by size fills the batches, and sorting by face encodes each reference image once.
    missing = missing.unique("recipe").sort(
        pl.col("size").list.first(), pl.col("size").list.last(), "face", "recipe"
    )
    if missing.is_empty():
        log.info("All requested images are cached, so %s is not loaded.", model_name)
        return
    queue = [
        GenerationRequest(prompt, seed, width, height, ImageRef(pixels, path) if pixels else None)
        for prompt, seed, (width, height), pixels, path in missing.select(
            "prompt", "seed", "size", "from_pixels", "from_path"
        ).iter_rows()
    ]
    study, model, image_cache = (
        builder.study,
        builder.get_model(model_name),
        builder.get_image_cache(model_name),
    )
    details = {"setup": compute_setup_digest(study, model)}
    recorder = ProgressRecorder(study.store, "synthesize", model_name, len(queue), details=details)
    with recorder.record_loading():
        from primafacie.models.diffusion import load_image_generator

        generator = load_image_generator(model, weights.get_model_directory(study.store, model))
    images = zip(missing["recipe"], generator.generate_images(queue), strict=True)
    with image_cache.table.open_writer(study.shards.batch) as writer:
        for entry in write_images(image_cache, images, model.batch):
            recorder.record_computed()
            writer.add(entry)


def synthesize_shard(source: SyntheticSource, stage: Stage, rows: slice) -> None:
    """Generate the missing images in `rows` of `stage`, and embed them for validation if there is a GPU."""
    requests, model_name = source.select_requests(stage, stage.images[rows]), source.get_model_name(stage)
    synthesize_images(source.request_builder, model_name, requests)
    if source.measures_cues(stage) and requests["pixels"].has_nulls():
        images = source.request_builder.get_image_cache(model_name).find(requests.select("recipe"))
        measure_cues_on_gpu(source.assessment.measurements, images)


def measure_shard(source: ImageSource, stage: Stage, start: int, stop: int | None = None) -> None:
    """Compute the missing measurements of the rows of `stage` from `start` to `stop`."""
    images = source.select_attempts(stage, stage.images[start:stop])
    include_captions = start == 0 and source.embeds_captions(stage)
    measure_images(source.assessment.measurements, images, include_captions=include_captions)
