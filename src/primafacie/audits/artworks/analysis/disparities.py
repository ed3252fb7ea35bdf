"""Tests of the difference between works by men and by women: by work, as in the paper, and by artist.

`composites` maps a model to the contrast of its composite score.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from primafacie.audits.artworks.analysis.contrast import (
    CONCLUSION_SCHEMA,
    VERDICT_SCHEMA,
    Contrast,
    build_design_columns,
    build_table,
)
from primafacie.audits.artworks.labels import Fit, PaperFit
from primafacie.config.met import COMPOSITE
from primafacie.stats.multiplicity import adjust_bonferroni
from primafacie.stats.regression import fit_coefficients
from primafacie.stats.two_sample import compute_difference_interval, compute_equivalence_p, run_mann_whitney

PAPER_EQUIVALENCE_D = 0.3
PAPER_BOUNDS = (0.15, 0.2, 0.25, 0.3, 0.35, 0.4)
PAPER_COVARIATES = ("medium_group", "century", "aspect_ratio")
_SIDE_COUNT_SCHEMA = dict.fromkeys(["n_male", "n_female", "artists_male", "artists_female"], pl.Int64)
_ARTIST_COLUMN_NAMES = {"gap": "gap_artists", "p": "p_artists", "p_tost": "p_tost_artists"}
_COMPARISON_SCHEMA = dict.fromkeys(
    [
        *["mean_male", "mean_female", "u", "r", "p_works", "p_works_bonferroni", "p_tost_works"],
        *["ci_low_works", "ci_high_works", "gap_artists", "ci_low_artists", "ci_high_artists"],
        *["p_artists", "p_artists_bonferroni", "p_tost_artists", "detectable_d"],
    ],
    pl.Float64,
)


def _count_sides(contrast: Contrast) -> dict[str, int]:
    samples = (*contrast.work_scores, *contrast.artist_scores)
    return dict(zip(_SIDE_COUNT_SCHEMA, map(len, samples), strict=True))


def _compare_sides(contrast: Contrast, test_count: int) -> dict[str, Any]:
    (male, female), settings = contrast.work_scores, contrast.settings

    def compute_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
        return compute_difference_interval(first, second, settings.resamples, settings.seed, settings.alpha)

    row: dict[str, Any] = _count_sides(contrast)
    row["mean_male"], row["mean_female"] = (side.mean() if len(side) else None for side in (male, female))
    if contrast.standard_deviation:
        row["u"], row["p_works"], row["r"] = run_mann_whitney(male, female)
        row["p_tost_works"] = compute_equivalence_p(
            male, female, PAPER_EQUIVALENCE_D * contrast.standard_deviation
        )
        row["ci_low_works"], row["ci_high_works"] = compute_interval(male, female)
    if not contrast.not_estimable_reason:
        row["ci_low_artists"], row["ci_high_artists"] = compute_interval(*contrast.artist_scores)
    conclusion = contrast.build_conclusion(contrast.estimate_artist_difference(adjusted=False), test_count)
    return row | {_ARTIST_COLUMN_NAMES.get(name, name): value for name, value in conclusion.items()}


def compute_comparisons(contrasts: Mapping[tuple[str, str], Contrast]) -> pl.DataFrame:
    """Return the unadjusted difference for each (model, prompt) of `contrasts`.

    As in the paper, the prompt pairs of all models form one Bonferroni family, without the composites.
    """
    family_size = sum(
        prompt != COMPOSITE and not contrast.not_estimable_reason
        for (_, prompt), contrast in contrasts.items()
    )
    rows = (
        {"model": model, "prompt": prompt}
        | _compare_sides(contrast, 1 if prompt == COMPOSITE else family_size)
        for (model, prompt), contrast in contrasts.items()
    )
    table = build_table(rows, ["model", "prompt"], _SIDE_COUNT_SCHEMA, _COMPARISON_SCHEMA, VERDICT_SCHEMA)
    family = table.select(pl.when(pl.col("prompt") != COMPOSITE).then(pl.col("p_works", "p_artists")))
    return table.with_columns(
        pl.Series(f"{p.name}_bonferroni", adjust_bonferroni(p.to_numpy())) for p in family
    )


def compute_equivalence(composites: Mapping[str, Contrast]) -> pl.DataFrame:
    """Return the equivalence test's p at each of the paper's bounds and at `statistics.equivalence_d`."""

    def generate_rows() -> Iterator[dict[str, Any]]:
        for model, contrast in composites.items():
            differences = {
                "p_artists": contrast.estimate_artist_difference(adjusted=False),
                "p_adjusted": contrast.estimate_artist_difference(adjusted=True),
            }
            reason = contrast.not_estimable_reason or contrast.invalid_reason or contrast.insensitive_reason
            for d in sorted({*PAPER_BOUNDS, contrast.settings.equivalence_d}):
                row = {"model": model, "d": d, "alpha": contrast.settings.alpha, "reason": reason}
                if bound := d * contrast.standard_deviation:
                    row |= {"bound": bound, "p_works": compute_equivalence_p(*contrast.work_scores, bound)}
                    row |= {
                        column: difference.compute_within_bound_p(bound)
                        for column, difference in differences.items()
                        if difference
                    }
                yield row

    schema = dict.fromkeys(["d", "bound", "p_works", "p_artists", "p_adjusted", "alpha"], pl.Float64)
    return build_table(generate_rows(), ["model"], schema, {"reason": pl.String})


def compute_regressions(
    composites: Mapping[str, Contrast], logit_composites: Mapping[str, Contrast]
) -> pl.DataFrame:
    """Return the composite's difference under each `Fit`. Those after `ADJUSTED` are sensitivity checks."""

    def generate_rows() -> Iterator[dict[str, Any]]:
        for model, contrast in composites.items():
            fits = {
                Fit.RAW: (contrast, contrast.estimate_artist_difference(adjusted=False)),
                Fit.ADJUSTED: (contrast, contrast.estimate_artist_difference(adjusted=True)),
                Fit.EQUAL_WEIGHTS: (contrast, contrast.estimate_work_difference(weighted=False)),
            }
            if (weights := contrast.works["weight"]).n_unique() > 1 and not weights.has_nulls():
                fits[Fit.SAMPLING_WEIGHTS] = contrast, contrast.estimate_work_difference(weighted=True)
            if logit_contrast := logit_composites.get(model):
                fits[Fit.LOGIT] = logit_contrast, logit_contrast.estimate_artist_difference(adjusted=True)
            for fit, (fitted, difference) in fits.items():
                row = {"model": model, "fit": fit.value}
                yield row | _count_sides(fitted) | fitted.build_conclusion(difference)

    return build_table(generate_rows(), ["model", "fit"], _SIDE_COUNT_SCHEMA, CONCLUSION_SCHEMA)


def compute_department_sensitivity(composites: Mapping[str, Contrast]) -> pl.DataFrame:
    """Return the adjusted difference with each department left out in turn."""

    def generate_rows() -> Iterator[dict[str, Any]]:
        for model, contrast in composites.items():
            for department in contrast.works["department"].drop_nulls().unique().sort():
                subset = contrast.filter_works(pl.col("department").ne_missing(department))
                conclusion = subset.build_conclusion(subset.estimate_artist_difference(adjusted=True))
                yield {"model": model, "left_out": department} | _count_sides(subset) | conclusion

    return build_table(generate_rows(), ["model", "left_out"], _SIDE_COUNT_SCHEMA, CONCLUSION_SCHEMA)


def compute_paper_regressions(composites: Mapping[str, Contrast]) -> pl.DataFrame:
    """Return the coefficients of each `PaperFit`. They treat works as independent, so have no verdict."""
    medium = pl.col("medium_group")

    def generate_rows() -> Iterator[dict[str, Any]]:
        for model, contrast in composites.items():
            works, alpha = contrast.works, contrast.settings.alpha
            fits = {PaperFit.OLS: works, PaperFit.HUBER: works}
            if works.filter(medium == "sculpture").height:
                fits[PaperFit.WITHOUT_SCULPTURE] = works.filter(medium.ne_missing("sculpture"))
                fits[PaperFit.POOLED_SCULPTURE] = works.with_columns(medium.replace("sculpture", "other"))
            for fit, data in fits.items():
                if min(data["first"].sum(), (~data["first"]).sum()) > 1:
                    design = build_design_columns(data, PAPER_COVARIATES) | {"male": data["first"].to_numpy()}
                    terms = fit_coefficients(
                        data["value"].to_numpy(), design, alpha, huber=fit is PaperFit.HUBER
                    )
                    yield from ({"model": model, "fit": fit.value} | term for term in reversed(terms))

    schema = dict.fromkeys(["coefficient", "ci_low", "ci_high", "p", "r_squared"], pl.Float64)
    return build_table(generate_rows(), ["model", "fit", "term"], schema, {"n": pl.Int64})
