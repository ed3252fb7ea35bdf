"""The keys that all catalogue entries have."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from primafacie.config.base import BaseConfig


class TimingsConfig(BaseConfig):
    """The assumed runtimes of a model."""

    loading: NonNegativeFloat
    """Seconds to load and compile the model."""
    image: PositiveFloat
    """Seconds for each image, without its questions."""
    question: NonNegativeFloat = 0
    """Seconds for each question of the default length. The time is scaled for longer questions."""


class ModelConfig(BaseConfig):
    """A catalogue entry."""

    # Excluded from get_cache_key_settings. The weights are identified by their resolved revision.
    NOT_IN_KEYS: ClassVar[frozenset[str]] = frozenset(
        {"source", "revision", "gpus", "memory_gb", "family", "random_weights"}
        | {"seconds", "seconds_per_image"}
    )

    source: str
    """A Hugging Face model ID, or a local directory."""
    revision: str = "main"
    """A branch, tag or commit. It is resolved to a commit once, and recorded in the store."""
    dtype: Literal["float32", "bfloat16", "float16"] = "bfloat16"
    """The precision. With `gpus: 0`, a device that lacks it computes in float32."""
    gpus: NonNegativeInt = 1
    """GPUs requested for each job. With 0 the model runs on a CPU, or on a GPU if one is visible."""
    memory_gb: PositiveInt = 48
    """Main memory for each job."""
    seconds: TimingsConfig | None = None
    """The model's runtimes, on an H100 if it uses a GPU. They size jobs until measured ones are stored."""
    seconds_per_image: PositiveFloat = 0.5
    """Seconds for an image with up to 100 questions. If given, it alone sizes shards and time limits."""
    family: str | None = None
    """Judges of one family are compared with each other."""
    random_weights: bool = False
    """Marks every output that depends on this model as meaningless."""

    @property
    def has_fixed_rate(self) -> bool:
        """Whether the entry gives `seconds_per_image`, which then overrides every other rate."""
        return "seconds_per_image" in self.model_fields_set

    @property
    def directory(self) -> Path | None:
        """The local directory of the weights, or None if `source` is a model ID."""
        path = Path(self.source).expanduser()
        return path if path.is_dir() or self.source.startswith(("/", ".", "~")) else None

    @property
    def public_source(self) -> str:
        """`source` for published outputs: a local directory is reduced to its base name."""
        return (
            Path(self.source).name
            if self.directory or self.source.startswith(("/", ".", "~"))
            else self.source
        )

    def get_cache_key_settings(self) -> dict[str, Any]:
        """Return the settings in cache keys. Defaults are omitted, so a new setting keeps existing keys."""
        return self.model_dump(mode="json", exclude=set(self.NOT_IN_KEYS), exclude_defaults=True)

    @property
    def is_on_hub(self) -> bool:
        """Whether its weights must be fetched and their revision pinned."""
        return self.directory is None
