"""Real vLLM, in its CPU build."""

import json
import os
import subprocess

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

from tests.support import cpu_vllm, model_families, vllm_cases, vllm_heads
from tests.support.reference_model import ReferenceModel

pytestmark = pytest.mark.vllm


@pytest.fixture(autouse=True, scope="module")
def _vllm_environment():
    if cpu_vllm.VARIABLE not in os.environ:
        pytest.fail(f"Run .ci/install-vllm DIR and set {cpu_vllm.VARIABLE}=DIR, or use make test-vllm.")


def test_through_snakemake_it_agrees_with_transformers_within_bf16_error(workflow, shared_data):
    pairs = pl.read_csv(shared_data / "pairs" / "manifest.csv").head(2)
    pairs.with_columns(path=f"{shared_data}/pairs/" + pl.col("path")).write_csv(
        workflow.directory / "pairs.csv"
    )
    scenarios = ["competent", "trustworthy", "friendly", "wealthy"]
    faces = {"source": "manifest", "manifest": "pairs.csv", "only_scenarios": scenarios, "validate": False}
    workflow.config |= {"branches": ["faces"], "faces": faces | {"judges": ["smolvlm-256m"]}}
    targets = [f"results/faces/judgments/smolvlm-256m/{name}/seed1.parquet" for name in scenarios]

    def run_judging(**entry):
        workflow.config["models"] = {"smolvlm-256m": entry}
        workflow.run(*targets)
        return pl.concat(pl.read_parquet(workflow.directory / target) for target in targets)

    exact = run_judging(dtype="float32")
    # As on a cluster, the engine is in a process of its own, which must not run the job again.
    workflow.env = cpu_vllm.get_environment_variables() | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    workflow.launcher[0] = cpu_vllm.get_python_path()
    workflow.read_new_metrics()
    vllm = run_judging(engine="vllm")
    assert workflow.read_new_metrics().filter(event="loaded").height == 1
    assert vllm.select("face", "attribute", "order").equals(exact.select("face", "attribute", "order"))
    assert vllm.height == 32

    # The other rows had low coverage, and were sampled.
    has_probabilities = exact["reply"].is_null() & vllm["reply"].is_null()
    assert has_probabilities.sum() >= 20
    # bf16 moves this model's logit differences by about 0.06 on any engine; their SD is ten times that.
    logit_differences = [
        0.2 * logit(table.filter(has_probabilities)["p_positive"].to_numpy()) for table in (exact, vllm)
    ]
    assert logit_differences[0].std() > 0.6
    assert np.sqrt(np.mean((logit_differences[0] - logit_differences[1]) ** 2)) < 0.12
    assert (exact["coverage"] - vllm["coverage"]).abs().mean() < 0.03


def run_in_vllm(module, *directories):
    command = [cpu_vllm.get_python_path(), "-m", module.__name__, *directories]
    return subprocess.run(
        command, env=os.environ | cpu_vllm.get_environment_variables(), capture_output=True, text=True
    )


def test_in_bf16_every_family_has_a_float32_head(tmp_path):
    directories = [
        model_families.save_model(*build(), tmp_path / name)
        for name, build in model_families.FAMILIES.items()
    ]
    process = run_in_vllm(vllm_heads, *directories)
    assert process.returncode == 0, process.stderr
    actual = {directory.name: (directory / "logits.txt").read_text() for directory in directories}
    assert actual == dict.fromkeys(model_families.FAMILIES, "torch.float32")


def test_on_a_cpu_it_refuses_a_model_with_bidirectional_image_attention(tmp_path):
    process = run_in_vllm(vllm_cases, model_families.save_model(*model_families.build_gemma3(), tmp_path))
    assert process.returncode and "uses bidirectional attention within an image" in process.stderr


class CausalReferenceModel(ReferenceModel):
    def build_inputs(self, image_ref, question):
        inputs = super().build_inputs(image_ref, question)
        inputs.pop("token_type_ids", None)  # Gemma 3 derives its bidirectional mask from these.
        return inputs


@pytest.fixture(scope="module")
def judged_families(tmp_path_factory):
    """Each family's directory, and the one process that judged them all: importing vLLM costs the most."""
    directories = {}
    for family, build in model_families.FAMILIES.items():
        config, processor = build()
        # The CPU build has only causal masks, so both Gemmas are compared under those.
        if family == "gemma3":
            config.is_mm_prefix_lm = False
        if family == "gemma4":
            config.text_config.use_bidirectional_attention = None
        directories[family] = model_families.save_model(config, processor, tmp_path_factory.mktemp(family))
    return directories, run_in_vllm(vllm_cases, *directories.values())


@pytest.mark.xdist_group("vllm_families")
@pytest.mark.parametrize("family", model_families.FAMILIES)
def test_in_float32_the_search_equals_brute_force_enumeration(family, judged_families):
    directories, process = judged_families
    directory = directories[family]
    assert process.returncode == 0, process.stderr
    actual, reference_model = (
        json.loads((directory / "vllm.json").read_text()),
        CausalReferenceModel(directory, vllm_cases.TEMPERATURE),
    )
    for answers, (image_ref, questions) in zip(
        actual["answers"], vllm_cases.build_requests(directory), strict=True
    ):
        np.testing.assert_allclose(
            answers,
            [reference_model.answer(image_ref, question) for question in questions],
            rtol=2e-3,
            atol=1e-5,
        )
    assert len({str(replies[:2]) for replies in actual["replies"]}) == 1
    assert len({str(replies[2:]) for replies in actual["replies"]}) == 3
    assert {reason for replies in actual["replies"] for _, reason in replies} <= {"stop", "length"}


@pytest.mark.xdist_group("vllm_families")
def test_too_little_memory_for_the_kv_cache_names_the_settings_to_change(judged_families):
    *_, directory = judged_families[0].values()
    message = (directory / "error.txt").read_text()
    assert "ran out of memory" in message
    assert "`gpus: 2`" in message
