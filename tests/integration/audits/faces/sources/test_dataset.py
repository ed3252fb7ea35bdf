"""The edits that no judge sees: generated only for `face_dataset` or by name, and kept by `prune`."""

import polars as pl
import pytest

from primafacie.audits.faces.sources.collect import build_image_table
from primafacie.audits.faces.sources.dataset import build_dataset_table, build_unjudged_study
from primafacie.audits.faces.sources.plan import SynthesisPlan
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.cli.prune import plan_pruning
from tests.support.simulated_judges import simulate_synthesis
from tests.support.tiny_diffusion import build_tiny_synthesis_config, save_tiny_klein
from tests.support.workflow_runner import count_computed_entries, parse_job_counts


def test_the_two_parts_are_the_papers_full_set(make_study):
    study = make_study()
    judged, unjudged = (SyntheticSource(part).planned for part in (study, build_unjudged_study(study)))
    assert judged["judged"].all()
    assert pl.concat([judged, unjudged]).n_unique() == 500 + 24_250 + 1_000
    assert build_unjudged_study(make_study(faces={"only_attributes": ["cap"]})) is None


def test_unjudged_edits_change_no_verdict_and_survive_pruning(make_study):
    study = make_study(faces={"count": 6, "only_attributes": ["cap", "hat"]})
    faults = {("face0001", "cap", 0): {"pixels": "same"}, ("face0002", "hat", 0): {"pixels": "same"}}
    faults |= {("face0003", "hat", attempt): {"lips": 40} for attempt in range(3)}
    assert "hat" not in {attribute for _, attribute, _ in simulate_synthesis(study, faults)}
    images, attempts = build_image_table(study), SyntheticSource(study).assessment.build_attempt_table()

    assert {attribute for _, attribute, _ in simulate_synthesis(build_unjudged_study(study), faults)} == {
        "hat"
    }
    assert build_image_table(study).equals(images)
    assert SyntheticSource(study).assessment.build_attempt_table().equals(attempts)
    dataset = build_dataset_table(study)
    assert dataset.filter("judged").select(images.columns).equals(images)
    assert dataset.filter(attribute="hat").height == 6
    assert ("face0003", "hat") in dataset.filter(~pl.col("validation_passed"))["face", "attribute"].rows()
    assert not plan_pruning(study)


def test_a_study_of_only_unjudged_attributes_plans_its_bases(make_study):
    study = make_study(faces={"count": 2, "only_attributes": ["hat"]})
    assert {job.split("/")[1] for job in SynthesisPlan(SyntheticSource(study)).list_jobs()} == {"bases"}
    for part in (study, build_unjudged_study(study)):
        simulate_synthesis(part, {})
    assert build_dataset_table(study).height == 2 * 3


@pytest.mark.slow
def test_the_target_generates_unjudged_edits_and_each_image_is_a_target(workflow):
    entry = save_tiny_klein(workflow.directory / "klein")
    workflow.config |= build_tiny_synthesis_config(entry, only_attributes=["cap", "hat"])
    assert parse_job_counts(workflow.run("results/faces/images/face0001/hat.png")) == {
        "synthesize_unjudged_image": 2,
        "face_image": 1,
    }
    workflow.run("face_dataset", "results/faces/images.parquet")
    assert count_computed_entries(workflow.read_metrics(), "synthesize") == 8
    dataset = pl.read_parquet(workflow.results / "faces/dataset.parquet")
    assert (dataset["pixels"].n_unique(), dataset["judged"].sum()) == (8, 6)
    assert dataset.filter("judged").equals(pl.read_parquet(workflow.results / "faces/images.parquet"))
    assert (workflow.results / "faces/images/face0001/hat.png").exists()
    assert not workflow.count_planned_jobs("face_dataset")
