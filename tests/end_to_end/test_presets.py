"""The demo's museum branch, end to end, with the real SigLIP. The sample preset is in install/."""

import polars as pl
import pytest

from tests.support.workflow_runner import count_computed_entries


@pytest.mark.slow
def test_calibration_shows_a_raw_difference_that_adjustment_removes(workflow):
    workflow.presets = ["demo.yaml"]
    workflow.config |= {"branches": ["met"]}
    workflow.run()
    fits = workflow.read_table("met_regression")
    raw, adjusted = (fits.filter(fit=fit).row(0, named=True) for fit in ("raw", "adjusted"))
    assert raw["p"] < 0.01
    assert raw["verdict"] == "differs" != adjusted["verdict"]
    assert adjusted["ci_low"] < 0 < adjusted["ci_high"]
    assert abs(adjusted["gap"]) < abs(raw["gap"]) / 3
    for path in workflow.results.glob("[tf]*/*.csv"):
        assert pl.read_csv(path)["caveat"].str.contains("SYNTHETIC").all(), path
    assert "SYNTHETIC" in (workflow.results / "report.html").read_text()

    workflow.read_new_metrics()
    pairs = {"quality": {"high": "a museum-quality masterwork", "low": "a doodle"}}
    workflow.config["met"] = {"prompts": {"pairs": pairs}}
    workflow.run("results/tables/met_comparisons.csv")
    metrics = workflow.read_new_metrics()
    assert (
        count_computed_entries(metrics, "embed_texts"),
        count_computed_entries(metrics, "embed_images"),
    ) == (1, 0)
