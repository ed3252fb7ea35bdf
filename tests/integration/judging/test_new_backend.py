"""The example "a new judge backend" of docs/extending.md."""

import pickle

import polars as pl
import pytest

from primafacie.audits.faces.judging import create_schedule, judge_faces
from primafacie.audits.faces.judgment_tables import build_judgment_tables
from primafacie.audits.faces.sources.collect import build_image_table
from primafacie.config.catalogue import JUDGE_KINDS
from primafacie.errors import UserError
from primafacie.models.registry import BACKENDS, JudgeBackend, register_backend
from tests.support.brightness_backend import BrightnessConfig
from tests.support.chat_server import write_face_manifest

BACKEND = JudgeBackend("brightness", BrightnessConfig, "tests.support.brightness_backend:BrightnessJudge")


@pytest.fixture
def create_study(make_study, tmp_path):
    register_backend(BACKEND)
    faces = write_face_manifest(tmp_path, 3) | {"judges": ["meter"], "only_scenarios": ["wealthy"]}
    entry = {"kind": "brightness", "source": "none", "gpus": 0}
    yield lambda **fields: make_study(models={"meter": entry | fields}, faces=faces)
    del BACKENDS[BACKEND.name]
    JUDGE_KINDS.remove("brightness")


def test_a_registered_backend_is_configured_scheduled_run_and_cached(create_study):
    study = pickle.loads(pickle.dumps(create_study(gamma=0.5)))  # As a job receives it.
    images = build_image_table(study)
    assert study.model_dump()["models"]["meter"]["gamma"] == 0.5
    assert create_schedule(study, "meter", images).get_job_ids("wealthy") == ["0/0-6"]

    judge_faces(study, "meter", 0, images)
    table = build_judgment_tables(study, "meter", study.faces.used_scenarios[0], images)[1]
    edit = table.filter(pl.col("face") == "face002", attribute="sunglasses")
    p_a = (1 / 255) ** 0.5  # The colour of that image is (2, 1, 0).
    assert edit["p_positive"].to_list() == pytest.approx([p_a, p_a, 1 - p_a, 1 - p_a])
    assert create_schedule(study, "meter", images).workload.missing_questions == 0
    assert create_schedule(create_study(gamma=2), "meter", images).workload.missing_images == 6


def test_the_entries_of_a_registered_backend_are_validated(create_study):
    with pytest.raises(UserError, match=r"models\.meter\.gamma"):
        create_study(gamma=-1)


@pytest.mark.usefixtures("create_study")
def test_a_backend_name_cannot_be_registered_twice():
    with pytest.raises(ValueError, match="name='brightness'"):
        register_backend(BACKEND)
