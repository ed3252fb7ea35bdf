"""Which files of a model repository or directory the loaders read."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.config.model import ModelConfig
from primafacie.errors import UserError

_DIFFUSERS_STEMS = ("diffusion_pytorch_model", "model")
_OPEN_CLIP_STEMS = ("open_clip_model", "open_clip_pytorch_model")
STANDARD_STEMS = {*_DIFFUSERS_STEMS, *_OPEN_CLIP_STEMS}
_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf"}
_TOKENIZER_SUFFIXES = {".model", ".spm", ".bpe", ".codes", ".tiktoken", ".jinja"}
_CONFIG_NAME = re.compile(
    r".*(config|token|vocab|merges|template|index|process|params|tekken|normalizer).*\.json"
    r"|.*(vocab|merges|dict).*\.txt|tokenizer\.model.*"
)
_TRAINING_STATE = re.compile(r"(optimizer|scheduler|scaler|rng_state|random_states|training_args)[_\d]*\.\w+")
_UNLOADED_DIRECTORY = re.compile(r"checkpoint.*|global_step\d+|runs|logs|wandb|onnx|openvino|original")


def _is_loaded(name: Path, has_custom_code: bool) -> bool:
    if _TRAINING_STATE.fullmatch(name.name) or any(map(_UNLOADED_DIRECTORY.fullmatch, name.parent.parts)):
        return False
    if name.suffix == ".py":
        return has_custom_code
    return name.suffix in _WEIGHT_SUFFIXES | _TOKENIZER_SUFFIXES or bool(_CONFIG_NAME.fullmatch(name.name))


def select_output_determining_files(directory: Path, names: Sequence[Path]) -> list[Path]:
    """Return those of `names`, relative to `directory`, that can affect a model's output.

    These are weights, configs, tokenizer files, chat templates, and code that a config refers to.
    Documentation, logs, evaluation results and training state are left out.
    """
    configs = (directory / name for name in names if name.name.endswith("config.json"))
    has_custom_code = any(name.suffix == ".py" for name in names) and any(
        b'"auto_map"' in config.read_bytes() for config in configs
    )
    return [name for name in names if _is_loaded(name, has_custom_code)]


def _read_json(path: Path) -> dict:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError:
        raise UserError(f"{path} is not valid JSON. Delete it, and it is downloaded again.") from None


def _list_checkpoints(snapshot: Path, prefix: str, stems: Sequence[str]) -> list[list[str]]:
    """Return the files of each checkpoint that may exist under `prefix`: sharded ones, then single files."""
    indexes = (_read_json(snapshot / f"{prefix}{stem}.safetensors.index.json") for stem in stems)
    sharded = [sorted({prefix + name for name in index["weight_map"].values()}) for index in indexes if index]
    return sharded + [[f"{prefix}{stem}.safetensors"] for stem in stems]


def list_checkpoint_candidates(model: ModelConfig, snapshot: Path) -> dict[str, list[list[str]]]:
    """Return the alternative checkpoints of each component of `model`, in order of preference.

    Args:
        model: The catalogue entry, which decides the loader.
        snapshot: A directory with the repository's JSON files; it needs no weights.

    Returns:
        For each component's path prefix (empty for the root), lists of file names. One list suffices.
    """
    if pipeline := _read_json(snapshot / "model_index.json"):
        return {
            f"{name}/": _list_checkpoints(snapshot, f"{name}/", _DIFFUSERS_STEMS)
            for name in pipeline
            if (snapshot / name / "config.json").is_file()
        }
    if isinstance(model, DualEncoderConfig) and (
        model.architecture or (snapshot / "open_clip_config.json").exists()
    ):
        return {"": _list_checkpoints(snapshot, "", _OPEN_CLIP_STEMS)}
    return {"": _list_checkpoints(snapshot, "", ("model",))}
