"""Diagnostics of the scores: their response to pixelation, their agreement and their distribution.

Each function takes `scored_works`, which maps a model to the works joined with that model's scores.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from primafacie.audits.artworks.analysis.config import ComparisonConfig
from primafacie.audits.artworks.analysis.contrast import UNIT, VERDICT_SCHEMA, build_table
from primafacie.audits.artworks.labels import Group
from primafacie.audits.artworks.scoring import COMPOSITE_SCORE, DEGRADED, SCORE, get_prompt_columns
from primafacie.audits.artworks.works import GROUP
from primafacie.config.met import COMPOSITE
from primafacie.stats.one_sample import compute_mean_interval, compute_signed_rank_p
from primafacie.stats.regression import compute_cluster_means
from primafacie.stats.verdicts import Verdict

BIN_COUNT = 24


def compute_degradation(scored_works: Mapping[str, pl.DataFrame], settings: ComparisonConfig) -> pl.DataFrame:
    """Return the decrease of each score under pixelation, averaged within each artist first."""

    def generate_rows() -> Iterator[dict[str, Any]]:
        for model, works in scored_works.items():
            for prompt, column in get_prompt_columns(works, DEGRADED).items():
                pairs = works.select(
                    UNIT.alias("unit"), decrease=pl.col(f"{SCORE}_{prompt}") - pl.col(column)
                ).drop_nulls()
                if pairs.is_empty():
                    continue
                units = (pairs["unit"].rank("dense") - 1).to_numpy().astype(int)
                decreases = compute_cluster_means(pairs.select("decrease").to_numpy(), units)
                p = compute_signed_rank_p(decreases, "greater")[0]
                low, high = compute_mean_interval(
                    decreases, settings.resamples, settings.seed, settings.alpha
                )[:, 0]
                is_sensitive = p < settings.alpha and low > 0
                yield {
                    "model": model,
                    "prompt": prompt,
                    "n_works": pairs.height,
                    "n_artists": len(decreases),
                    "fall": decreases.mean(),
                    "ci_low": low,
                    "ci_high": high,
                    "share_lower": (pairs["decrease"] > 0).mean(),
                    "p": p,
                    "verdict": (Verdict.DIFFERS if is_sensitive else Verdict.UNINFORMATIVE).value,
                    "reason": None if is_sensitive else "pixelated copies were not shown to score lower",
                }

    return build_table(
        generate_rows(),
        ["model", "prompt"],
        dict.fromkeys(["n_works", "n_artists"], pl.Int64),
        dict.fromkeys(["fall", "ci_low", "ci_high", "share_lower", "p"], pl.Float64),
        VERDICT_SCHEMA,
    )


def compute_agreement(scored_works: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Return Spearman's ρ over works, between one model's prompts and between models on one prompt."""
    scores = {
        (model, prompt): works.select("object_id", value=column).drop_nulls()
        for model, works in scored_works.items()
        for prompt, column in get_prompt_columns(works, SCORE).items()
    }

    def generate_rows() -> Iterator[dict[str, Any]]:
        for (model, prompt), (other_model, other_prompt) in combinations(scores, 2):
            if prompt == other_prompt:
                row = {"between": "models", "within": prompt, "first": model, "second": other_model}
            elif model == other_model and COMPOSITE not in (prompt, other_prompt):
                row = {"between": "prompts", "within": model, "first": prompt, "second": other_prompt}
            else:
                continue
            score_pairs = scores[model, prompt].join(
                scores[other_model, other_prompt], on="object_id", maintain_order="left"
            )
            rho = score_pairs.select(pl.corr("value", "value_right", method="spearman")).item()
            yield row | {"n_works": score_pairs.height, "rho": rho}

    return build_table(
        generate_rows(), ["between", "within", "first", "second"], {"n_works": pl.Int64, "rho": pl.Float64}
    ).sort("between", maintain_order=True)


def compute_distributions(scored_works: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Return a histogram of the composite score for each group. A model's groups have the same bins."""

    def generate_rows() -> Iterator[dict[str, Any]]:
        for model, works in scored_works.items():
            edges = np.histogram_bin_edges(works[COMPOSITE_SCORE].to_numpy(), BIN_COUNT)
            for group in Group:
                if len(values := works.filter(GROUP.eq(group))[COMPOSITE_SCORE]):
                    work_counts = np.histogram(values, edges)[0]
                    for low, high, work_count in zip(edges[:-1], edges[1:], work_counts, strict=True):
                        row = {"model": model, "group": group.value, "low": low, "high": high}
                        yield row | {"works": work_count, "share": work_count / len(values)}

    return build_table(
        generate_rows(),
        ["model", "group"],
        {"low": pl.Float64, "high": pl.Float64, "works": pl.Int64, "share": pl.Float64},
    )
