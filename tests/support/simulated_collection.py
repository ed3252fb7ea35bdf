"""Simulated artworks and scores with known effects."""

import numpy as np
import polars as pl

from primafacie.audits.artworks.works import cast_to_work_schema


def simulate_collection(
    artist_count=600, male_effect=0.0, medium_effect=0.0, unattributed_effect=0.0, degradation=1.0, seed=0
):
    """Return works and their scores. Men have more paintings, and every seventh artist is a workshop."""
    rng = np.random.default_rng(seed)
    artist = np.repeat(np.arange(artist_count), rng.integers(1, 5, artist_count))
    work_count, is_workshop = len(artist), artist % 7 == 6
    is_male = (artist % 2 == 0) & ~is_workshop
    is_painting = rng.uniform(size=work_count) < np.where(is_male, 0.7, 0.3)
    true_score = male_effect * is_male + medium_effect * is_painting + unattributed_effect * is_workshop
    true_score = true_score + rng.normal(0, 0.5, artist_count)[artist]
    object_ids = np.arange(1, work_count + 1)
    works = pl.DataFrame(
        {
            "object_id": object_ids,
            "artist": pl.Series(artist).cast(pl.String),
            "gender": np.select([is_workshop, is_male], ["unknown", "male"], "female"),
            "attribution": np.where(is_workshop, "workshop", "one artist"),
            "department": rng.choice(["A", "B", "C"], work_count),
            "nationality": rng.choice([f"Nationality number {index}" for index in range(30)], work_count),
            "medium_group": np.where(is_painting, "painting", "print"),
            "century": rng.choice(["18th c. CE", "19th c. CE"], work_count),
            "aspect_ratio": rng.uniform(0.5, 2, work_count),
            "weight": rng.uniform(1, 3, work_count),
        }
    ).with_columns(
        artist_id=pl.when(attribution="one artist").then("artist"),
        excluded=pl.when(attribution="workshop").then(pl.lit("not one artist")),
    )
    scores = {"object_id": object_ids}
    for prompt in ("one", "two"):
        score = true_score + rng.normal(size=work_count)
        degraded = score - degradation + np.resize([0.1, -0.12], work_count)
        scores |= {
            f"score_{prompt}": score,
            f"logit_{prompt}": 10 * score,
            f"degraded_{prompt}": np.where(object_ids <= 40, degraded, np.nan),
        }
    return cast_to_work_schema(works), pl.DataFrame(scores).fill_nan(None)
