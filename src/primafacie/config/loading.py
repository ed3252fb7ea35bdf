"""Loading and validation of config files, with the same result for Snakemake and for the CLI."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from snakemake.utils import update_config

from primafacie.config.applicability import require_effective_settings
from primafacie.config.base import read_yaml
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError

BASE_CONFIG = Path("config/config.yaml")


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the content of a JSON or YAML config file, refusing a key that appears twice."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise UserError(f"{path}: '{repeated[0]}' appears twice. Merge the two entries.")
        return dict(pairs)

    content = None
    # Snakemake tries JSON first, and not all JSON is valid for PyYAML.
    with suppress(ValueError, OSError):
        content = json.loads(path.read_bytes(), object_pairs_hook=build_object)
    if not isinstance(content := content or read_yaml(path) or {}, dict):
        raise UserError(f"{path} is not a config: it should hold `key: value` lines.")
    return content


def validate_config(config: dict[str, Any], layers: Sequence[Mapping[str, Any]]) -> StudyConfig:
    """Return the study of `config`, the merge of `layers`, rejecting settings that have no effect."""
    study = StudyConfig.load(config)
    require_effective_settings(study, config, layers)
    return study


def load_study(config_files: Sequence[Path]) -> StudyConfig:
    """Return the study of `config/config.yaml`, if there is one, overridden by `config_files`."""
    layers = [read_config_file(path) for path in [BASE_CONFIG] * BASE_CONFIG.exists() + list(config_files)]
    config: dict[str, Any] = {}
    for layer in layers:
        update_config(config, deepcopy(layer))
    return validate_config(config, layers)


def require_judgments_file(study: StudyConfig) -> None:
    """Raise `UserError` if the study analyses `faces.judgments` and that file does not exist."""
    table = study.faces.judgments if "faces" in study.branches and study.faces.source == "judgments" else None
    if table and not table.is_file():
        raise UserError(f"faces.judgments: {table} does not exist. Correct the path.")
