"""Each GPU path against reference forward passes. On a CPU, torch 2.14 fails to build FlexAttention.

In a container without the package's other dependencies:
`PYTHONPATH=src:. pytest --noconftest -m gpu tests/integration/models/test_gpu_paths.py`.
"""

import pytest
import torch

from primafacie.models.judges import reply_search
from tests.support import compiled_checks, model_families
from tests.support.reference_model import TIGHT_BOUND

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = pytest.mark.gpu
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _exact_arithmetic(monkeypatch):
    monkeypatch.setattr(reply_search, "UNDECIDED_BOUND", TIGHT_BOUND)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(params=model_families.FAMILIES)
def directory(request, tmp_path):
    return model_families.save_model(*model_families.FAMILIES[request.param](), tmp_path)


@pytest.mark.parametrize("compiled", [True, pytest.param(False, marks=needs_gpu)])
def test_float32_answers_and_replies_equal_reference_forward_passes(directory, compiled):
    judge = compiled_checks.load_judge(directory, DEVICE, compiled=compiled)
    compiled_checks.check_answers(judge, directory, 1e-4)
    compiled_checks.check_replies(judge, directory)


@needs_gpu
def test_bf16_answers_stay_near_float32(directory):
    compiled_checks.check_answers(
        compiled_checks.load_judge(directory, DEVICE, torch.bfloat16), directory, 0.15
    )


def test_compiled_edits_equal_reference_pipeline_calls(tmp_path):
    compiled_checks.check_edits(tmp_path, DEVICE, tolerance=1)
