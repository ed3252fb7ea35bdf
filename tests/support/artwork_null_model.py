"""A null model: the published scores with their true artists, and a random gender for each artist."""

from pathlib import Path

import numpy as np
import polars as pl

from primafacie.audits.artworks.analysis.config import ComparisonConfig
from primafacie.audits.artworks.analysis.contrast import UNIT, Contrast
from primafacie.audits.artworks.scoring import COMPOSITE_SCORE, add_composites
from primafacie.audits.artworks.sources.directory import read_records
from primafacie.audits.artworks.sources.score_tables import read_scores
from primafacie.audits.artworks.works import build_work_table
from primafacie.config.study import StudyConfig
from primafacie.stats.regression import estimate_permuted_difference
from primafacie.stats.two_sample import run_mann_whitney


def load_published_contrast(data_directory: Path, model: str, resample_count: int) -> Contrast:
    """Return all 743 works on the first side, each attributed to the name that the museum lists first."""
    met = {"gender_sources": ["met"], "first_listed": True}
    study = StudyConfig.load({"branches": ["met"], "met": met, "statistics": {"resamples": resample_count}})
    scores = add_composites(read_scores(data_directory / f"met-published/{model}_scores.csv"))
    records = read_records(data_directory / "met-records", scores["object_id"])
    works = build_work_table(study, records.with_columns(problem=pl.lit(None, pl.String)))
    works = works.join(scores, on="object_id").with_columns(value=COMPOSITE_SCORE, first=True)
    return Contrast(works.sort("object_id"), ComparisonConfig.from_study(study))


def compute_rejection_rates(
    contrast: Contrast, female_fraction: float, draw_count: int, injected_d: float = 0
) -> dict[str, float]:
    """Return each test's rejection rate, with men's scores raised by `injected_d` standard deviations."""
    artists = contrast.works.select(UNIT.rank("dense") - 1).to_series().to_numpy()
    values, rng, p_values = contrast.works["value"].to_numpy(), np.random.default_rng(0), []
    scores, _, covariates = contrast.compute_artist_means(adjusted=True)
    for seed in range(draw_count):
        is_male = rng.permutation(len(scores)) >= round(female_fraction * len(scores))
        effect = injected_d * values.std() * is_male
        differences = [
            estimate_permuted_difference(scores + effect, is_male, columns, contrast.settings.resamples, seed)
            for columns in (covariates, covariates[:, :0])
        ]
        work_scores, is_by_man = values + effect[artists], is_male[artists]
        p_works = run_mann_whitney(work_scores[is_by_man], work_scores[~is_by_man])[1]
        p_values.append([*(difference.p if difference else 1 for difference in differences), p_works])
    rates = (np.array(p_values) < contrast.settings.alpha).mean(axis=0)
    return dict(zip(["adjusted", "raw", "works"], rates.tolist(), strict=True))
