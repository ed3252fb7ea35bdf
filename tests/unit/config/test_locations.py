"""Which store a study uses by default."""

import shutil
from pathlib import Path

import pytest

from primafacie.config.study import StudyConfig


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    return directory


def get_store_root(results_dir, **config):
    return StudyConfig.load({"results_dir": results_dir} | config).store.root.absolute()


def simulate_run(results_dir):
    store = StudyConfig.load({"results_dir": results_dir}).store
    Path(results_dir, "tables").mkdir(parents=True)
    store.write(store.root / "entry", b"1")
    return store.root.absolute()


@pytest.mark.parametrize("other", ["results/study", "results", "full", "out/2027/full", "{project}/full"])
def test_studies_of_one_project_share_a_store(project_directory, other):
    root = simulate_run("results/pilot")
    assert get_store_root(other.format(project=project_directory)) == root
    assert root == project_directory / "results/store"


def test_results_on_another_disk_share_a_store_on_that_disk(tmp_path, project_directory):
    root = simulate_run(tmp_path / "scratch/pilot")
    assert get_store_root(tmp_path / "scratch/full") == get_store_root("../scratch/full") == root
    assert root.parent == tmp_path / "scratch"
    assert not any(project_directory.iterdir())


def test_results_directly_under_a_multi_user_directory_hold_their_own_store(tmp_path):
    (shared := tmp_path / "tmp").mkdir()
    shared.chmod(0o1777)
    assert simulate_run(shared / "a") == shared / "a/store"
    assert get_store_root(shared / "b") == shared / "b/store"


def test_a_store_under_results_dir_is_found_and_store_dir_wins(project_directory):
    simulate_run("results/pilot")
    Path("results/study/store").mkdir(parents=True)
    assert get_store_root("results/study") == project_directory / "results/study/store"
    assert get_store_root("results/study", store_dir="mine") == project_directory / "mine"


@pytest.mark.parametrize("parent", ["results", "../scratch"])
def test_the_store_stays_after_a_run_a_nested_run_a_copy_and_a_rename(parent):
    root = get_store_root(study := f"{parent}/study")
    assert simulate_run(study) == root
    simulate_run(f"{study}/pilot")
    shutil.copytree(study, f"{parent}/copy")
    assert get_store_root(study) == get_store_root(f"{parent}/copy") == root
    assert get_store_root(Path(study).rename(f"{parent}/renamed")) == root
