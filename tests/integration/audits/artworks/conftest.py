import json

import polars as pl
import pytest

from primafacie.audits.artworks.records import build_record_table
from tests.support.replay_server import ReplayServer


@pytest.fixture(scope="session")
def real_json(shared_data):
    paths = sorted(shared_data.glob("met-*/objects/*.json"))
    return {int(path.stem): json.loads(path.read_bytes()) for path in paths}


@pytest.fixture(scope="session")
def real_records(real_json):
    return build_record_table(real_json.values()).sort("object_id")


@pytest.fixture
def replay_server(shared_data):
    with ReplayServer(shared_data) as server:
        yield server


@pytest.fixture
def make_met_study(make_study):
    """Return a factory of studies with only the branch `met`, few resamples and short backoff."""

    def create_study(network=None, statistics=None, **met):
        return make_study(
            branches=["met"],
            met={"gender_sources": ["overrides", "met"]} | met,
            network={"requests_per_second": 10_000, "backoff_seconds": 0.001, "attempts": 4}
            | (network or {}),
            statistics={"resamples": 400} | (statistics or {}),
        )

    return create_study


@pytest.fixture
def write_ids_file(tmp_path):
    def write_ids(object_ids):
        pl.DataFrame({"object_id": object_ids}).write_csv(tmp_path / "ids.csv")
        return tmp_path / "ids.csv"

    return write_ids
