"""Catalogue entries for models behind an OpenAI-compatible server."""

from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_serializer, field_validator

from primafacie.config.credentials import KEY_PATTERN, remove_secrets
from primafacie.config.model import ModelConfig

_RESERVED_OPTIONS = {"model", "messages", "logprobs", "top_logprobs", "n", "stream"}


class ServerModelConfig(ModelConfig):
    """A hosted model. `source` is its name on the server, and `revision` is your label for its version."""

    NOT_IN_KEYS: ClassVar[frozenset[str]] = ModelConfig.NOT_IN_KEYS | {
        "url",
        "key_variable",
        "logprob_test_replies",
        "concurrency",
        "requests_per_second",
    }

    kind: Literal["server"]
    url: str
    """The API's base URL, such as `http://localhost:8000/v1`. `/chat/completions` is appended."""
    key_variable: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The name of the environment variable that holds the key. Never the key itself."""
    logprobs: bool | Literal["auto"] = "auto"
    """Whether the server returns log-probabilities. `auto` detects it, and otherwise samples replies."""
    top_logprobs: PositiveInt = 20
    """The number of most likely tokens to request at each position."""
    logprob_test_replies: NonNegativeInt = 128
    """Replies sampled in each job to test the log-probabilities. With 0 they are trusted to be raw."""
    options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Added to each request's body. A null removes a key, even `temperature`. Secrets are not stored."""
    concurrency: PositiveInt = Field(8, le=256)
    """The maximum number of concurrent requests."""
    requests_per_second: PositiveFloat = 20
    """The maximum request rate. Timeouts and retries follow `network`."""
    gpus: Literal[0] = 0
    """A hosted model needs no local GPU."""

    @field_validator("url")
    @classmethod
    def _normalize_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be an address such as http://localhost:8000/v1")
        if "@" in parts.netloc or parts.query or parts.fragment or KEY_PATTERN.search(url):
            raise ValueError("must hold no password, key or query, since it is logged; use key_variable")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("options")
    @classmethod
    def _check_reserved_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(_RESERVED_OPTIONS & set(options)):
            raise ValueError(f"'{reserved[0]}' is set by the workflow; remove it")
        if options.get("temperature") is not None:
            raise ValueError("set faces.judging.temperature; here `temperature` can only be null")
        return options

    @field_serializer("options")
    def _serialize_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return remove_secrets(options)

    def get_cache_key_settings(self) -> dict[str, Any]:
        """Return the settings in cache keys. An entry has the same keys with and without its secrets."""
        return {name: value for name, value in super().get_cache_key_settings().items() if value != {}}

    @property
    def accepts_temperature(self) -> bool:
        """False with `options: {temperature: null}`: the server samples at its own default."""
        return "temperature" not in self.options

    @property
    def requests_logprobs(self) -> bool:
        """Whether to request log-probabilities, which cannot be interpreted at an unknown temperature."""
        return self.logprobs is not False and self.accepts_temperature

    @property
    def directory(self) -> None:
        """None: a `source` that looks like a path refers to the server's file system."""
        return None

    @property
    def is_on_hub(self) -> bool:
        """False: no weights are downloaded."""
        return False
