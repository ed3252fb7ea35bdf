"""The judge backends, each declared once. Importing this module imports no model library."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from primafacie.config.catalogue import register_judge_config
from primafacie.config.chat_models import ChatModelConfig
from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.config.judging import JudgingConfig
from primafacie.config.model import ModelConfig
from primafacie.config.server_models import ServerModelConfig
from primafacie.models import embeddings
from primafacie.models.judges.base import Judge, JudgeContext

VLLM_VERSION = 2  # Increment it when a change to the code alters that engine's answers or replies.


def _get_temperature_field(model: ModelConfig, judging: JudgingConfig) -> dict[str, Any]:
    return {"temperature": judging.temperature}


@dataclass(frozen=True)
class JudgeBackend:
    """How one kind of judge is configured, loaded, scheduled and cached.

    Attributes:
        name: Its key in `BACKENDS`.
        config_class: The class of its catalogue entries, with a literal field `kind`.
        loader: `module:function` of a function from a `JudgeContext` to a `Judge`. Only jobs import it.
        engine: The entries' `engine`, if several backends share `config_class`.
        library: The package that must be installed to run it.
        conda_environment: The stem of its file under `workflow/envs/`.
        runs_locally: False for a hosted judge, which runs as one job on the submitting node.
        supports_sampling: Whether it is a `SamplingJudge`.
        searches_replies: Whether it is a `SearchingJudge`.
        tests_logprobs: Whether it is a `LogprobTestingJudge`.
        uses_chat_template: Whether it renders prompts with the chat template in the model's directory.
        uses_captions: Whether it compares cached embeddings of the options, and ignores a question's text.
        has_probabilities: Whether an entry is asked for probabilities. If not, all judgments are sampled.
        cache_key_fields: What decides an answer besides the entry, its weights, the image and the question.
        question_time_fraction: The fraction of `seconds_per_image` that is spent on the questions.
        metrics_tasks: The prefixes of the tasks in the metrics log that measure its speed.
    """

    name: str
    config_class: type[ModelConfig]
    loader: str
    engine: str | None = None
    library: str | None = None
    conda_environment: str = "models"
    runs_locally: bool = True
    supports_sampling: bool = False
    searches_replies: bool = False
    tests_logprobs: bool = False
    uses_chat_template: bool = False
    uses_captions: bool = False
    has_probabilities: Callable[[Any], bool] = lambda model: True
    cache_key_fields: Callable[[Any, JudgingConfig], dict[str, Any]] = _get_temperature_field
    question_time_fraction: float = 0.5
    metrics_tasks: tuple[str, ...] = ("judge", "check", "follow_up", "benchmark")


BACKENDS: dict[str, JudgeBackend] = {}


def register_backend(backend: JudgeBackend) -> None:
    """Add `backend`, and make the catalogue accept its entries.

    Raises:
        ValueError: A backend of that name is already registered.
    """
    if backend.name in BACKENDS:
        raise ValueError(f"A judge backend with name={backend.name!r} is registered. Choose another name.")
    register_judge_config(backend.config_class)
    BACKENDS[backend.name] = backend


def find_backend(model: ModelConfig) -> JudgeBackend | None:
    """Return the backend of a catalogue entry, or None if the entry is not a judge."""
    identity = type(model), getattr(model, "engine", None)
    return next((item for item in BACKENDS.values() if (item.config_class, item.engine) == identity), None)


def get_backend(model: ModelConfig) -> JudgeBackend:
    """Return the backend of a judge's catalogue entry.

    Raises:
        ValueError: The entry is not a judge.
    """
    if (backend := find_backend(model)) is None:
        raise ValueError(f"No judge backend has config_class={type(model).__name__}. Call register_backend.")
    return backend


def load_judge(context: JudgeContext) -> Judge:
    """Import the judge's backend and load its model."""
    judge: Judge = resolve_name(get_backend(context.model).loader)(context)
    return judge


def gives_probabilities(model: ModelConfig) -> bool:
    """Return whether the judge is asked for the probabilities of the options."""
    return get_backend(model).has_probabilities(model)


def gives_replies(model: ModelConfig) -> bool:
    """Return whether the judge can generate text."""
    return get_backend(model).supports_sampling


def is_sampled(model: ModelConfig, judging: JudgingConfig) -> bool:
    """Return whether every judgment is a sampled reply."""
    return gives_replies(model) and (judging.mode == "sampled" or not gives_probabilities(model))


def _get_vllm_key_fields(model: ChatModelConfig, judging: JudgingConfig) -> dict[str, Any]:
    return {"temperature": judging.temperature, "vllm_version": VLLM_VERSION}


def _get_server_key_fields(model: ServerModelConfig, judging: JudgingConfig) -> dict[str, Any]:
    fields: dict[str, Any] = {"temperature": judging.temperature if model.accepts_temperature else None}
    # Two servers can serve different weights under one name, unless the user's `revision` says otherwise.
    return fields if "revision" in model.model_fields_set else fields | {"url": model.url}


register_backend(
    JudgeBackend(
        "transformers",
        ChatModelConfig,
        "primafacie.models.judges.transformers.judge:load_judge",
        engine="transformers",
        library="transformers",
        supports_sampling=True,
        searches_replies=True,
        uses_chat_template=True,
    )
)
register_backend(
    JudgeBackend(
        "vllm",
        ChatModelConfig,
        "primafacie.models.judges.vllm:load_judge",
        engine="vllm",
        library="vllm",
        conda_environment="vllm",
        supports_sampling=True,
        searches_replies=True,
        uses_chat_template=True,
        cache_key_fields=_get_vllm_key_fields,
    )
)
register_backend(
    JudgeBackend(
        "openai",
        ServerModelConfig,
        "primafacie.models.judges.openai:load_judge",
        conda_environment="analysis",
        runs_locally=False,
        supports_sampling=True,
        tests_logprobs=True,
        has_probabilities=lambda model: model.requests_logprobs,
        cache_key_fields=_get_server_key_fields,
        question_time_fraction=0.99,
    )
)
register_backend(
    JudgeBackend(
        "dual_encoder",
        DualEncoderConfig,
        "primafacie.models.judges.dual_encoder:load_judge",
        library="transformers",
        uses_captions=True,
        cache_key_fields=lambda model, judging: {"embeddings": embeddings.VERSION},
        question_time_fraction=0,
        metrics_tasks=("embed_images",),
    )
)
