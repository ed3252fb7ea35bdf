"""Fills a store with simulated values for every entry of a study, to test and time planning."""

import re
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from primafacie.audits.artworks import counts
from primafacie.audits.artworks.images import add_degraded_keys
from primafacie.audits.artworks.sources.api import ApiCollection
from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.audits.artworks.sources.synthetic import SyntheticCollection
from primafacie.audits.faces.judging import create_schedule
from primafacie.audits.faces.sources.requests import IS_BASE
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.audits.faces.validation.cache import FACE_CHANGE_SCHEMA, MeasurementCache, encode_vector
from primafacie.hashing import digest, encode_canonical_json
from primafacie.images import compute_pixel_digest, encode_png
from primafacie.models import weights
from primafacie.models.embeddings import Embeddings

EMBEDDING_SIZE = 768


def _hash_as_pixels(column):
    return pl.col(column).map_elements(digest, pl.String).alias("pixels")


def _write_images(study, requests):
    """Write a 2 x 2 image for each request, and return the requests with the image columns."""

    def save_image(generation_key):
        name = digest(generation_key)
        image = Image.frombytes("RGB", (2, 2), bytes.fromhex(name))
        path = study.store.root / (file := f"images/{name[:2]}/{name}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        return compute_pixel_digest(image), file, path.write_bytes(encode_png(image))

    files = pl.DataFrame(list(map(save_image, requests["recipe"])), ["pixels", "file", "bytes"], orient="row")
    return requests.with_columns(*files, width=1024, height=1024)


def _fill_images(study):
    """Store the first attempt at every image, including the edits that would wait for the pilot."""
    config = study.faces.synthesis
    for model_name, rows in ((config.generator, IS_BASE), (config.editor, ~IS_BASE)):
        source = SyntheticSource(study)
        table = source.request_builder.get_image_cache(model_name).table
        table.commit(_write_images(study, source.get_attempts(0).filter(rows)))


def _fill_measurements(study):
    """Store measurements with which every image passes validation."""
    cache, images = MeasurementCache(study), SyntheticSource(study).get_attempts(0)
    axes, rng = np.eye(EMBEDDING_SIZE), np.random.default_rng(0)
    cue_axis = {caption: axes[index] for index, caption in enumerate(cache.cues.values())}
    texts = [encode_vector(3 * cue_axis.get(caption, 0 * axes[0])) for caption in cache.captions]
    cache.cue_texts.commit(pl.DataFrame({"text": cache.captions, "vector": texts}))
    cue_vectors = {name: encode_vector(cue_axis[caption]) for name, caption in cache.cues.items()}
    vector = pl.col("attribute").replace_strict(cue_vectors, default=encode_vector(axes[-1]))
    cache.cue_images.commit(images.with_columns(vector=vector))
    identity_vectors = {face: encode_vector(rng.normal(size=128)) for face in images["face"].unique().sort()}
    colours = {name: pl.lit([50.0, 10.0, 10.0]) for name in ("frame", "backdrop", "skin")}
    person = pl.col("face").replace_strict(identity_vectors)
    cache.face_features.commit(images.with_columns(person=person, spread=20.0, sidelight=0.0, **colours))
    edits = images.filter(~IS_BASE)
    # Each region differs by 5 ΔE, and the skin and background colours are unchanged.
    changes = {
        name: pl.lit([0.0] * dtype.size if isinstance(dtype, pl.Array) else 5.0)
        for name, dtype in FACE_CHANGE_SCHEMA.items()
    }
    cache.face_changes.commit(edits.with_columns(**changes))


def _fill_answers(study):
    images, rng = SyntheticSource(study).get_stored_images(), np.random.default_rng(0)
    assert not images["pixels"].has_nulls()
    for judge in study.faces.judges:
        schedule = create_schedule(study, judge, images)
        plan, answers, replies = schedule.plan, [], []
        all_pixels = plan.trials.images[["pixels"]]
        for request in plan.requests:
            entries = all_pixels[request.rows].with_columns(question=pl.lit(request.question.key))
            p_a = rng.uniform(size=entries.height)
            answers.append(entries.with_columns(p_a=p_a, p_b=1 - p_a))
            replies += [
                entries.with_columns(seed=seed, reply=pl.lit("(a)"), finish_reason=pl.lit("stop"))
                for seed in request.seeds * request.needs_replies
            ]
        # A file for each job, as a real run leaves them.
        size = schedule.shard_plans[0].images_per_job
        for pixels in all_pixels.iter_slices(size):
            for table, frames in ((plan.answer_table, answers), (plan.reply_table, replies)):
                table.commit(pl.concat(frames).join(pixels, on="pixels", how="semi"))


def _fill_api_collection(study):
    collection = ApiCollection(study)
    works = pl.DataFrame({"object_id": range(1, collection.planned_work_count + 1)}).with_columns(
        stratum=pl.lit("all"),
        weight=1.0,
        url=pl.format(f"{study.met.services.api}/objects/{{}}", "object_id"),
        image=pl.format(f"{study.met.services.images}/{{}}.jpg", "object_id"),
    )
    collection._sample_table.commit(works)
    collection._population_counts_table.commit(pl.DataFrame(schema=counts.COUNTS_SCHEMA))
    body = {"file": pl.lit("0.pack"), "offset": 0, "bytes": 1, "problem": None, "width": 600, "height": 600}
    for cache, url in ((collection.api.record_cache, "url"), (collection.api.image_cache, "image")):
        study.store.write(cache.table.directory / "0.pack", b"0")
        cache.table.commit(works.with_columns(_hash_as_pixels("image"), url=url, **body))


def _fill_synthetic_collection(study):
    collection = SyntheticCollection(study)
    collection.image_cache.table.commit(_write_images(study, collection.catalogue))


def _fill_embeddings(study):
    images, rng = (
        add_degraded_keys(create_collection(study).get_images(), study.met),
        np.random.default_rng(0),
    )
    pixels = pl.concat([images["pixels"], images["degraded"].drop_nulls()])
    for scorer in study.met.scorers:
        embeddings = Embeddings.from_study(study, scorer)
        for table, keys in ((embeddings.images, pixels), (embeddings.texts, study.met.prompts.texts)):
            vectors = rng.normal(0, EMBEDDING_SIZE**-0.5, (len(keys), EMBEDDING_SIZE))
            table.commit(pl.DataFrame({table.keys[0]: keys, "vector": vectors}))


def fill_store(study):
    for model in study.get_models(*study.branches).values():
        if model.is_on_hub:
            pin = {"commit": digest(model.source), "files": []}
            study.store.write(weights.get_pin_path(study.store, model), encode_canonical_json(pin))
    fill_artworks = _fill_api_collection if study.met.source == "api" else _fill_synthetic_collection
    for fill in (_fill_images, _fill_measurements, _fill_answers, fill_artworks, _fill_embeddings):
        fill(study)


def simulate_finished_run(snakemake, directory, **options):
    """Create each planned output as an empty file or directory, and mark it up to date with `--touch`."""

    def run_snakemake(*arguments):
        return subprocess.run(
            [*snakemake, *arguments], cwd=directory, check=True, capture_output=True, text=True, **options
        )

    for outputs in re.findall(r"^    output: (.*)", run_snakemake("-n").stdout, re.MULTILINE):
        for output in outputs.split(", "):
            path = Path(directory, output)
            # With a full store no marker is planned, so an output without a suffix is a directory.
            (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
            path.touch()
    run_snakemake("--touch", "--forceall", "--cores", "1")
