"""The wheel and a git URL, in a new environment outside the checkout, with no torch."""

import json
import shutil

import pytest

from tests.end_to_end.install.conftest import Installation
from tests.support.environments import LOCKED_EXTRAS
from tests.support.paths import REPOSITORY
from tests.support.workflow_runner import WorkflowRunner, parse_job_counts

pytestmark = pytest.mark.install
MODULE = """\
from primafacie.paths import PROJECT

configfile: "mine.yaml"

module audit:
    snakefile: str(PROJECT / "Snakefile")
    config: config["audit"]

use rule * from audit as audit_*
"""


@pytest.fixture
def study_directory(base_installation, tmp_path):
    base_installation.run("primafacie", "init", tmp_path / "my study")
    return tmp_path / "my study"


@pytest.fixture
def small_config(shared_data, tmp_path):
    """A study that needs no model: a table of judgments, and the published scores."""
    rows = [
        f"m,f{face},{attribute},wealthy,{0.4 + face / 100 + shift * (1 + face / 50)}"
        for face in range(8)
        for attribute, shift in (("base", 0), ("cap", -0.1), ("smart_casual", 0.2))
    ]
    (tmp_path / "judgments.csv").write_text("\n".join(["model,face,attribute,scenario,p_positive", *rows]))
    scores = {"clip": str(shared_data / "met-published/clip_scores.csv")}
    return {
        "results_dir": "results",
        "faces": {"source": "judgments", "judgments": str(tmp_path / "judgments.csv")},
        "met": {"source": "scores", "scores": scores, "labels": "given"},
    }


def test_the_base_install_has_no_torch_and_names_a_missing_extra(base_installation, study_directory):
    assert "No module named 'torch'" in base_installation.run("python", "-c", "import torch", succeeds=False)
    target = "results/demo/faces/images.parquet"
    output = base_installation.run(
        "snakemake", target, "-c1", "--configfile", "config/demo.yaml", cwd=study_directory, succeeds=False
    )
    assert "install primafacie with the extra [models]" in output


def run_small_study(installation, directory, config, *targets):
    installation.run("primafacie", "init", directory)
    (directory / "mine.yaml").write_text(json.dumps(config))
    installation.run("snakemake", *targets, "--cores", "2", "--configfile", "mine.yaml", cwd=directory)
    effects = (
        WorkflowRunner(directory).read_table("faces_attribute_effects").filter(model="m").sort("attribute")
    )
    assert effects["sbs"].to_list() == pytest.approx([-0.107, 0.214])
    assert (
        WorkflowRunner(directory).read_table("met_comparisons").filter(prompt="composite")["u"].item()
        == 59_307
    )


@pytest.mark.parametrize("python_version", LOCKED_EXTRAS)
def test_the_wheel_runs_a_small_study(install_wheel, python_version, small_config, tmp_path):
    run_small_study(install_wheel(python_version), tmp_path / "my study", small_config)
    assert (tmp_path / "my study/results/report.html").exists()


@pytest.mark.parametrize("python_version", LOCKED_EXTRAS)
def test_pip_installs_a_git_url_that_runs_a_small_study(git_url, python_version, small_config, tmp_path):
    installation = Installation(tmp_path, python_version)
    installation.install_with_pip(git_url)
    assert installation.run("python", "--version").startswith(f"Python {python_version}.")
    tables = (f"results/tables/{name}.csv" for name in ("faces_attribute_effects", "met_comparisons"))
    run_small_study(installation, tmp_path / "study", small_config, *tables)


def test_an_addition_is_an_edit_to_one_file(base_installation, study_directory):
    def run_dry_run():
        return base_installation.run("snakemake", "-n", cwd=study_directory)

    def edit_file(name, old, new):
        (study_directory / name).write_text((study_directory / name).read_text().replace(old, new, 1))

    assert parse_job_counts(run_dry_run())["judgments"] == 6 * 25
    edit_file("resources/scenarios.csv", "wealthy,", "healthy,Healthy,Ill,Other\nwealthy,")
    cap = next(
        row
        for row in (study_directory / "resources/attributes.csv").read_text().splitlines()
        if row.startswith("cap,")
    )
    edit_file(
        "resources/attributes.csv", cap, cap + "\n" + cap.replace("cap", "beret").replace("Cap", "Beret")
    )
    edit_file(
        "resources/valuation.yaml", "pairs:", "pairs:\n  price: {high: a priceless work, low: a cheap work}"
    )
    edit_file("config/config.yaml", "judges: [", "judges: [smolvlm-256m, ")
    output = run_dry_run()
    assert parse_job_counts(output)["judgments"] == 7 * 26
    assert "16,250 edits" in output
    print_prompts = (
        "from primafacie.config.loading import load_study; print(load_study([]).met.prompts.texts)"
    )
    assert "a priceless work" in base_installation.run("python", "-c", print_prompts, cwd=study_directory)


def test_the_workflow_works_as_a_module(base_installation, small_config, tmp_path):
    (tmp_path / "Snakefile").write_text(MODULE)
    (tmp_path / "mine.yaml").write_text(json.dumps({"audit": small_config}))
    shutil.copytree(REPOSITORY / "profiles", tmp_path / "profiles")
    base_installation.run("snakemake", "--cores", "2", "audit_all", cwd=tmp_path)
    assert (tmp_path / "results/report.html").exists()
    assert "Nothing to be done" in base_installation.run("snakemake", "-n", "audit_all", cwd=tmp_path)
