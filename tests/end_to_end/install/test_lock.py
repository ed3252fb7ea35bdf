"""The lock file and the extras, on each supported Python."""

import pytest

from tests.support.environments import LOCK_FILE, LOCKED_EXTRAS, resolve_project

pytestmark = pytest.mark.install


@pytest.mark.parametrize("python_version", LOCKED_EXTRAS)
def test_the_lock_file_resolves_from_wheels_and_pins_every_package(python_version):
    pins = resolve_project(python_version, "--constraints", LOCK_FILE)
    assert pins <= {line.partition(";")[0] for line in LOCK_FILE.read_text().splitlines()}
    assert any(pin.startswith("vllm==") for pin in pins) == (python_version == "3.14")


def test_the_vllm_extra_repeats_the_bounds_on_which_pip_would_backtrack():
    """pip starts from the newest versions that our own bounds allow, which is what --no-deps resolves."""
    first_choices = resolve_project("3.14", "--no-deps")
    large_packages = {pin for pin in first_choices if pin.startswith(("numpy==", "torch==", "torchvision=="))}
    assert len(large_packages) == 3
    assert large_packages <= resolve_project("3.14")


def test_the_vllm_extra_on_python_3_15_says_to_use_3_14(install_wheel, wheel):
    base_installation = install_wheel("3.15")
    for install in (base_installation.install_with_pip, base_installation.install_with_uv):
        assert "use.python.3.14" in install(f"{wheel}[vllm]", succeeds=False)


def test_on_python_3_15_a_study_that_needs_vllm_stops_before_its_first_job(install_wheel, tmp_path):
    base_installation = install_wheel("3.15")
    base_installation.run("primafacie", "init", tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    (tmp_path / "mine.yaml").write_text(
        "branches: [faces]\n"
        "models: {local: {kind: chat, source: ./model, engine: vllm}}\n"
        "faces: {source: illustrate, count: 2, judges: [local], validate: false}\n"
    )
    output = base_installation.run(
        "snakemake", "-c1", "--configfile", "mine.yaml", cwd=tmp_path, succeeds=False
    )
    assert "Use Python 3.14" in output
    assert "Finished job" not in output and "Traceback" not in output
