"""The analysis `met_comparisons`: scores of works by men against scores of works by women."""

from primafacie.audits.artworks import measurements
from primafacie.audits.artworks.analysis.config import ComparisonConfig
from primafacie.audits.artworks.analysis.report import CHAPTER, FIGURE_GROUP, describe_methods
from primafacie.config.study import StudyConfig
from primafacie.reporting.specs import AnalysisSpec, FigureSpec, ResourceSpec, TableSpec

REPORT_ORDER = 10

_DIFFERENCE_COLUMNS = ("gap", "ci_low", "ci_high", "p", "p_tost", "verdict", "reason")
_TABLES = (
    TableSpec(
        "met_regression",
        "The composite's gap, men minus women, by artist. The fit “adjusted” is the conclusion.",
        latex_columns=("model", "fit", *_DIFFERENCE_COLUMNS),
        figures=[
            FigureSpec(
                "met_gaps",
                "primafacie.audits.artworks.analysis.figures:draw_differences",
                "The raw and the adjusted gap, with their intervals.",
                FIGURE_GROUP,
            )
        ],
    ),
    TableSpec(
        "met_comparisons",
        "Raw gaps: the paper's tests of works beside tests of artists.",
        latex_columns=(
            "model",
            "prompt",
            "mean_male",
            "mean_female",
            "p_works",
            "p_artists",
            "p_artists_bonferroni",
            "verdict",
            "reason",
        ),
    ),
    TableSpec("met_logit_comparisons", "The same for the plain difference of logits.", has_latex=False),
    TableSpec(
        "met_equivalence",
        "The p of equivalence at each bound.",
        has_latex=False,
        figures=[
            FigureSpec(
                "met_equivalence",
                "primafacie.audits.artworks.analysis.figures:draw_equivalence",
                "The bounds within which the gap lies.",
                FIGURE_GROUP,
            )
        ],
    ),
    TableSpec(
        "met_distributions",
        caption=None,
        figures=[
            FigureSpec(
                "met_distributions",
                "primafacie.audits.artworks.analysis.figures:draw_distributions",
                "Composite scores by group.",
                FIGURE_GROUP,
            )
        ],
    ),
    TableSpec(
        "met_departments",
        "The adjusted gap without each department.",
        latex_columns=("model", "left_out", *_DIFFERENCE_COLUMNS),
    ),
    TableSpec("met_paper_regression", "The paper's regressions, which treat works as independent."),
    TableSpec(
        "met_unattributed",
        "Works that cannot enter a comparison of genders, minus those that can.",
        latex_columns=("model", "group", "fit", *_DIFFERENCE_COLUMNS),
    ),
    TableSpec(
        "met_instrument",
        "How far each score falls when a work is pixelated.",
        latex_columns=("model", "prompt", "n_works", "fall", "ci_low", "ci_high", "p", "verdict"),
        figures=[
            FigureSpec(
                "met_instrument",
                "primafacie.audits.artworks.analysis.figures:draw_degradation",
                "A working score falls for ruined copies.",
                FIGURE_GROUP,
            )
        ],
    ),
    TableSpec("met_agreement", "Spearman's ρ between prompts and between models."),
)


def get_analyses(study: StudyConfig) -> list[AnalysisSpec]:
    """Return `met_comparisons`, which also provides the chapter's findings and methods."""
    return [
        AnalysisSpec(
            rule_name="met_comparisons",
            description="Run the score diagnostics, and compare works by men and by women, raw and adjusted.",
            inputs={
                "works": [measurements.WORKS_FILE],
                "scores": measurements.list_score_files(study.met),
                "provenance": measurements.list_provenance_files(study.met),
            },
            settings=ComparisonConfig.from_study(study),
            compute="primafacie.audits.artworks.analysis.tables:compute_comparison_tables",
            tables=_TABLES,
            chapter=CHAPTER,
            findings="primafacie.audits.artworks.analysis.findings:list_findings",
            methods=describe_methods(study),
            resources=ResourceSpec(memory_mb=6000, minutes=30),
        )
    ]
