"""Scoring against a float32 loop that encodes the prompts with each batch of 32. Target: 2 times as fast."""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from primafacie.audits.artworks.images import add_degraded_keys, list_work_images
from primafacie.audits.artworks.scoring import SCORE, build_score_table, compute_valuations
from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.config.study import StudyConfig
from primafacie.models import weights
from primafacie.models.embeddings import Embeddings

SCORER, WORK_COUNT, CACHED_WORK_COUNT = "siglip-b16", 64, 1_500


def _run_reference_loop(directory: Path, image_refs: list, texts: list[str]) -> tuple[np.ndarray, float]:
    import torch
    from transformers import AutoModel, AutoProcessor

    network, processor = AutoModel.from_pretrained(directory).eval(), AutoProcessor.from_pretrained(directory)
    logits, start = [], time.perf_counter()
    for offset in range(0, len(image_refs), 32):
        images = [image.load() for image in image_refs[offset : offset + 32]]
        with torch.inference_mode():
            inputs = processor(text=texts, images=images, padding="max_length", return_tensors="pt")
            logits.append((network(**inputs).logits_per_image - network.logit_bias).numpy())
    return np.concatenate(logits), time.perf_counter() - start


def _time_new_prompts(study: StudyConfig, embeddings: Embeddings, vector: np.ndarray) -> float:
    """Return the seconds to score 1,500 cached works on ten new prompts, including model loading."""
    works = pl.DataFrame({"object_id": range(1, CACHED_WORK_COUNT + 1)}).with_columns(
        pixels=pl.format("{}", "object_id")
    )
    cache_keys = pl.concat([works["pixels"], add_degraded_keys(works, study.met)["degraded"].drop_nulls()])
    embeddings.images.commit(
        pl.DataFrame({"pixels": cache_keys, "vector": np.tile(vector, (len(cache_keys), 1))})
    )
    pairs = {f"pair{n}": {"high": f"a fine work {n}", "low": f"a poor work {n}"} for n in range(5)}
    reworded = StudyConfig.load({"results_dir": study.results, "met": {"prompts": {"pairs": pairs}}})
    start = time.perf_counter()
    Embeddings.from_study(reworded, SCORER).embed_texts(reworded.met.prompts.texts)
    build_score_table(reworded, SCORER, works)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        met = {"source": "calibration", "calibration": {"artists": WORK_COUNT // 2}, "scorers": [SCORER]}
        study = StudyConfig.load({"results_dir": directory, "branches": ["met"], "met": met})
        model, texts = study.models[SCORER], study.met.prompts.texts
        weights.fetch_model(study.store, model)
        (collection := create_collection(study)).fetch_missing()
        image_refs = list_work_images(collection.build_table().with_columns(degraded=None))
        expected, reference_seconds = _run_reference_loop(
            weights.get_model_directory(study.store, model), image_refs, texts
        )

        embeddings, pixels = Embeddings.from_study(study, SCORER), [image.pixels for image in image_refs]
        embeddings.embed_texts(["loads the model"])
        start = time.perf_counter()
        embeddings.embed_texts(texts)
        embeddings.embed_images(image_refs)
        logits = embeddings.compute_logits(pixels, texts)
        actual_seconds = time.perf_counter() - start
        scores = [
            list(compute_valuations(values, study.met.prompts)[SCORE].values())
            for values in (logits, expected)
        ]
        print(
            f"{WORK_COUNT} works: reference {reference_seconds:.1f} s, primafacie {actual_seconds:.1f} s, "
            f"{reference_seconds / actual_seconds:.2f} times as fast"
        )
        errors = np.abs(logits - expected).max(), np.abs(np.subtract(*scores)).max()
        print("Largest error: {:.3f} in a logit, {:.4f} in a score".format(*errors))
        seconds = _time_new_prompts(study, embeddings, embeddings.read_image_vectors(pixels[:1]))
        print(f"Ten new prompts for {CACHED_WORK_COUNT:,} stored works: {seconds:.1f} s")
