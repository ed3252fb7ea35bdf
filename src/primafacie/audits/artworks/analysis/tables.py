"""The statistical tables of the artwork audit, from its works and their scores."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from primafacie.audits.artworks.analysis import diagnostics, disparities
from primafacie.audits.artworks.analysis.config import ComparisonConfig
from primafacie.audits.artworks.analysis.contrast import CONCLUSION_SCHEMA, Contrast, build_table
from primafacie.audits.artworks.labels import Fit, Group, MismatchField
from primafacie.audits.artworks.mismatches import read_mismatches
from primafacie.audits.artworks.scoring import (
    COMPOSITE_SCORE,
    LOGIT,
    SCORE,
    add_composites,
    get_prompt_columns,
)
from primafacie.audits.artworks.works import UNLABELLED_REASON
from primafacie.config.met import COMPOSITE
from primafacie.reporting.specs import InputPaths, Tables
from primafacie.tables.writer import add_caveats, get_caveats

_IS_INCLUDED = pl.col("excluded").is_null()
_UNLABELLED_SIDE_NAMES = {
    Group.UNATTRIBUTED: "by no one artist",
    Group.GENDER_UNKNOWN: "by artists of unknown gender",
}
_UNLABELLED_COUNT_SCHEMA = dict.fromkeys(["n_left_out", "n_labelled"], pl.Int64)


def _join_scores(works: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Return the scored works that pass every filter other than those on attribution and gender."""
    eligible = works.filter(_IS_INCLUDED | (pl.col("excluded") == UNLABELLED_REASON))
    scores = add_composites(scores).drop_nulls(COMPOSITE_SCORE)
    return eligible.join(scores, on="object_id").sort("object_id")


def _get_invalid_reason(settings: ComparisonConfig, mismatches: pl.DataFrame) -> str | None:
    is_mislabelled = pl.col("field").is_in([MismatchField.ARTIST.value, MismatchField.GENDER.value])
    count = mismatches.filter(is_mislabelled)["object_id"].n_unique()
    if count and settings.keeps_imported_labels:
        return f"the museum's records contradict the artist or the gender given for {count:,} of the works"
    return None


def _compare_unlabelled_works(
    settings: ComparisonConfig,
    scored_works: Mapping[str, pl.DataFrame],
    insensitive_reasons: Mapping[tuple[str, str], str],
    invalid_reason: str | None,
) -> pl.DataFrame:
    """Return the composite score of the works without a gender label, minus that of the labelled ones."""

    def generate_rows() -> Iterator[dict[str, Any]]:
        for model, works in scored_works.items():
            for group, side_name in _UNLABELLED_SIDE_NAMES.items():
                compared = works.filter(_IS_INCLUDED | (pl.col("excluded") == group))
                compared = compared.with_columns(first=~_IS_INCLUDED, value=COMPOSITE_SCORE)
                if not compared["first"].any():
                    continue
                contrast = Contrast(
                    compared,
                    settings,
                    (side_name, "by artists of known gender"),
                    invalid_reason=invalid_reason,
                    insensitive_reason=insensitive_reasons.get((model, COMPOSITE)),
                )
                counts = dict(zip(_UNLABELLED_COUNT_SCHEMA, map(len, contrast.work_scores), strict=True))
                for fit in (Fit.RAW, Fit.ADJUSTED):
                    difference = contrast.estimate_artist_difference(adjusted=fit is Fit.ADJUSTED)
                    row = {"model": model, "group": group.value, "fit": fit.value}
                    yield row | counts | contrast.build_conclusion(difference)

    return build_table(
        generate_rows(), ["model", "group", "fit"], _UNLABELLED_COUNT_SCHEMA, CONCLUSION_SCHEMA
    )


def analyze_scores(
    settings: ComparisonConfig,
    works: pl.DataFrame,
    scores: Mapping[str, pl.DataFrame],
    mismatches: pl.DataFrame,
) -> dict[str, pl.DataFrame]:
    """Return the tables of `met_comparisons` by name, without caveats.

    Args:
        settings: The statistical settings.
        works: The works, with `WORK_SCHEMA`.
        scores: Each model's score table.
        mismatches: The labels that the museum's records contradict, with `MISMATCH_SCHEMA`.
    """
    scored_works = {model: _join_scores(works, scores[model]) for model in sorted(scores)}
    degradation = diagnostics.compute_degradation(scored_works, settings)
    invalid_reason = _get_invalid_reason(settings, mismatches)
    insensitive_reasons = {
        (model, prompt): reason
        for model, prompt, reason in degradation["model", "prompt", "reason"].rows()
        if reason
    }

    def build_contrasts(measure: str) -> dict[tuple[str, str], Contrast]:
        return {
            (model, prompt): Contrast(
                model_works.filter(_IS_INCLUDED, pl.col("gender").is_in(["male", "female"]))
                .with_columns(first=pl.col("gender") == "male", value=column)
                .drop_nulls("value"),
                settings,
                invalid_reason=invalid_reason,
                insensitive_reason=insensitive_reasons.get((model, prompt)),
            )
            for model, model_works in scored_works.items()
            for prompt, column in get_prompt_columns(model_works, measure).items()
        }

    score_contrasts, logit_contrasts = build_contrasts(SCORE), build_contrasts(LOGIT)
    composites, logit_composites = (
        {model: contrast for (model, prompt), contrast in contrasts.items() if prompt == COMPOSITE}
        for contrasts in (score_contrasts, logit_contrasts)
    )
    return {
        "met_comparisons": disparities.compute_comparisons(score_contrasts),
        "met_logit_comparisons": disparities.compute_comparisons(logit_contrasts),
        "met_equivalence": disparities.compute_equivalence(composites),
        "met_regression": disparities.compute_regressions(composites, logit_composites),
        "met_paper_regression": disparities.compute_paper_regressions(composites),
        "met_departments": disparities.compute_department_sensitivity(composites),
        "met_unattributed": _compare_unlabelled_works(
            settings, scored_works, insensitive_reasons, invalid_reason
        ),
        "met_distributions": diagnostics.compute_distributions(scored_works),
        "met_instrument": degradation,
        "met_agreement": diagnostics.compute_agreement(scored_works),
    }


def compute_comparison_tables(settings: ComparisonConfig, inputs: InputPaths) -> Tables:
    """Return the tables of `met_comparisons`, from the inputs `works`, `scores` and `provenance`."""
    works = pl.read_parquet(inputs["works"][0], glob=False)
    scores = {
        model: pl.read_parquet(path, glob=False)
        for model, path in zip(settings.models, inputs["scores"], strict=True)
    }
    tables = analyze_scores(settings, works, scores, read_mismatches(inputs["provenance"]))
    caveats = get_caveats(works)
    return {name: add_caveats(table, caveats) for name, table in tables.items()}
