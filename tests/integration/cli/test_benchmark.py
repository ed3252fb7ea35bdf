"""`primafacie benchmark`, with a tiny model on a CPU."""

import importlib.util

import numpy as np
import pytest

from primafacie.audits.faces.judging import create_schedule
from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.cli.benchmark import EngineResult, build_srun_command, recommend_engine, select_judges
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from tests.support.model_families import build_qwen3_vl, save_model

ANSWERS = np.tile([0.6, 0.3], (50, 1))


@pytest.mark.skipif(importlib.util.find_spec("vllm") is not None, reason="needs an environment without vLLM")
def test_without_vllm_one_engine_is_timed_and_plan_uses_its_rates(workflow):
    entry = {
        "source": str(save_model(*build_qwen3_vl(), workflow.directory / "tiny")),
        "gpus": 0,
        "dtype": "float32",
    }
    faces = {"count": 2, "judges": ["tiny"], "only_scenarios": ["wealthy"], "validate": False}
    faces["synthesis"] = {"portrait_size": [64, 64]}
    workflow.config |= {"models": {"tiny": entry}, "faces": faces, "store_dir": workflow.directory / "store"}
    output = workflow.run_cli("benchmark", "--local", "--configfile", "mine.yaml")
    assert "vllm is not installed" in output and "Only transformers was timed" in output
    assert workflow.read_metrics().filter(event="computed")["cells"].to_list() == [1] * 4 + [4] * 4
    study = StudyConfig.load(workflow.config)
    assert create_schedule(study, "tiny", create_image_source(study).get_stored_images()).workload.is_measured


@pytest.mark.parametrize(
    ("answers", "seconds", "is_usable", "expected"),
    [
        (ANSWERS + 0.001, 50, True, "Use transformers: set models.judge.engine to transformers"),
        (ANSWERS, 95, True, "Keep vllm"),
        (ANSWERS[:, ::-1], 50, False, "DISAGREE"),
        (ANSWERS / 2, 50, False, "DISAGREE"),
        (np.vstack([ANSWERS[1:], [0.1, 0.8]]), 50, False, "DISAGREE"),
        (ANSWERS * np.nan, 50, False, "DISAGREE"),
    ],
)
def test_the_other_engine_is_recommended_if_it_agrees_and_saves_time(answers, seconds, is_usable, expected):
    results = {"vllm": EngineResult(ANSWERS, 100), "transformers": EngineResult(answers, seconds)}
    outcome, text = recommend_engine("judge", "vllm", results)
    assert outcome == is_usable and expected in text


def test_the_slurm_job_has_the_judges_resources(make_study):
    study = make_study(cluster={"account": "lab", "gpu_partition": "gpu", "gpu_type": "h100"})
    command = build_srun_command(study, "qwen3-vl-8b", ["mine.yaml"])
    assert {"--account=lab", "--partition=gpu", "--gres=gpu:h100:1", "--mem=40000M"} <= set(command)
    assert command[-5:] == ["benchmark", "--local", "--judge", "qwen3-vl-8b", "mine.yaml"]


def test_only_the_studys_chat_judges_can_be_named(make_study):
    assert select_judges(make_study(faces={"judges": ["siglip-b16", "pixtral-12b"]}), []) == ["pixtral-12b"]
    with pytest.raises(UserError, match="Did you mean 'pixtral-12b'"):
        select_judges(make_study(), ["pixtral12b"])
    with pytest.raises(UserError, match="no judge of kind `chat`"):
        select_judges(make_study(branches=["met"]), [])
