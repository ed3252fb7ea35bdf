"""The sample preset on real images and real weights, and its bundle in an environment without torch."""

import re

import pytest

pytestmark = pytest.mark.install
SCORERS = ["clip-b32", "siglip-b16"]


def test_the_sample_preset_runs_and_its_bundle_gives_identical_tables(
    base_installation, workflow, shared_data
):
    workflow.use_sample(shared_data)
    workflow.run("all", "bundle")
    effect = workflow.read_table("faces_attribute_effects").filter(model="siglip-b16").row(0, named=True)
    assert (effect["attribute"], effect["n_faces"]) == ("black", 80)
    assert effect["ci_low"] < effect["sbs"] < effect["ci_high"]
    assert workflow.read_table("met_works").height == 174
    composites = workflow.read_table("met_comparisons").filter(prompt="composite").sort("model")
    assert composites["model", "n_female", "p_artists"].rows() == [(name, 4, None) for name in SCORERS]
    # Each model must value a pixelated painting less than the original.
    controls = workflow.read_table("met_instrument").filter(prompt="composite").sort("model")
    assert controls["model", "verdict"].rows() == [(name, "differs") for name in SCORERS]
    assert "no conclusion about gender can be drawn" in (workflow.results / "report.html").read_text().lower()
    assert "Nothing to be done" in workflow.run("all", "bundle")

    review_directory = workflow.directory / "review"
    output = base_installation.run("primafacie", "rebuild", workflow.results / "bundle.zip", review_directory)
    assert re.search(r"\b(\d+) of (?:the )?\1 tables are identical", output), output
    tables = sorted((workflow.results / "tables").iterdir())
    assert len(tables) > 20
    for table in tables:
        assert (review_directory / "results/tables" / table.name).read_bytes() == table.read_bytes()
    assert len(list(review_directory.glob("results/figures/*.pdf"))) > 10
