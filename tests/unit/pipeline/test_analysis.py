"""How an `AnalysisSpec` is run, published and fingerprinted."""

import polars as pl
import pytest
from pydantic import BaseModel, Field

from primafacie.pipeline.analysis import run_analysis
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.freshness import OutputTracker
from primafacie.pipeline.publication import Publication
from primafacie.reporting.specs import AnalysisSpec, FigureSpec, TableSpec
from primafacie.tables.writer import read_output_table


class ScaleConfig(BaseModel):
    factor: int = Field(2, repr=False, exclude=True)
    names: frozenset[str] = frozenset()


def scale_values(settings, inputs):
    return {"scaled": pl.read_csv(inputs["values"]) * settings.factor}


def create_spec(*tables, chapter="First", **fields):
    compute = f"{__name__}:scale_values"
    return AnalysisSpec(
        "scale", "", {"values": ["values.csv"]}, ScaleConfig(), compute, tables, chapter, **fields
    )


def test_an_analysis_writes_its_tables_and_names_a_declared_table_that_it_did_not_return(tmp_path):
    (tmp_path / "values.csv").write_text("value\n21\n")
    with pytest.raises(ValueError, match=r"returned the tables \['scaled'\], without \['other'\]"):
        run_analysis(create_spec(TableSpec("scaled", None), TableSpec("other", None)), tmp_path)
    assert not (tmp_path / "tables").exists()
    run_analysis(create_spec(TableSpec("scaled", None)), tmp_path)
    assert read_output_table(tmp_path / "tables/scaled.csv").rows() == [(42,)]


def test_every_field_of_the_settings_counts_in_the_fingerprint_even_if_hidden(make_study, tmp_path):
    study = make_study()
    tracker = OutputTracker(WorkflowContext(study), study.results, tmp_path)

    def compute_fingerprint(**values):
        return tracker.build_spec("pass", {"settings": ScaleConfig(**values)}, [], []).fingerprint

    assert compute_fingerprint(factor=3) != compute_fingerprint() == compute_fingerprint(factor=2)
    assert compute_fingerprint(names=["a", "b"]) == compute_fingerprint(names=["b", "a"])


def test_analyses_with_one_title_share_a_chapter_and_an_uncaptioned_table_shows_only_its_figure(make_study):
    figure = FigureSpec("curve", "module:draw", "A curve.", "group")
    analyses = [
        create_spec(TableSpec("points", None, figures=[figure]), TableSpec("late", "L."), findings="a:find"),
        create_spec(TableSpec("excluded", "E.", lists_exclusions=True), chapter="Second"),
        create_spec(TableSpec("early", "E.", has_latex=False, sort_index=0), findings="a:find"),
    ]
    publication = Publication(make_study(), analyses)
    first, second = publication.chapters
    assert ([table.name for table in first.tables], second.title) == (["early", "late"], "Second")
    assert (first.figures, first.findings) == ([figure], ["a:find"])
    assert publication.figure_groups == {"group": [("points", figure)]}
    assert [table.name for table in publication.latex_tables] == ["late"]
    assert [path.stem for path in publication.table_paths] == ["points", "late", "excluded", "early"]
