"""The analyses `met_works` and `met_provenance`, which describe the works and read no score."""

from primafacie.audits.artworks import measurements
from primafacie.audits.artworks.analysis.config import ProvenanceConfig, RepresentationConfig
from primafacie.audits.artworks.analysis.report import CHAPTER, FIGURE_GROUP
from primafacie.config.study import StudyConfig
from primafacie.reporting.specs import AnalysisSpec, FigureSpec, TableSpec

REPORT_ORDER = 20

_TABLES = (
    TableSpec(
        "met_flow",
        "What each filter removes and leaves.",
        lists_exclusions=True,
        figures=[
            FigureSpec(
                "met_flow",
                "primafacie.audits.artworks.analysis.figures:draw_filter_flow",
                "The works left after each filter.",
                FIGURE_GROUP,
            )
        ],
    ),
    TableSpec(
        "met_representation",
        "Gender by century, department, medium and nationality.",
        has_latex=False,
        figures=[
            FigureSpec(
                "met_representation",
                "primafacie.audits.artworks.analysis.figures:draw_representation",
                "Whose works there are.",
                FIGURE_GROUP,
            )
        ],
    ),
    TableSpec("met_works", "Every record, with the reason for any exclusion.", lists_exclusions=True),
)
_PROVENANCE_TABLE = TableSpec(
    "met_provenance", "Each label that the museum's record contradicts.", lists_exclusions=True
)


def get_analyses(study: StudyConfig) -> list[AnalysisSpec]:
    """Return `met_works`, and `met_provenance` if imported labels are checked against the museum's."""
    works = AnalysisSpec(
        rule_name="met_works",
        description="Publish every record, the count left after each filter, and each group's proportion.",
        inputs={"works": [measurements.WORKS_FILE], "frame": [measurements.FRAME_FILE]},
        settings=RepresentationConfig.from_study(study),
        compute="primafacie.audits.artworks.analysis.work_tables:compute_work_tables",
        tables=_TABLES,
        chapter=CHAPTER,
    )
    provenance = AnalysisSpec(
        rule_name="met_provenance",
        description="Publish each mismatch between the score tables' labels and the museum's records.",
        inputs={"provenance": [measurements.PROVENANCE_FILE]},
        settings=ProvenanceConfig(),
        compute="primafacie.audits.artworks.analysis.work_tables:compute_provenance_tables",
        tables=[_PROVENANCE_TABLE],
        chapter=CHAPTER,
    )
    return [works, provenance] if study.met.checks_provenance else [works]
