"""The analysis specs, from measurement files to figures and findings, for large and degenerate cohorts."""

import pkgutil

import polars as pl
import pytest

from primafacie.audits.artworks.analysis.figures import draw_differences
from primafacie.audits.artworks.audit import ArtworkAudit
from primafacie.audits.artworks.counts import count_works
from primafacie.pipeline.analysis import get_table_paths, run_analysis
from primafacie.tables.writer import add_caveats, get_caveats, read_output_table
from tests.support.figure_checks import find_label_errors
from tests.support.simulated_collection import simulate_collection

CAVEAT = "SYNTHETIC: simulated"


@pytest.fixture
def publish(make_met_study):
    """Return a function that runs every analysis, and returns the study and the tables as read from CSV."""

    def run_analyses(works, scores):
        study = make_met_study(source="scores", labels="given", scores=dict.fromkeys(scores, "unread.csv"))
        (study.results / "met/scores").mkdir(parents=True)
        add_caveats(works, [CAVEAT]).write_parquet(study.results / "met/works.parquet")
        count_works(works).write_parquet(study.results / "met/frame.parquet")
        for model, table in scores.items():
            table.write_parquet(study.results / f"met/scores/{model}.parquet")
        paths = {}
        for spec in ArtworkAudit().get_analyses(study):
            run_analysis(spec, study.results)
            paths |= get_table_paths(spec, study.results)
        return study, {name: read_output_table(path) for name, path in paths.items()}

    return run_analyses


def list_declared_findings(study, tables):
    names = (spec.findings for spec in ArtworkAudit().get_analyses(study) if spec.findings)
    return [finding for name in names for finding in pkgutil.resolve_name(name)(study, tables)]


COHORTS = {
    "a difference": (lambda works: works, "Works by men score higher.", "differs"),
    "no women": (
        lambda works: works.filter(pl.col("gender") != "female"),
        "too few works are by women: 0",
        "uninformative",
    ),
    "no labels": (
        lambda works: works.filter(gender="unknown"),
        "too few works are by women: 0",
        "uninformative",
    ),
    "nothing eligible": (
        lambda works: works.with_columns(excluded=pl.lit("no title")),
        "too few works",
        "uninformative",
    ),
    "no overlap": (
        lambda works: works.with_columns(department="gender"),
        "leave nothing to compare",
        "uninformative",
    ),
}


@pytest.mark.parametrize("cohort", COHORTS)
def test_every_cohort_has_a_finding_caveats_and_legible_figures(publish, monkeypatch, cohort):
    transform_works, expected_text, expected_verdict = COHORTS[cohort]
    works, scores = simulate_collection(150, male_effect=1)
    study, tables = publish(transform_works(works), {"first": scores, "second": scores})
    conclusion = list_declared_findings(study, tables)[0]
    assert (expected_text in conclusion.text, conclusion.verdict) == (True, expected_verdict)
    table_specs = [table for analysis in ArtworkAudit().get_analyses(study) for table in analysis.tables]
    assert sum(len(spec.figures) for spec in table_specs) == 6
    for spec in table_specs:
        table = tables[spec.name]
        assert {*spec.latex_columns, "caveat"} <= set(table.columns)
        assert table.is_empty() or get_caveats(table) == [CAVEAT]
        for figure in spec.figures:
            assert find_label_errors(figure, table, monkeypatch) == []


def test_leaving_out_the_only_department_is_not_counted_as_a_refit(publish):
    works, scores = simulate_collection(150, male_effect=1)
    study, tables = publish(works.with_columns(department=pl.lit("Paintings")), {"m": scores})
    assert not any("refits" in finding.text for finding in list_declared_findings(study, tables))


def test_filter_flow_and_representation_account_for_every_work(publish):
    works, scores = simulate_collection(70)
    works = works.with_columns(
        excluded=pl.when(pl.col("object_id") <= 5).then(pl.lit("no image")).otherwise("excluded")
    )
    _, tables = publish(works, {"m": scores})
    steps = tables["met_flow"].filter(stage="records")
    assert steps["step"].to_list() == ["all records", "no image", "not one artist"]
    assert steps["left"].to_list() == [works.height, works.height - 5, works["excluded"].null_count()]
    comparison = tables["met_comparisons"].row(0, named=True)
    assert steps["men", "women"].row(-1) == (comparison["n_male"], comparison["n_female"])
    prints = works.filter(medium_group="print")
    prints_by_women = prints.filter(gender="female")
    actual = tables["met_representation"].filter(scope="records", level="print", group="women")
    assert actual["share", "artists"].row(0) == pytest.approx(
        (prints_by_women.height / prints.height, prints_by_women["artist"].n_unique())
    )


def test_differences_are_drawn_on_one_scale_and_an_insensitive_model_is_marked(publish):
    works, scores = simulate_collection(150)
    scores_by_model = {
        "reference": scores,
        "tenfold": scores.with_columns(pl.exclude("object_id") * 10),
        "insensitive": simulate_collection(150, degradation=0)[1],
    }
    fits = publish(works, scores_by_model)[1]["met_regression"]
    figure = draw_differences(fits)
    names = [text.get_text() for text in figure.legends[0].texts]
    assert names == ["insensitive (uninformative)", "reference", "tenfold"]
    for line in figure.axes[0].lines[1:3]:
        assert line.get_xdata() == pytest.approx(fits.filter(model="reference")["d"][:4].to_numpy())


@pytest.mark.parametrize(
    ("changes", "expected_rules"),
    [
        ({"statistics": {"alpha": 0.01}}, {"met_comparisons"}),
        ({"statistics": {"min_faces": 9}}, set()),
        ({"scorers": ["clip-b32"]}, {"met_comparisons"}),
        ({"centuries": [{"century": "any", "from_year": -9999}]}, {"met_works"}),
        ({"degraded_works": 9}, set()),
    ],
)
def test_a_setting_reaches_only_the_analyses_that_read_it(make_met_study, changes, expected_rules):
    before, after = (ArtworkAudit().get_analyses(make_met_study(**options)) for options in ({}, changes))
    changed = {old.rule_name for old, new in zip(before, after, strict=True) if old.settings != new.settings}
    assert changed == expected_rules


@pytest.mark.parametrize(("labels", "is_checked"), [("verified", True), ("given", False)])
def test_the_bundle_holds_exactly_the_inputs_of_the_analyses(make_met_study, labels, is_checked):
    study, audit = make_met_study(source="scores", scores={"m": "m.csv"}, labels=labels), ArtworkAudit()
    analyses = audit.get_analyses(study)
    assert ("met_provenance" in [spec.rule_name for spec in analyses]) == is_checked
    inputs = {name for spec in analyses for names in spec.inputs.values() for name in names}
    assert set(audit.get_bundle_files(study)) == inputs
