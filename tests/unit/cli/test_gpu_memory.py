"""An image model's declared GPU memory is checked by `doctor` and by the job."""

from types import SimpleNamespace

import pytest
import torch

from primafacie.cli.gpu_memory import check_gpu_memory
from primafacie.errors import UserError
from primafacie.models.device import select_device_and_dtype

EDITOR = "qwen-image-edit"


@pytest.mark.parametrize(
    ("mebibytes", "gpus", "status"),
    [("46068 46068", 1, "FAIL"), ("46068 46068", 2, "ok"), ("81559", 1, "ok"), ("[N/A]", 1, "note")],
)
def test_doctor_compares_the_declared_memory_with_the_nodes(
    make_study, tmp_path, monkeypatch, mebibytes, gpus, status
):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s\\n' {mebibytes}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    [check] = check_gpu_memory(make_study(models={EDITOR: {"gpus": gpus}}), [EDITOR, "dlib-face"])
    assert check.status == status
    assert "60" in check.message


def test_a_job_refuses_a_small_gpu_before_loading(make_study, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=48e9))
    with pytest.raises(UserError, match=r"gpu_memory_gb=60.*48 GB.*cluster\.gpu_type"):
        select_device_and_dtype(make_study().models[EDITOR])
