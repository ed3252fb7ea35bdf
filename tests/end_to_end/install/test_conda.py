"""The conda environments: one runs a rule for real, and those for GPUs resolve."""

import json

import pytest

from tests.support.environments import DEFAULT_PYTHON, list_requirements, resolve_pins
from tests.support.workflow_runner import WorkflowRunner

pytestmark = pytest.mark.install


def test_rules_run_in_their_conda_environment_from_a_newer_python(install_wheel, shared_data, tmp_path):
    """This is how a user of Python 3.15 runs vLLM."""
    base_installation = install_wheel("3.15")
    base_installation.run("primafacie", "init", tmp_path)
    scores = {"clip": str(shared_data / "met-published/clip_scores.csv")}
    met = {"source": "scores", "scores": scores, "labels": "given"}
    (tmp_path / "mine.yaml").write_text(
        json.dumps({"results_dir": "results", "branches": ["met"], "met": met})
    )
    options = ["--cores", "1", "--sdm", "conda", "--configfile", "mine.yaml"]
    output = base_installation.run("snakemake", "results/tables/met_comparisons.csv", *options, cwd=tmp_path)
    assert "Activating conda environment" in output
    assert (
        WorkflowRunner(tmp_path).read_table("met_comparisons").filter(prompt="composite")["u"].item()
        == 59_307
    )


@pytest.mark.parametrize(
    ("name", "package"), [("models", "torch"), ("synthesis", "diffusers"), ("vllm", "vllm")]
)
def test_the_gpu_environments_resolve_from_wheels(name, package):
    pins = resolve_pins(DEFAULT_PYTHON, "-", lines=list_requirements(name))
    assert package in {pin.partition("==")[0] for pin in pins}
