"""Revision pins and engine arguments derived from a catalogue entry."""

import pickle
import shutil

import torch
from huggingface_hub import constants
from transformers import LlavaConfig

from primafacie.models import weights
from primafacie.models.judges.vllm_engine import build_engine_options

FIRST, SECOND = "a" * 40, "b" * 40


def test_a_revision_is_resolved_once_though_its_branch_moves(make_study, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def create_hub_cache(name, head):
        """Create and select a hub cache with both commits, whose `main` points to `head`."""
        repository = tmp_path / name / "models--me--judge"
        for commit in (FIRST, SECOND):
            (repository / "snapshots" / commit).mkdir(parents=True)
            (repository / "snapshots" / commit / "model.safetensors").touch()
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(head)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))

    study = make_study(models={"custom": {"source": "me/judge"}})
    store, model = study.store, study.models["custom"]
    create_hub_cache("earlier", FIRST)
    assert weights.get_revision(store, model) is None
    weights.fetch_model(store, model)
    create_hub_cache("later", SECOND)
    weights.fetch_model(store, model)
    assert (
        weights.get_cache_namespace(store, model)["revision"]
        == weights.get_model_directory(store, model).name
        == FIRST
    )

    shutil.rmtree(store.root)
    weights.fetch_model(store, model)
    assert weights.get_revision(store, model) == SECOND


def test_vllm_on_gpus_takes_its_parallelism_from_the_entry(make_study, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "mistral", "max_position_embeddings": 1024000}')
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    entry = {"gpus": 2, "vllm": {"gpu_memory_utilization": 0.8}}
    options = build_engine_options(make_study(models={"pixtral-12b": entry}).models["pixtral-12b"], tmp_path)
    expected = {"tensor_parallel_size": 2, "dtype": "bfloat16"}
    expected |= {"block_size": 16, "enable_prefix_caching": True, "gpu_memory_utilization": 0.8}
    assert {name: options[name] for name in expected} == expected
    assert "enforce_eager" not in options
    assert options["max_model_len"] == 20_480
    # The engine's own process gets the options by pickle.
    config = pickle.loads(pickle.dumps(options))["hf_overrides"](LlavaConfig())
    assert config.head_dtype == config.text_config.head_dtype == "float32"
