"""Runs the face effect analyses in process, and checks their outputs."""

import pkgutil

import polars as pl

from primafacie.audits.faces.analysis.judgment_table import read_judgment_table
from primafacie.audits.faces.analysis.settings import PAIRED_FILES
from primafacie.audits.faces.specs.effects import get_analyses
from primafacie.audits.faces.terminology import TERMINOLOGY
from primafacie.config.study import StudyConfig
from primafacie.paired.panel import Panel
from primafacie.paired.shifts import compute_paired_shifts
from primafacie.pipeline.analysis import get_table_paths, run_analysis
from primafacie.reporting.latex import render_latex_table
from primafacie.stats.verdicts import Verdict
from primafacie.tables.writer import read_output_table

GRID = {"gender": ["male", "female"], "region": ["north", "south", "east"]}


class AnalysisRunner:
    """Does what the rule `paired_shifts` and the effect analyses do, for a DataFrame or a `JudgmentSet`."""

    def __init__(self, directory):
        self.directory = directory
        self.configure()

    def configure(self, **faces):
        faces = {"source": "judgments", "judgments": "judgments.parquet"} | faces
        config = {"branches": ["faces"], "faces": faces, "statistics": {"resamples": 1000}}
        self.study = StudyConfig.load(config)
        self.specs = get_analyses(self.study)
        self.attribute_settings, self.scenario_settings, self.demographic_settings = (
            spec.settings for spec in self.specs
        )

    def _compute_shifts(self, judgments):
        if isinstance(judgments, pl.DataFrame):
            judgments.write_parquet(path := self.directory / "judgments.parquet")
            judgments = read_judgment_table(path)
        return compute_paired_shifts(judgments, TERMINOLOGY)

    def build_panel(self, judgments):
        return Panel(self._compute_shifts(judgments), self.attribute_settings.paired)

    def write_tables(self, judgments):
        paired_paths = {name: self.directory / path for name, path in PAIRED_FILES.items()}
        paired_paths["shifts"].parent.mkdir(parents=True, exist_ok=True)
        self._compute_shifts(judgments).write(paired_paths)
        paths = {}
        for spec in self.specs:
            run_analysis(spec, self.directory)
            paths |= get_table_paths(spec, self.directory)
        return paths

    def compute_tables(self, judgments):
        return {name: read_output_table(path) for name, path in self.write_tables(judgments).items()}

    def compute_table_bytes(self, judgments):
        return {name: path.read_bytes() for name, path in self.write_tables(judgments).items()}


def get_row(table, **keys):
    [row] = table.filter(**keys).to_dicts()
    return row


def check_publishable(runner, judgments):
    """Assert that every row has a number or a reason, and that the findings and the LaTeX render."""
    tables = runner.compute_tables(judgments)
    for name, table in tables.items():
        if "verdict" in table and table.height:
            not_estimable = table.filter(verdict=Verdict.NOT_ESTIMABLE.value)
            assert not_estimable["reason"].null_count() == 0, name
            columns = [column for column in ("sbs", "k", "p", "estimate", "ratio") if column in table]
            assert all(not_estimable[column].is_null().all() for column in columns), name
    findings = []
    for analysis in runner.specs:
        findings += pkgutil.resolve_name(analysis.findings)(runner.study, tables)
        for spec in analysis.tables:
            assert "nan" not in render_latex_table(spec, tables[spec.name]).split("$")
    assert not any(word in finding.text for finding in findings for word in ("None", "+nan", " nan"))
    return tables, findings
