"""Groups the declarations of analyses into the chapters of the report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from primafacie.reporting.specs import AnalysisSpec, FigureSpec, TableSpec


@dataclass(frozen=True)
class Chapter:
    """All that the report shows of the analyses with one `chapter`, without their settings.

    Attributes:
        tables: Those with a caption, including the ones that list exclusions.
        findings: `module:function` of each function that returns some of its findings.
    """

    title: str
    tables: Sequence[TableSpec]
    figures: Sequence[FigureSpec]
    findings: Sequence[str]
    methods: Mapping[str, str]


def _build_chapter(title: str, analyses: Sequence[AnalysisSpec]) -> Chapter:
    tables = [table for analysis in analyses for table in analysis.tables]
    return Chapter(
        title,
        sorted((table for table in tables if table.caption), key=attrgetter("sort_index")),
        sorted((figure for table in tables for figure in table.figures), key=attrgetter("sort_index")),
        list(dict.fromkeys(analysis.findings for analysis in analyses if analysis.findings)),
        {heading: text for analysis in analyses for heading, text in analysis.methods.items()},
    )


def build_chapters(analyses: Iterable[AnalysisSpec]) -> list[Chapter]:
    """Return one chapter for each title, in the order of first appearance."""
    analyses_by_title: dict[str, list[AnalysisSpec]] = {}
    for analysis in analyses:
        analyses_by_title.setdefault(analysis.chapter, []).append(analysis)
    return [_build_chapter(title, members) for title, members in analyses_by_title.items()]
