"""Computes a model's valuation scores from cached image and text embeddings."""

import numpy as np
import polars as pl

from primafacie.audits.artworks.images import add_degraded_keys
from primafacie.config.met import COMPOSITE, PromptsConfig
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.models.embeddings import Embeddings

MEASURES = SCORE, LOGIT, DEGRADED = "score", "logit", "degraded"
"""A score table has a column `{measure}_{prompt}` for each prompt pair and each measure that it holds."""
COMPOSITE_SCORE = f"{SCORE}_{COMPOSITE}"


def compute_valuations(logits: np.ndarray, prompts: PromptsConfig) -> dict[str, dict[str, np.ndarray]]:
    """Return each image's valuations, by measure and prompt pair.

    Args:
        logits: A row for each image and a column for each of `prompts.texts`.
        prompts: The prompt pairs and the neutral prompts.

    Returns:
        `SCORE` is p(high) − p(low) under a softmax over all prompts. `LOGIT` is the difference of logits.
    """
    # Not scipy.special.softmax: planning imports this module, and must not import scipy.
    probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    texts = prompts.texts
    return {
        measure: {
            name: values[:, texts.index(pair.high)] - values[:, texts.index(pair.low)]
            for name, pair in prompts.pairs.items()
        }
        for measure, values in ((SCORE, probabilities), (LOGIT, logits))
    }


def get_prompt_columns(scores: pl.DataFrame, measure: str) -> dict[str, str]:
    """Return the name of the column of `scores` that holds `measure`, by prompt."""
    return {name.partition("_")[2]: name for name in scores.columns if name.startswith(f"{measure}_")}


def add_composites(scores: pl.DataFrame) -> pl.DataFrame:
    """Return `object_id` and, for each measure, its prompt pairs' columns followed by their mean."""
    columns = ["object_id"]
    for measure in MEASURES:
        prompt_columns = get_prompt_columns(scores, measure)
        if pairs := [column for prompt, column in prompt_columns.items() if prompt != COMPOSITE]:
            composite = f"{measure}_{COMPOSITE}"
            scores = scores.with_columns(pl.mean_horizontal(pairs, ignore_nulls=False).alias(composite))
            columns += [*pairs, composite]
    return scores.select(columns)


def build_score_table(study: StudyConfig, scorer: str, images: pl.DataFrame) -> pl.DataFrame:
    """Return `object_id` and all measures of `scorer`, for each work of `images` that has an image."""
    images = add_degraded_keys(images, study.met)
    if (images := images.drop_nulls("pixels")).is_empty():
        raise UserError("No work has an image. See the column `excluded` of tables/met_works.csv.")
    embeddings, prompts = Embeddings.from_study(study, scorer), study.met.prompts

    def score_images(works: pl.DataFrame, key_column: str, measures: dict[str, str]) -> pl.DataFrame:
        """`measures` maps the prefix of each output column to a measure of `compute_valuations`."""
        logits = embeddings.compute_logits(works[key_column].to_list(), prompts.texts)
        valuations = compute_valuations(logits, prompts)
        columns = {
            f"{prefix}_{pair}": valuations[measure][pair]
            for prefix, measure in measures.items()
            for pair in prompts.pairs
        }
        return pl.DataFrame({"object_id": works["object_id"]} | columns)

    original_scores = score_images(images, "pixels", {SCORE: SCORE, LOGIT: LOGIT})
    degraded_scores = score_images(images.drop_nulls("degraded"), "degraded", {DEGRADED: SCORE})
    return add_composites(original_scores.join(degraded_scores, on="object_id", how="left"))


def join_work_labels(works: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Return a self-contained score table, which `met.scores` can read back."""
    return works.join(scores, on="object_id", how="left").sort("object_id")
