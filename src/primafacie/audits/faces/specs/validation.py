"""The tables and figures that report whether each edit changed only its attribute."""

from primafacie.audits.faces.validation.checks import resolve_thresholds
from primafacie.audits.faces.validation.settings import ValidationTableSettings
from primafacie.config.study import StudyConfig
from primafacie.reporting.specs import AnalysisSpec, FigureSpec, TableSpec

REPORT_ORDER = 30
_RATE_COLUMNS = ("n_images", "n_passed", "pass_rate", "ci_low", "ci_high")
_TABLES = (
    TableSpec(
        "faces_validation_checks",
        "What each check found in the images in use.",
        figures=[
            FigureSpec(
                "faces_validation_checks",
                "primafacie.audits.faces.validation.figures:draw_check_outcomes",
                "What each check found.",
                group="validation",
            )
        ],
    ),
    TableSpec(
        "faces_pass_by_attribute",
        "Pass rates by attribute.",
        latex_columns=("attribute", *_RATE_COLUMNS),
        figures=[
            FigureSpec(
                "faces_pass_by_attribute",
                "primafacie.audits.faces.validation.figures:draw_attribute_pass_rates",
                "The share of each attribute's images that passed.",
                group="validation",
            )
        ],
    ),
    TableSpec(
        "faces_pass_by_group",
        "Pass rates of the edits by demographic group, with a test that they differ.",
        latex_columns=("demographic", "group", *_RATE_COLUMNS, "q", "n_identity_not_measurable"),
        figures=[
            FigureSpec(
                "faces_pass_by_group",
                "primafacie.audits.faces.validation.figures:draw_group_pass_rates",
                "The share of each demographic group's edits that passed.",
                group="validation",
            )
        ],
    ),
    TableSpec(
        "faces_pass_by_attribute_and_group", "Each attribute's pass rate in each group.", has_latex=False
    ),
    TableSpec(
        "faces_validation", "Every image's verdict, with its reason and its scores.", lists_exclusions=True
    ),
)


def _describe_methods(study: StudyConfig) -> dict[str, str]:
    faces = study.faces
    thresholds = ", ".join(
        f"{name} {value:g}" for name, value in resolve_thresholds(study) if value is not None
    )
    methods = {
        "Validators": "Identity by {}; cues, age, body type and expression by {}".format(*faces.validators),
        "Validation thresholds": (
            f"{thresholds}. Any others are calibrated for each attribute, and are in faces_pass_by_attribute."
        ),
    }
    if faces.source == "synthesize":
        methods["Synthesis"] = (
            f"Bases by {faces.synthesis.generator} and edits by {faces.synthesis.editor}, "
            f"with up to {faces.synthesis.retries} retries of a failed edit"
        )
    return methods


def get_analyses(study: StudyConfig) -> list[AnalysisSpec]:
    """Return the analysis `validation_tables`, if the study validates its images."""
    if not study.faces.is_validated:
        return []
    return [
        AnalysisSpec(
            rule_name="validation_tables",
            description="Each image's verdict, and the pass rates by check, attribute and demographic group.",
            inputs={"attempts": ["faces/attempts.parquet"], "images": ["faces/images.parquet"]},
            settings=ValidationTableSettings(
                alpha=study.statistics.alpha,
                min_faces=study.statistics.min_faces,
                caveats=tuple(study.get_caveats("faces")),
            ),
            compute="primafacie.audits.faces.validation.pass_rates:compute_tables",
            tables=_TABLES,
            chapter="Faces: did each edit change one thing?",
            findings="primafacie.audits.faces.validation.findings:list_findings",
            methods=_describe_methods(study),
        )
    ]
