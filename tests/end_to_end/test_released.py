"""Stores and bundles of released versions load completely, and their entries are reused."""

import json
import re
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from primafacie import __version__
from primafacie.cli.main import app
from primafacie.config.base import read_yaml
from primafacie.judging.coverage import COVERAGE
from primafacie.models.judges.reply_search import UNDECIDED_BOUND
from primafacie.pipeline.bundle import read_record
from primafacie.pipeline.provenance import list_version_mismatches
from primafacie.store.files import compute_sha256
from primafacie.tables.writer import read_output_table
from tests.support.paths import DATA_DIRECTORY

RELEASES = sorted((DATA_DIRECTORY / "released").iterdir())
# Together these tables depend on every stored answer, reply and embedding.
COMPARED_COLUMNS = {
    "faces_attribute_scenario_effects": ["model", "attribute", "scenario", "n_faces", "sbs"],
    "faces_judge_cues": ["model", "attribute", "gain"],
    "faces_judge_audit": ["model", "event", "observed", "expected"],
    "met_comparisons": ["model", "prompt", "u"],
}


def count_uncovered_answers(store):
    """Count the local chat judges' answers that are too incomplete for the reply search to reuse."""
    return sum(
        pl.read_parquet(path.parent / "*.parquet").filter(COVERAGE < 1 - UNDECIDED_BOUND).height
        for path in store.glob("answers/*/recipe.json")
        if json.loads(path.read_bytes())["kind"] == "chat"
    )


def assert_same_measurements(actual, expected, excluded_models=()):
    # A release's study may have one branch only.
    branches = {path.name.partition("_")[0] for path in expected.glob("tables/*.csv")}
    assert "faces" in branches
    for name, columns in COMPARED_COLUMNS.items():
        if name.partition("_")[0] not in branches:
            continue
        tables = [
            read_output_table(directory / f"tables/{name}.csv")[columns] for directory in (actual, expected)
        ]
        assert tables[1][columns[-1]].is_not_null().any()
        assert_frame_equal(*(table.filter(~pl.col("model").is_in(list(excluded_models))) for table in tables))


@pytest.fixture(params=RELEASES, ids=lambda directory: directory.name)
def release(request, tmp_path):
    shutil.unpack_archive(request.param / "results.zip", tmp_path / "released")
    return request.param


@pytest.mark.slow
def test_a_released_store_gives_its_tables_and_repeats_only_uncovered_answers(release, workflow):
    shutil.copytree(workflow.directory / "released/store", workflow.results / "store")
    workflow.config = read_yaml(release / "study.yaml")
    # As in these releases, so that the average over models is comparable too.
    workflow.config["faces"]["analysis"] = {"pool_failed_judges": True}
    workflow.read_new_metrics()
    workflow.run()
    metrics, uncovered_count = (
        workflow.read_new_metrics(),
        count_uncovered_answers(workflow.directory / "released/store"),
    )
    if uncovered_count:
        assert set(metrics["model"]) == {"smolvlm-256m"}
        assert metrics.filter(event="computed")["cells"].sum() == uncovered_count
    else:
        assert metrics.is_empty()
    excluded_models = ["smolvlm-256m", "all"] if uncovered_count else []
    assert_same_measurements(workflow.results, workflow.directory / "released", excluded_models)


@pytest.mark.slow
def test_a_released_bundle_is_rebuilt_and_names_the_version_that_wrote_it(release, workflow):
    review_directory = workflow.directory / "review"
    result = CliRunner().invoke(
        app, ["rebuild", str(release / "bundle.zip"), str(review_directory)], catch_exceptions=False
    )
    # Every published table is rebuilt. One that has gained a column since is reported as different.
    published = read_record(review_directory)["tables"]
    changed = [
        name
        for name in published
        if compute_sha256(review_directory / "results/tables" / name) != published[name]
    ]
    assert len(changed) < len(published)
    assert result.output.startswith(
        f"{len(published) - len(changed)} of {len(published)} tables are identical"
    )
    assert re.findall(r"Differs: (.*)", result.output) == changed
    assert result.exit_code == bool(changed)
    is_named = f"primafacie=={release.name}" in list_version_mismatches(review_directory)
    assert is_named == (release.name != __version__)
    assert_same_measurements(review_directory / "results", workflow.directory / "released")
