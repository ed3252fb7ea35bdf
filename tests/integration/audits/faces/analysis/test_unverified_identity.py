"""Effects with and without the images whose identity could not be measured."""

import polars as pl
import pytest

from tests.support.analysis_fixtures import check_publishable
from tests.support.simulated_judgments import Simulation


def test_effects_with_and_without_unverified_images(runner):
    is_unverified = (pl.col("attribute") == "flat") & (pl.col("gender") == "male")
    judgments = (
        Simulation()
        .generate_table()
        .with_columns(pl.col("p_positive") + 0.2 * is_unverified, unverified_identity=is_unverified)
    )
    table = runner.compute_tables(judgments)["faces_sensitivity"]
    main, verified = table.filter(model="all", attribute="flat").to_dicts()
    assert (main["n_faces"], verified["n_faces"], verified["analysis"]) == (40, 20, "verified identity only")
    assert (main["sbs"], verified["sbs"]) == pytest.approx((0.1, 0), abs=0.012)
    findings = check_publishable(runner, judgments)[1]
    assert any("identity could not be measured" in finding.text for finding in findings)
