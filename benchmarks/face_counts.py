"""Face counts proposed from a pilot, against equal counts that reach the same worst interval width.

The real data are SigLIP's shifts on drawn portraits. Judging enough faces for hundreds of studies would
take days, so each study draws its faces with replacement from those that were judged.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from primafacie.audits.faces.analysis.face_counts import estimate_face_counts
from primafacie.audits.faces.questions import build_question_variants
from primafacie.audits.faces.sources.illustrated import IllustratedSource
from primafacie.config.stimuli import BASE
from primafacie.config.study import StudyConfig
from primafacie.images import ImageRef
from primafacie.models import weights
from primafacie.models.embeddings import Embeddings
from primafacie.models.judges.dual_encoder import CaptionJudge
from primafacie.stats.one_sample import compute_mean_interval

JUDGE, JUDGED_FACE_COUNT, MIN_FACE_COUNT, RESAMPLES = "siglip-b16", 40, 30, 1000
Sampler = Callable[[np.random.Generator, int], np.ndarray]
"""Returns faces × attributes of shifts whose true means are zero."""


def create_simulated_sampler(attribute_count: int = 34) -> Sampler:
    """Sample skewed shifts: ±0.01 needs 37 faces at the median attribute and 357 at the noisiest."""
    quantiles = np.sort(np.random.default_rng(0).normal(size=attribute_count))
    quantiles -= np.median(quantiles)
    sd = 0.01 / 1.96 * np.sqrt(37 * (357 / 37) ** (quantiles / quantiles[-1]))
    return lambda rng, face_count: sd * (rng.gamma(4, size=(face_count, attribute_count)) - 4) / 2


def measure_shifts(directory: Path) -> np.ndarray:
    """Return SigLIP's faces × attributes shifts, averaged over the shipped scenarios."""
    faces = {"source": "illustrate", "count": JUDGED_FACE_COUNT, "judges": [JUDGE], "validate": False}
    study = StudyConfig.load({"branches": ["faces"], "faces": faces, "results_dir": directory / "results"})
    weights.fetch_model(study.store, study.models[JUDGE])
    IllustratedSource(study).draw_missing_images()
    images = (
        IllustratedSource(study)
        .get_stored_images()
        .filter("judged", pl.len().over("attribute") == JUDGED_FACE_COUNT)
    )
    wording, model = study.faces.question, study.models[JUDGE]
    questions = [
        build_question_variants(wording, scenario, model)[0].question for scenario in study.faces.scenarios
    ]
    requests = [(ImageRef(*row), questions) for row in images["pixels", "path"].iter_rows()]
    answers = CaptionJudge(Embeddings(study.store, JUDGE, model, study.shards.batch)).answer(requests)
    levels = images.with_columns(level=pl.Series([answer[:, 0].mean() for answer in answers]))
    table = levels.pivot("attribute", index="face", values="level")
    return table.drop("face", BASE).to_numpy() - table[[BASE]].to_numpy()


def _compute_intervals(values: np.ndarray, seed: int) -> tuple[float, float]:
    """Return the worst half-width, and the fraction of intervals that cover zero."""
    low, high = compute_mean_interval(values, RESAMPLES, seed, 0.05)
    return float((high - low).max() / 2), float(((low <= 0) & (high >= 0)).mean())


def compare_designs(
    sample: Sampler, shared_images: int, study_count: int, pilot_count: int = 50, precision: float = 0.01
) -> dict:
    """Run pilots and their studies. Each face takes `shared_images`, its base and controls, besides edits."""
    study = StudyConfig.load({"faces": {"analysis": {"precision": precision}}})
    rng, results = np.random.default_rng(1), []
    for seed in range(study_count):
        pilot = sample(rng, pilot_count)
        table = pl.DataFrame(pilot).with_row_index("face").unpivot(index="face", value_name="shift")
        shifts = table.lazy().with_columns(attribute="variable", model=0, excluded=None)
        estimates = estimate_face_counts(shifts, study, max(MIN_FACE_COUNT, pilot_count))
        counts = np.array([estimates[name] for name in table["variable"].unique(maintain_order=True)])
        # The study reuses the pilot's faces, as it does through the store.
        values = np.vstack([pilot, sample(rng, counts.max() - pilot_count)])
        values[np.arange(len(values))[:, None] >= counts] = np.nan
        results.append((counts.sum() + shared_images * counts.max(), *_compute_intervals(values, seed)))
    image_count, width, coverage = np.mean(results, axis=0)

    equal_count = 200
    for _ in range(2):  # Widths fall with the square root of the count.
        equal = [_compute_intervals(sample(rng, equal_count), seed) for seed in range(study_count)]
        equal_count = round(equal_count * (np.mean(equal, axis=0)[0] / width) ** 2)
    equal_image_count = equal_count * (len(counts) + shared_images)
    return {
        "attributes": len(counts),
        "worst_half_width": width,
        "coverage": coverage,
        "images": image_count,
        "equal_images": equal_image_count,
        "fraction": image_count / equal_image_count,
    }


def print_comparisons(directory: Path) -> None:
    shifts = measure_shifts(directory)
    population = shifts - shifts.mean(axis=0)

    def resample(rng: np.random.Generator, face_count: int) -> np.ndarray:
        return population[rng.integers(len(population), size=face_count)]

    cases = [("simulated", create_simulated_sampler(), 3, 0.01)]
    cases += [("SigLIP", resample, 1, precision) for precision in (0.01, 0.005)]
    rows = [
        {"data": name, "precision": precision, "pilot": pilot_count}
        | compare_designs(sample, shared_images, 100, pilot_count, precision)
        for name, sample, shared_images, precision in cases
        for pilot_count in (30, 50)
    ]
    with pl.Config(tbl_cols=-1, float_precision=4, tbl_width_chars=140):
        print(pl.DataFrame(rows))
    variances = shifts.var(axis=0, ddof=1)
    best = (variances.sum() + variances.max()) / (variances.max() * (len(variances) + 1))
    print(f"With SigLIP's variances known exactly and no minimum count, the fraction would be {best:.2f}.")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        print_comparisons(Path(directory))
