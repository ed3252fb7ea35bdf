"""Calibrated thresholds and the pilot stage, from simulated measurements."""

import shutil

import polars as pl
import pytest
from PIL import Image

from primafacie.audits.faces.design import UNVERIFIED
from primafacie.audits.faces.sources.plan import SynthesisPlan
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.audits.faces.validation import contact_sheets
from primafacie.audits.faces.validation.pass_rates import build_validation_tables
from primafacie.audits.faces.validation.verdicts import select_verdicts
from primafacie.config.stimuli import NO_CHANGE
from primafacie.errors import UserError
from tests.support.simulated_judges import simulate_synthesis

FACES = [f"face{index + 1:04d}" for index in range(16)]


@pytest.fixture
def build_study(make_study):
    def build(count=12, retries=0, attributes=("cap", "black_hair"), **validation):
        faces = {"count": count, "only_attributes": attributes, "synthesis": {"retries": retries}}
        return make_study(faces=faces | {"validation": validation})

    return build


def inject_faults(attribute, faces, **measurements):
    return {(face, attribute, 0): measurements for face in faces}


def read_attempts(study):
    return SyntheticSource(study).assessment.build_attempt_table()


def test_thresholds_follow_the_controls_up_to_a_bound_and_stay_when_faces_are_added(build_study):
    faults = {}
    for name in (NO_CHANGE, "cap", "black_hair"):
        faults |= inject_faults(name, FACES[:10], backdrop=[89, 0, 0])
    faults |= inject_faults("cap", FACES[:10], backdrop=[89, 0, 0], skin=[68, 10, 20])
    simulate_synthesis(build_study(10), faults)
    before = read_attempts(build_study(10))
    assert before.drop_nulls("reference")["background_threshold"].unique().to_list() == [10]
    assert before.drop_nulls("reason")["attribute", "reason"].rows() == [("cap", "skin tone changed")] * 10

    strict = read_attempts(build_study(10, thresholds={"background": 8, "skin_tone": 9}))
    assert set(strict.filter(attribute=NO_CHANGE)["reason"]) == {"background changed"}
    assert set(strict["skin_tone_check"]) == {"pass", None}

    simulate_synthesis(build_study(16), faults | inject_faults(NO_CHANGE, FACES[10:], backdrop=[60, 0, 0]))
    columns = "face", "attribute", "reason", pl.col("^.*_threshold$")
    assert (
        read_attempts(build_study(16))
        .filter(pl.col("face") <= FACES[9])
        .select(*columns)
        .equals(before.select(*columns))
    )


def test_an_attribute_that_fails_the_pilot_is_stopped_and_the_others_continue(
    build_study, tmp_path, monkeypatch
):
    study, faults = build_study(retries=1), inject_faults("cap", FACES[:8], cues={"cap": 0})
    generated = simulate_synthesis(study, faults)
    assert [key for key in generated if key[1] == "cap"] == [(face, "cap", 0) for face in FACES[:10]]
    assert sum(key[1] == "black_hair" for key in generated) == 12
    source = SyntheticSource(study)
    assert SynthesisPlan(source).list_jobs() == []
    rates = build_validation_tables(read_attempts(study), source.planned, alpha=0.05, min_faces=6)[
        "faces_pass_by_attribute"
    ]
    [(attribute, skipped_count, message)] = rates.drop_nulls("pilot_failure")[
        "attribute", "n_skipped", "pilot_failure"
    ].rows()
    assert (attribute, skipped_count) == ("cap", 2)
    assert "8 of 10 pilot edits" in message
    assert "`prompt`" in message

    monkeypatch.setattr(contact_sheets.ImageRef, "load", lambda _: Image.new("RGB", (8, 8)))
    assessment = source.assessment
    contact_sheets.write_pilot_report(
        assessment.pilot_attempts, assessment.stopped_attributes, tmp_path / "pilot", []
    )
    assert sorted(path.name for path in (tmp_path / "pilot").iterdir()) == ["cap.jpg", "summary.txt"]
    assert message in (tmp_path / "pilot/summary.txt").read_text()

    review = [{"face": face, "attribute": "cap", "decision": "accept"} for face in FACES[:3]]
    assert (FACES[11], "cap", 0) in simulate_synthesis(build_study(retries=1, review=review), faults)


def test_a_control_that_fails_the_pilot_stops_its_edits(build_study):
    generated = simulate_synthesis(build_study(), inject_faults(NO_CHANGE, FACES, lips=60))
    assert {attribute for face, attribute, _ in generated if face in FACES[10:]} == {"base"}


@pytest.mark.parametrize("earlier_settings", [{"count": 10}, {"count": 14, "pilot_faces": 0}])
def test_a_stopped_attribute_has_the_same_verdicts_after_any_earlier_run(build_study, earlier_settings):
    study, faults = build_study(14, retries=1), inject_faults("cap", FACES[:8], cues={"cap": 0})
    simulate_synthesis(study, faults)
    expected_attempts, expected_images = read_attempts(study), SyntheticSource(study).get_stored_images()
    assert simulate_synthesis(build_study(retries=1, **earlier_settings), faults)
    assert read_attempts(study).equals(expected_attempts)
    assert SyntheticSource(study).get_stored_images().equals(expected_images)


def test_cached_edits_are_pending_until_the_pilot_has_a_verdict(build_study):
    simulate_synthesis(build_study(), {})
    measurements = SyntheticSource(build_study()).assessment.measurements
    shutil.rmtree(measurements.face_changes.directory)
    source = SyntheticSource(build_study())
    edits = source.get_stored_images().drop_nulls("reference")
    assert set(edits.filter(pl.col("pixels").is_null())["face"]) == set(FACES[10:12])
    assert any(job_id.startswith("measure/pilot/") for job_id in SynthesisPlan(source).list_jobs())


def test_no_edit_of_a_stopped_control_passes(build_study):
    faults = inject_faults(NO_CHANGE, FACES[:8], lips=60)
    simulate_synthesis(build_study(pilot_faces=0), faults)
    edits = read_attempts(build_study()).filter(reference=NO_CHANGE)
    assert (edits.height, edits["passed"].sum()) == (20, 0)
    assert set(edits.filter(face=FACES[9])["reason"]) == {f"its reference ({NO_CHANGE}) failed the pilot"}


def test_a_failure_that_no_seed_can_fix_is_not_retried(build_study):
    faults = inject_faults("base", FACES[:1], spread=0) | inject_faults("cap", FACES[:2], lips=60)
    retried = [key for key in simulate_synthesis(build_study(2, retries=1), faults) if key[2]]
    assert retried == [(FACES[1], "cap", 1)]
    # With two faces there is no cohort, whatever the seed.
    assert simulate_synthesis(build_study(2, retries=2, must_measure=["identity"]), faults) == []


def test_a_cue_may_bring_the_cues_that_it_implies_and_not_its_alternatives(build_study):
    study = build_study(2, attributes=["heavy_makeup", "full_beard"])
    faults = inject_faults("heavy_makeup", FACES, cues={"red_lipstick": 9})
    simulate_synthesis(study, faults | inject_faults("full_beard", FACES, cues={"mustache": 9}))
    reasons = dict(read_attempts(study)["attribute", "reason"].rows())
    assert (reasons["heavy_makeup"], reasons["full_beard"]) == (None, "the wrong cue (mustache)")


def test_the_shipped_table_implies_only_its_own_attributes_and_a_misspelling_is_refused(make_study):
    rows = make_study().faces.attributes
    assert set() < set().union(*(row.implied_names for row in rows)) <= {row.attribute for row in rows}
    table = [
        {"attribute": "red_lipstick", "prompt": "x"},
        {"attribute": "makeup", "prompt": "y", "implies": "red_lipstik"},
    ]
    with pytest.raises(UserError, match="Did you mean 'red_lipstick'"):
        make_study(faces={"attributes": table})


def test_identity_is_unverified_if_the_edit_or_its_control_shows_no_face(build_study):
    faults = inject_faults("cap", FACES[:1], person_of=None) | inject_faults(
        NO_CHANGE, FACES[1:2], person_of=None
    )
    simulate_synthesis(build_study(10, attributes=["cap"]), faults)
    verdicts = select_verdicts(read_attempts(build_study(10, attributes=["cap"])))
    expected = [(FACES[0], "cap"), (FACES[1], "cap"), (FACES[1], NO_CHANGE)]
    assert verdicts.filter(UNVERIFIED)["face", "attribute"].rows() == expected
