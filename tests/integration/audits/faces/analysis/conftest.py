import pytest

from tests.support.analysis_fixtures import AnalysisRunner


@pytest.fixture
def runner(tmp_path):
    return AnalysisRunner(tmp_path)
