"""The cue embeddings of a synthesis job, on a CPU with a tiny model that has random weights."""

import json

import numpy as np
import open_clip
import polars as pl
import torch
from PIL import Image
from safetensors.torch import save_file

from primafacie.audits.faces.validation.cache import MeasurementCache
from primafacie.audits.faces.validation.runner import measure_cues_on_gpu
from primafacie.images import compute_pixel_digest
from primafacie.models import gpu_memory, torch_private
from primafacie.models.open_clip import CONFIG_FILE_NAME

ARCHITECTURE = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


def test_cues_are_embedded_in_float32_and_only_if_there_is_a_gpu(make_study, tmp_path, monkeypatch):
    torch.manual_seed(0)
    (model_directory := tmp_path / "model").mkdir()
    save_file(open_clip.CLIP(**ARCHITECTURE).state_dict(), model_directory / "open_clip_model.safetensors")
    (model_directory / CONFIG_FILE_NAME).write_text(json.dumps({"model_cfg": ARCHITECTURE}))
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
    image.save(image_path := tmp_path / "image.png")
    pixel_digest = compute_pixel_digest(image)
    images = pl.DataFrame({"pixels": [pixel_digest, None], "path": [str(image_path), None]})
    monkeypatch.setattr(torch_private, "has_cpu_bfloat16", lambda: True)

    def measure_vectors(dtype, has_gpu):
        monkeypatch.setattr(gpu_memory, "release_gpu_memory", lambda: has_gpu)
        model = {"kind": "dual_encoder", "source": str(model_directory), "dtype": dtype}
        study = make_study(models={"tiny": model}, faces={"validation": {"cue_model": "tiny"}})
        study.store.root.mkdir(parents=True, exist_ok=True)
        measure_cues_on_gpu(MeasurementCache(study), images)
        return MeasurementCache(study).cue_images.read(pixels=[pixel_digest])["vector"].to_list()

    assert measure_vectors("bfloat16", has_gpu=False) == []
    [expected] = measure_vectors("float32", has_gpu=True)
    assert measure_vectors("bfloat16", has_gpu=True) == [expected]
