"""The model catalogue: `resources/models/`, extended by the config's `models`."""

from typing import Annotated, Any, get_args

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    StringConstraints,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from primafacie.config.base import read_yaml
from primafacie.config.chat_models import ChatModelConfig
from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.config.image_models import ImageModelConfig
from primafacie.config.model import ModelConfig
from primafacie.config.server_models import ServerModelConfig
from primafacie.paths import RESOURCES

JUDGE_KINDS = ["chat", "server", "dual_encoder"]
"""The values of `kind` that can be judges. `register_judge_config` extends it."""
_REGISTERED_CONFIGS: dict[str, type[ModelConfig]] = {}


def register_judge_config(config_class: type[ModelConfig]) -> None:
    """Accept catalogue entries with the `kind` of `config_class` as judges."""
    [kind] = get_args(config_class.model_fields["kind"].annotation)
    if kind not in JUDGE_KINDS:
        JUDGE_KINDS.append(kind)
        _REGISTERED_CONFIGS[kind] = config_class


def _validate_entry(entry: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    config_class = _REGISTERED_CONFIGS.get(str(entry.get("kind"))) if isinstance(entry, dict) else None
    return config_class.model_validate(entry) if config_class else handler(entry)


def _merge_with_builtin_entries(user_entries: Any) -> Any:
    """Add the built-in entries. A user's entry with a built-in name overrides only the keys that it sets."""
    if not isinstance(user_entries, dict) or not all(
        isinstance(entry, dict) for entry in user_entries.values()
    ):
        return user_entries
    builtin_entries = {
        name: entry
        for path in sorted(RESOURCES.glob("models/*.yaml"))
        for name, entry in read_yaml(path).items()
    }
    return {
        name: {"kind": "chat"} | builtin_entries.get(name, {}) | user_entries.get(name, {})
        for name in builtin_entries | user_entries
    }


ModelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=200)]
AnyModelConfig = Annotated[
    ChatModelConfig | ServerModelConfig | DualEncoderConfig | ImageModelConfig, Field(discriminator="kind")
]
_CatalogueEntry = Annotated[AnyModelConfig, WrapValidator(_validate_entry), SerializeAsAny()]
Catalogue = Annotated[dict[ModelName, _CatalogueEntry], BeforeValidator(_merge_with_builtin_entries)]
