import os
import random

import pytest
from hypothesis import settings

from primafacie.config.study import StudyConfig
from primafacie.models import weights
from tests.support import reference_data
from tests.support.chat_server import ChatServer
from tests.support.workflow_runner import WorkflowRunner

# Whatever a test configures, it and the workflows that it starts cannot reach the Met or Wikidata.
os.environ["PRIMAFACIE_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start the files that run Snakemake first, so that short tests balance the workers at the end."""
    slow_files = {item.path for item in items if {"workflow", "wheel"} & set(item.fixturenames)}
    items.sort(key=lambda item: item.path not in slow_files)


@pytest.fixture(scope="session")
def shared_data():
    if not reference_data.DIRECTORY.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reference_data.MISSING_MESSAGE)
    return reference_data.DIRECTORY


@pytest.fixture
def make_study(tmp_path):
    defaults = {"results_dir": tmp_path / "results", "store_dir": tmp_path / "results/store"}
    return lambda **config: StudyConfig.load(defaults | config)


@pytest.fixture(scope="session")
def download_model(tmp_path_factory):
    """Return a function that downloads a catalogue model and returns its directory."""
    study = StudyConfig.load({"results_dir": tmp_path_factory.mktemp("pins") / "results"})

    def download(name):
        weights.fetch_model(study.store, study.models[name])
        return weights.get_model_directory(study.store, study.models[name])

    return download


@pytest.fixture
def workflow(tmp_path):
    return WorkflowRunner(tmp_path)


@pytest.fixture
def loopback_judge():
    """A hosted judge whose probability depends on the image and the options. Its jobs import no torch."""
    with ChatServer() as server:
        server.p_a = lambda request: random.Random(repr(request)).uniform(0.4, 0.6)
        yield server
