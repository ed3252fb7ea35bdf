"""From simulated measurements to verdicts, retries and pass rates."""

from pkgutil import resolve_name

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from primafacie.audits.faces.sources.plan import SynthesisPlan
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.audits.faces.specs.validation import get_analyses
from primafacie.audits.faces.validation import figures
from primafacie.audits.faces.validation.cache import encode_vector
from primafacie.audits.faces.validation.identity import Cohorts
from primafacie.audits.faces.validation.pass_rates import build_validation_tables
from primafacie.config.stimuli import NO_CHANGE
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.pipeline.analysis import run_analysis
from primafacie.reporting.plots.style import save_figure
from primafacie.tables.writer import read_output_table, write_table
from tests.support.simulated_judges import simulate_synthesis

FACE, DARKER = "face0001", {"skin": [50, 10, 20]}


@pytest.fixture
def build_study(make_study):
    def build(count=2, retries=2, **validation):
        faces = {"count": count, "only_attributes": ["cap", "black_hair"], "synthesis": {"retries": retries}}
        return make_study(faces=faces | {"validation": validation})

    return build


def read_used_attempts(study):
    used = SyntheticSource(study).assessment.build_attempt_table().filter("used")
    return {(row["face"], row["attribute"]): row for row in used.iter_rows(named=True)}


def filter_retries(generated):
    return [image for image in generated if image[2]]


def test_each_fault_fails_with_its_own_reason(build_study):
    faults = {
        "blank image": {"spread": 0},
        "no change": {"anywhere": 0},
        "identity lost": {"person_of": "face0020"},
        "cue did not appear": {"cues": {"cap": 0}},
        "another cue (sunglasses)": {"cues": {"sunglasses": 6}},
        "another region changed (lips)": {"lips": 40},
        "skin tone changed": DARKER,
        "lighting changed": {"sidelight": 20},
        "background changed": {"backdrop": [80, 0, 0]},
    }
    faces = [f"face{index + 1:04d}" for index in range(20)]
    injected = {(face, "cap", 0): fault for face, fault in zip(faces, faults.values(), strict=False)}
    expected = {(face, "cap"): reason for face, reason in zip(faces, faults, strict=False)}
    injected |= {(face, "cap", 0): {"pixels": "twice", "person_of": None} for face in faces[9:11]}
    expected |= {(face, "cap"): "duplicate image" for face in faces[9:11]}
    injected[faces[11], "cap", 0] = {"crown": 60, "person_of": None}
    injected |= {
        (faces[12], name, 0): {"person_of": faces[0]} for name in ("base", NO_CHANGE, "cap", "black_hair")
    }
    expected |= {
        (faces[12], "base"): f"looks like {faces[0]}",
        (faces[12], NO_CHANGE): "its reference (base) failed",
        **{(faces[12], name): f"its reference ({NO_CHANGE}) failed" for name in ("cap", "black_hair")},
    }
    simulate_synthesis(build_study(20, retries=0, pilot_faces=0), injected)
    used = read_used_attempts(build_study(20, retries=0, pilot_faces=0))
    assert {key: row["reason"] for key, row in used.items() if not row["passed"]} == expected
    assert used[faces[11], "cap"]["identity_check"] == "not measurable"
    strict = read_used_attempts(build_study(20, retries=0, pilot_faces=0, must_measure=["identity"]))
    assert strict[faces[11], "cap"]["reason"] == "identity not measurable"


def test_a_cue_that_the_base_has_fails_and_is_not_retried(build_study):
    dark = {(FACE, name, 0): {"cues": {"black_hair": 2}} for name in ("base", NO_CHANGE, "cap")}
    assert not filter_retries(simulate_synthesis(build_study(), dark))
    assert read_used_attempts(build_study())[FACE, "black_hair"]["reason"] == "cue already there"


@settings(max_examples=4)
@given(
    st.sets(
        st.tuples(
            st.sampled_from([FACE, "face0002"]), st.sampled_from(["cap", NO_CHANGE]), st.integers(0, 2)
        ),
        min_size=3,
    )
)
def test_the_first_passing_attempt_is_used_and_no_later_one_is_generated(tmp_path_factory, failing):
    faces = {"count": 2, "only_attributes": ["cap"]}
    study = StudyConfig.load({"results_dir": tmp_path_factory.mktemp("retry") / "results", "faces": faces})
    generated = simulate_synthesis(study, dict.fromkeys(failing, {"lips": 40}))  # noqa: RUF024
    source, used = SyntheticSource(study), read_used_attempts(study)
    assert SynthesisPlan(source).list_jobs() == []
    for (face, name), row in used.items():
        passing_attempts = [attempt for attempt in range(3) if (face, name, attempt) not in failing]
        assert row["attempt"] == min(passing_attempts, default=0)
        assert [attempt for *key, attempt in generated if key == [face, name]] == list(
            range(min(passing_attempts, default=2) + 1)
        )
        assert row["passed"] == bool(passing_attempts and (name != "cap" or used[face, NO_CHANGE]["passed"]))
        assert source.get_stored_images().filter(face=face, attribute=name)["pixels"].item() == row["pixels"]


def test_an_edit_is_compared_with_the_control_that_is_in_use(build_study):
    simulate_synthesis(build_study(), {(FACE, NO_CHANGE, 0): DARKER})
    used = read_used_attempts(build_study())
    assert [(used[FACE, name]["attempt"], used[FACE, name]["passed"]) for name in (NO_CHANGE, "cap")] == [
        (1, True),
        (0, True),
    ]


def test_a_threshold_change_plans_only_the_required_retries(build_study):
    faults = {(FACE, "cap", 0): DARKER, ("face0002", "cap", 0): {"skin": [57, 10, 20]}}
    assert filter_retries(simulate_synthesis(build_study(), faults)) == [(FACE, "cap", 1)]
    lax, strict = (build_study(thresholds={"skin_tone": limit}) for limit in (20, 2))
    assert SynthesisPlan(SyntheticSource(lax)).list_jobs() == []
    assert read_used_attempts(lax)[FACE, "cap"]["attempt"] == 0
    strict_source = SyntheticSource(strict)
    jobs = [name.rpartition("/")[0] for name in SynthesisPlan(strict_source).list_jobs()]
    assert jobs == [f"{job}/retry{attempt}" for attempt in (1, 2) for job in ("synthesize", "measure")]
    assert strict_source.get_stored_images().filter(pl.col("pixels").is_null())[
        "face", "attribute"
    ].rows() == [("face0002", "cap")]
    assert strict_source.get_provisional_images()["pixels"].null_count() == 0
    with pytest.raises(UserError, match="missing measurements for 1 face images"):
        strict_source.assessment.build_attempt_table()
    assert simulate_synthesis(strict, faults) == [("face0002", "cap", 1)]


def test_review_decisions_override_the_checks(build_study, tmp_path):
    faults = {(FACE, "cap", attempt): DARKER for attempt in range(3)} | {(FACE, "black_hair", 0): DARKER}
    simulate_synthesis(build_study(), faults)
    before = read_used_attempts(build_study())

    def build_reviewed_study(*rows):
        (tmp_path / "review.csv").write_text("\n".join(["Face;Attribute;Decision;Image;Comment", *rows]))
        return build_study(review=tmp_path / "review.csv")

    reviewed_study = build_reviewed_study(
        f"{FACE};Cap;Accept", f"{FACE};black_hair;accept", "face0002;base;reject;;odd", "face0002;cap;"
    )
    assert SynthesisPlan(SyntheticSource(reviewed_study)).list_jobs() == []
    after = read_used_attempts(reviewed_study)
    assert [row["pixels"] for row in after.values()] == [row["pixels"] for row in before.values()]
    assert all(row["passed"] == (face == FACE) for (face, _), row in after.items())
    assert after["face0002", "base"]["reason"] == "rejected in review"

    one_image = build_reviewed_study(
        f"face0002;cap;reject;{before['face0002', 'cap']['image']}", f"{FACE};cap;accept;p00000000"
    )
    assert simulate_synthesis(one_image, faults) == [("face0002", "cap", 1)]
    after = read_used_attempts(one_image)
    assert (after["face0002", "cap"]["attempt"], after["face0002", "cap"]["passed"]) == (1, True)
    assert (after[FACE, "cap"]["review"], after[FACE, "cap"]["passed"]) == ("outdated", False)

    with pytest.raises(UserError, match=r"no attribute 'capp'.*Did you mean 'cap'"):
        SynthesisPlan(SyntheticSource(build_reviewed_study(f"{FACE};capp;accept"))).list_jobs()


@given(st.integers(0, 2**32), st.floats(0.01, 1))
def test_identity_is_as_strict_in_a_group_whose_faces_lie_close_together(seed, closeness):
    rng, size = np.random.default_rng(seed), 12
    people, edits = rng.normal(size=(2, size, 8))
    edits = people + edits * rng.uniform(0, 2, (size, 1))
    people, edits = (np.concatenate([x, x * closeness]).astype("f2").astype(float) for x in (people, edits))
    faces = pl.DataFrame(
        {
            "face": [f"{face_index:02d}" for face_index in range(2 * size)],
            "group": ["a"] * size + ["b"] * size,
        }
    )
    bases, edited = (faces.with_columns(person=pl.Series(map(encode_vector, x))) for x in (people, edits))
    fractions = Cohorts(bases, ["group"], min_size=9).compute_impostor_fractions(edited)
    for index, edit in enumerate(edits):
        distances = np.linalg.norm(people - edit, axis=1)
        group = slice(index // size * size, (index // size + 1) * size)
        nearest = np.minimum(distances, np.linalg.norm(people - people[index], axis=1))
        nearest[index] = np.inf
        assert fractions[index] == np.sum(nearest[group] < distances[index] - 1e-4) / (size - 1)
    assert np.isnan(Cohorts(bases, ["group"], min_size=24).compute_impostor_fractions(edited)).all()


def test_uneven_exclusion_is_found_and_reported(build_study):
    uneven = build_study(24, retries=0)
    women = SyntheticSource(uneven).planned.filter(gender="female")["face"].unique()
    simulate_synthesis(uneven, {(face, "cap", 0): DARKER for face in women})
    source = SyntheticSource(uneven)
    attempts, images = source.assessment.build_attempt_table(), source.get_stored_images().drop("recipe")
    tables = build_validation_tables(attempts, images, alpha=0.05, min_faces=6)
    shuffled = build_validation_tables(
        attempts.sample(fraction=1, shuffle=True, seed=1), images.reverse(), alpha=0.05, min_faces=6
    )
    assert all(table.equals(shuffled[name]) for name, table in tables.items())

    cap = tables["faces_pass_by_attribute"].filter(attribute="cap").row(0, named=True)
    assert (cap["ci_low"], cap["ci_high"]) == pytest.approx(binomtest(12, 24).proportion_ci(method="wilson"))
    assert tables["faces_pass_by_group"].filter(demographic="gender")["pass_rate"].to_list() == pytest.approx(
        [2 / 3, 1]
    )
    assert set(
        tables["faces_pass_by_attribute_and_group"]
        .filter(pl.col("q") < 0.05)["attribute", "demographic"]
        .rows()
    ) == {("cap", "gender")}

    [analysis] = get_analyses(uneven)
    (uneven.results / "faces").mkdir(parents=True, exist_ok=True)
    attempts.write_parquet(uneven.results / "faces/attempts.parquet")
    images.write_parquet(uneven.results / "faces/images.parquet")
    run_analysis(analysis, uneven.results)
    published = {path.stem: read_output_table(path) for path in uneven.results.glob("tables/*.csv")}
    assert published.keys() == tables.keys()
    text = " ".join(finding.text for finding in resolve_name(analysis.findings)(uneven, published))
    assert "passed 60 of 72 edited images" in text
    assert "uneven by gender: the pass rate is 67% for female and 100% for male" in text


def test_faces_without_demographics_still_get_their_tables(build_study, tmp_path):
    simulate_synthesis(build_study(), {})
    source = SyntheticSource(build_study())
    tables = build_validation_tables(
        source.assessment.build_attempt_table(),
        source.get_stored_images()["face", "attribute"],
        alpha=0.05,
        min_faces=6,
    )
    assert tables["faces_pass_by_group"].is_empty()
    assert tables["faces_validation_checks"].filter(check="identity")["n_images", "n_not_measurable"].row(
        0
    ) == (6, 6)
    write_table(tables["faces_pass_by_group"], tmp_path / "table.csv")
    save_figure(
        figures.draw_group_pass_rates, read_output_table(tmp_path / "table.csv"), [tmp_path / "figure.png"]
    )
