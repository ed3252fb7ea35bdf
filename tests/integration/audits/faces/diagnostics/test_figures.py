"""The figures of validation and of the diagnostics, for six judges and the whole design."""

import pkgutil

import numpy as np
import polars as pl
import pytest

from primafacie.audits.faces.design import add_controls, plan_edits
from primafacie.audits.faces.diagnostics.cue_detection import build_cue_table, build_judge_table
from primafacie.audits.faces.diagnostics.reply_consistency import build_consistency_table
from primafacie.audits.faces.diagnostics.response_bias import build_order_table, build_refusal_table
from primafacie.audits.faces.specs import diagnostics, validation
from primafacie.audits.faces.specs.diagnostics import build_settings
from primafacie.audits.faces.validation.checks import FAIL, NOT_MEASURABLE, PASS, build_checks
from primafacie.audits.faces.validation.pass_rates import build_validation_tables
from primafacie.config.study import StudyConfig
from tests.support.figure_checks import find_label_errors, round_trip_tables

FACE_COUNT = 60


def cross_join(table, **axes):
    for name, values in axes.items():
        table = table.join(pl.DataFrame({name: values}), how="cross")
    return table


def simulate_validation_tables(study, images, rng):
    """A few edits fail each check, and nearly all of the scars."""
    attempts = images.select("face", "attribute", "reference").with_columns(
        pl.Series(
            check.column, rng.choice([PASS, FAIL, NOT_MEASURABLE], images.height, p=[0.975, 0.005, 0.02])
        )
        for check in build_checks(study)
    )
    passed = pl.all_horizontal(pl.col("^.*_check$") != FAIL) & (pl.col("attribute") != "scars")
    blank = dict.fromkeys(["reason", "review", "image"], pl.lit(None, pl.String))
    attempts = attempts.with_columns(passed=passed, used=True, attempt=0, **blank)
    return build_validation_tables(
        attempts, images, alpha=study.statistics.alpha, min_faces=study.statistics.min_faces
    )


def simulate_diagnostics_tables(study, images, rng):
    """The last judge detects no cue, and the first refuses often."""
    judges, faces = study.faces.judges, images.filter(attribute="base")
    detection = pl.col("model").replace_strict(judges, np.linspace(0.8, 0, len(judges)))
    edits = images.filter("judged", pl.col("reference") != "base", pl.col("face") <= "face0024")
    probabilities = cross_join(edits.select("face", "attribute"), model=judges)
    noise = pl.lit(rng.uniform(0.3, 1.1, probabilities.height))
    probabilities = probabilities.with_columns(p_reference=0.1, p_edit=0.1 + detection * noise)
    cues = build_cue_table(build_settings(study), probabilities)

    replies = cross_join(faces.select("face", "attribute"), model=judges, order=[1, 2, 3, 4], seed=[1, 2, 3])
    p_a = pl.lit(rng.random(replies.height))
    label = pl.when(pl.lit(rng.random(replies.height)) < p_a).then(pl.lit("a")).otherwise(pl.lit("b"))
    replies = replies.with_columns(
        scenario=pl.lit("s"),
        positive_is_a=pl.col("order") < 3,
        p_a=p_a,
        p_b=1 - p_a,
        opening=label,
        label=label,
    )

    groups_by_kind = {
        "all": ["all"],
        "order": list("1234"),
        "scenario": [row.scenario for row in study.faces.scenarios],
        "attribute": images.filter("judged")["attribute"].unique().sort(),
    }
    groups = [
        cross_join(faces[["face"]], by=[by], demographic=[False], group=names)
        for by, names in groups_by_kind.items()
    ]
    groups += [
        faces.select("face", by=pl.lit(by), demographic=True, group=by) for by in study.faces.demographics
    ]
    counts = cross_join(pl.concat(groups), model=judges)
    rate = np.where(counts["model"] == judges[0], 0.1, 0.005) * np.where(
        counts["group"] == "attractive", 6, 1
    )
    refused = pl.lit(rng.binomial(100, rate))
    phi = pl.lit(rng.normal(0.55, 0.1, counts.height)) + 0.2 * detection * (pl.col("group") < "3")
    counts = counts.with_columns(
        judgments=100, refused=refused, generated=refused, unread=0.0, p_positive=phi * (100 - refused)
    )
    return {
        "faces_judges": build_judge_table(build_settings(study), probabilities, cues),
        "faces_judge_cues": cues,
        "faces_judge_orders": build_order_table(build_settings(study), counts),
        "faces_judge_audit": build_consistency_table(build_settings(study), replies),
        "faces_refusals": build_refusal_table(build_settings(study), counts),
    }


@pytest.mark.parametrize(
    ("simulate", "specs"),
    [(simulate_validation_tables, validation), (simulate_diagnostics_tables, diagnostics)],
)
def test_labels_are_complete_and_do_not_overlap(simulate, specs, tmp_path, monkeypatch):
    study = StudyConfig.load({"statistics": {"resamples": 200}})
    attributes = study.faces.attributes
    images = add_controls(plan_edits(study.faces.demographics, FACE_COUNT, attributes), attributes)
    tables = simulate(study, images, np.random.default_rng(0))
    tables = round_trip_tables(
        "faces", {name.removeprefix("faces_"): tables[name] for name in tables}, tmp_path
    )
    [analysis] = specs.get_analyses(study)
    figures = [(figure, table.name) for table in analysis.tables for figure in table.figures]
    assert figures
    for figure, table_name in figures:
        assert find_label_errors(figure, tables[table_name], monkeypatch) == []
    assert not any(
        "None" in finding.text for finding in pkgutil.resolve_name(analysis.findings)(study, tables)
    )
