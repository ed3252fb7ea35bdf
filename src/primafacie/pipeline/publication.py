"""The files that publish a study's analyses: figures, LaTeX tables, captions and the report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from primafacie.config.study import StudyConfig
from primafacie.pipeline.fingerprint import compute_fingerprint
from primafacie.reporting.chapters import build_chapters
from primafacie.reporting.specs import AnalysisSpec, FigureSpec

# A findings function may read any other setting.
_SETTINGS_NOT_IN_REPORT = {"results_dir", "store_dir", "cluster", "network", "shards", "models"}


@dataclass(frozen=True)
class CaptionedFile:
    """A figure or table in `snakemake --report`.

    Attributes:
        caption_path: The file that the rule `report` writes `caption` to.
        category: The title of its chapter.
        subcategory: `Figures` or `Tables`.
    """

    path: Path
    caption_path: Path
    caption: str
    category: str
    subcategory: str


class Publication:
    """The inputs, outputs and params of the rules in `publication.smk`.

    Attributes:
        table_paths: The CSV file of every table.
        figure_paths: The PNG file of every figure.
        figure_groups: For each `FigureSpec.group`, its figures with the names of their tables.
        latex_tables: The tables that are also written as LaTeX.
        gallery_inputs: The files that the report's galleries read.
    """

    def __init__(self, study: StudyConfig, analyses: Sequence[AnalysisSpec]) -> None:
        self._study, self.chapters = study, build_chapters(analyses)
        tables = [table for analysis in analyses for table in analysis.tables]
        self.table_paths = self.get_paths("tables", (table.name for table in tables), "csv")
        self.figure_groups: dict[str, list[tuple[str, FigureSpec]]] = {}
        for table in tables:
            for figure in table.figures:
                self.figure_groups.setdefault(figure.group, []).append((table.name, figure))
        figure_names = (figure.name for table in tables for figure in table.figures)
        self.figure_paths = self.get_paths("figures", figure_names, "png")
        # Without figures and galleries, whose code would count in the fingerprint of `latex_tables`.
        self.latex_tables = [
            replace(table, figures=(), gallery=None)
            for table in tables
            if table.caption and table.has_latex and not table.lists_exclusions
        ]
        self.gallery_inputs = [
            study.results / path
            for table in tables
            if table.gallery
            for paths in table.gallery.inputs.values()
            for path in paths
        ]
        self.captioned_files = [
            CaptionedFile(
                study.results / directory / f"{spec.name}.{suffix}",
                study.results / "captions" / f"{spec.name}.{suffix}.rst",
                spec.caption or "",
                chapter.title,
                directory.title(),
            )
            for chapter in self.chapters
            for directory, suffix, specs in (
                ("figures", "png", chapter.figures),
                ("tables", "csv", chapter.tables),
            )
            for spec in specs
        ]

    def get_paths(self, directory: str, names: Iterable[str], suffix: str) -> list[Path]:
        """Return `results_dir/{directory}/{name}.{suffix}` for each distinct name."""
        return [self._study.results / directory / f"{name}.{suffix}" for name in dict.fromkeys(names)]

    def compute_report_fingerprint(self) -> str:
        """Return the fingerprint of the settings that the report can show."""
        study = self._study
        models = {
            name: (type(model).__name__, model.source, model.revision)
            for name, model in study.get_models(*study.branches).items()
        }
        return compute_fingerprint(study.model_dump(mode="json", exclude=_SETTINGS_NOT_IN_REPORT), models)
