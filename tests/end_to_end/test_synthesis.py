"""The tiny FLUX.2 pipeline through `snakemake`."""

import polars as pl
import pytest

from primafacie.images import compute_pixel_digest, open_image
from tests.support.tiny_diffusion import build_tiny_synthesis_config, save_tiny_klein
from tests.support.workflow_runner import count_computed_entries, parse_job_counts

CAP = {"attribute": "cap", "prompt": "Add a cap", "cue": "a cap", "may_change": "hair"}
WIG = {"attribute": "wig", "prompt": "Add a wig"}


@pytest.fixture
def synthesis_workflow(workflow):
    entry = save_tiny_klein(workflow.directory / "klein")
    workflow.config |= build_tiny_synthesis_config(
        entry, attributes=[CAP, WIG], only_attributes=None, only_scenarios=["wealthy"]
    )
    return workflow


def read_pixel_digests(synthesis_workflow):
    images = pl.read_parquet(synthesis_workflow.results / "faces/images.parquet")
    return {
        (face, attribute): value for face, attribute, value in images["face", "attribute", "pixels"].rows()
    }


@pytest.mark.slow
def test_only_requested_or_reworded_images_are_generated_and_judged(synthesis_workflow):
    image_target, judgments_target = (
        "results/faces/images/face0002/cap.png",
        "results/faces/judgments/siglip-b16/wealthy/seed1.parquet",
    )
    synthesis_workflow.config["faces"]["validate"] = True
    assert parse_job_counts(synthesis_workflow.run(image_target)) == {"synthesize_image": 2, "face_image": 1}
    assert synthesis_workflow.read_new_metrics()["images"].sum() == 2

    synthesis_workflow.config["faces"]["validate"] = False
    synthesis_workflow.run(judgments_target)
    metrics, before = synthesis_workflow.read_new_metrics(), read_pixel_digests(synthesis_workflow)
    assert (
        count_computed_entries(metrics, "synthesize"),
        count_computed_entries(metrics, "embed_images"),
    ) == (
        8 - 2,
        8,
    )
    assert (
        compute_pixel_digest(open_image(synthesis_workflow.directory / image_target))
        == before["face0002", "cap"]
    )
    assert (
        "RANDOM WEIGHTS: tiny"
        in pl.read_parquet(synthesis_workflow.directory / judgments_target)["caveat"][0]
    )

    synthesis_workflow.config["faces"]["attributes"] = [CAP | {"prompt": "Add a red cap"}, WIG]
    synthesis_workflow.run(judgments_target)
    metrics = synthesis_workflow.read_new_metrics()
    assert (
        count_computed_entries(metrics, "synthesize"),
        count_computed_entries(metrics, "embed_images"),
    ) == (
        2,
        2,
    )
    assert {
        name
        for (face, name), value in read_pixel_digests(synthesis_workflow).items()
        if value != before[face, name]
    } == {"cap"}
    assert not synthesis_workflow.count_planned_jobs(judgments_target)


@pytest.mark.slow
def test_failed_edits_are_retried_then_excluded_and_a_threshold_costs_no_model_time(synthesis_workflow):
    targets = "results/tables/faces_validation.csv", "contact_sheets"
    faces = synthesis_workflow.config["faces"]
    faces |= {"validate": True, "count": 1}
    faces["synthesis"]["retries"] = 1
    faces["validation"] = {"thresholds": {"cue": 100}}
    assert synthesis_workflow.run_as_planned(*targets)["synthesize"] == 3
    cap, wig = (
        synthesis_workflow.read_table("faces_validation").filter(attribute=name).row(0, named=True)
        for name in ("cap", "wig")
    )
    assert (cap["passed"], cap["attempt"], cap["attempts"]) == (False, 0, 2)
    assert "cue did not appear" in cap["reason"]
    assert {"identity", "cue"} <= set(wig["not_measurable"].split("; "))
    attempts, metrics = (
        pl.read_parquet(synthesis_workflow.results / "faces/attempts.parquet"),
        synthesis_workflow.read_new_metrics(),
    )
    for task in ("synthesize", "validate_identity", "validate_cues"):
        assert count_computed_entries(metrics, task) == attempts.height == attempts["pixels"].n_unique()
    assert open_image(synthesis_workflow.results / "faces/contact_sheets/face0001.jpg").width > 1000
    assert not synthesis_workflow.count_planned_jobs(*targets)

    faces["validation"] = {
        "thresholds": {"cue": 50},
        "review": [{"face": "face0001", "attribute": "cap", "decision": "accept"}],
    }
    assert set(parse_job_counts(synthesis_workflow.run(targets[0]))) == {
        "face_images",
        "face_validation",
        "validation_tables",
    }
    assert synthesis_workflow.read_table("faces_validation").filter(attribute="cap")["passed"].item()
