"""The time of a model's jobs: loading + images + question tokens + replies.

Rates come from the store's metrics log where it has them, and otherwise from the catalogue. They change as
jobs finish, so they may size a shard but never decide which rows its name stands for.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from primafacie.config.model import ModelConfig
from primafacie.config.study import StudyConfig
from primafacie.hashing import digest
from primafacie.models.registry import find_backend
from primafacie.scheduling.throughput import (
    MIN_IMAGE_COUNT,
    JobCost,
    Observation,
    Rates,
    Work,
    find_stalls,
    fit_rates,
)
from primafacie.store.metrics import CPU, ProgressRecorder, read_recent_jobs
from primafacie.store.store import Store

BENCHMARK = "benchmark"
ASSUMED_QUESTIONS = 100
"""The number of questions that `seconds_per_image` includes."""
STANDARD_QUESTION_TOKENS = 26
"""`estimate_question_tokens` of the shipped scenarios, to which the catalogue's `seconds.question` refers."""
REPLY_COST = 2
"""The assumed time of a sampled reply, in questions."""
UNKNOWN_GPU_SLOWDOWN = 2
"""The margin for a GPU that was not timed. With the default `cluster.time_factor` it allows for 3."""
_CHARACTERS_PER_TOKEN, _CHAT_TEMPLATE_TOKENS = 4, 5
_DEFAULT_LOADING_SECONDS = {True: 120, False: 10}  # By whether the model uses a GPU.
_CATALOGUE_GPUS = ("h100", "h200")


def estimate_question_tokens(lengths: Iterable[int]) -> float:
    """Return the mean token count of a question without a tokenizer, or 0 if there is no question.

    Args:
        lengths: The number of characters of each question after the prefix that all share.
    """
    values = list(lengths)
    return float(np.mean(values)) / _CHARACTERS_PER_TOKEN + _CHAT_TEMPLATE_TOKENS if values else 0


def compute_setup_digest(study: StudyConfig, model: ModelConfig) -> str:
    """Return a digest of the settings that a model's speed depends on, such as its engine."""
    synthesis = study.faces.synthesis
    sizes = (synthesis.portrait_size, synthesis.full_body_size) if study.faces.source == "synthesize" else ()
    speed_settings = [getattr(model, key, None) for key in ("gpus", "compile", "batch")]
    return digest(model.source, model.get_cache_key_settings(), speed_settings, study.faces.source, sizes)[
        :12
    ]


def _build_observation(records: Sequence[dict[str, Any]]) -> Observation | None:
    """Return None for a job that cannot give a rate."""
    first, steps = records[0], [record for record in records if record["event"] == "computed"]
    if not steps:
        return None
    images, entries, seconds = np.array(
        [[step["images"], step["cells"], step["seconds"]] for step in steps]
    ).T
    loading = first["seconds"] if first["event"] == "loaded" else None
    is_steady = np.ones(len(steps), dtype=bool)
    if loading is not None and first.get("device") and not first["device"].startswith(CPU):
        if images.sum() < MIN_IMAGE_COUNT and first["task"] != BENCHMARK:
            return None  # Its time is mostly compilation.
        is_steady[images > 0] = ~find_stalls(seconds[images > 0] / images[images > 0])
        loading += seconds[~is_steady].sum()
    entry_count = entries[is_steady].sum()
    tokens = 0 if first.get("is_reply") else first.get("tokens_per_cell", STANDARD_QUESTION_TOKENS)
    work = Work(images[is_steady].sum(), entry_count * tokens, entry_count * first.get("is_reply", False))
    return Observation(work, seconds[is_steady].sum(), loading)


def _is_gpu_type(device: str, gpu_type: str | None) -> bool:
    """Return whether a device name such as `NVIDIA A100-SXM4-80GB` is of SLURM's type, such as `a100_80`."""
    product = re.search(r"[a-z]\d+[a-z]?(?![a-z\d])|\d{4}", (gpu_type or "").lower())
    return bool(product and re.search(rf"{product[0]}(?![a-z\d])", device.lower()))


@dataclass(frozen=True)
class CostModel:
    """The runtime of one model at one task.

    Attributes:
        store: Its metrics log has the recorded jobs.
        task: `synthesize`, `validate`, `judge` or `embed_images`.
        name: The name of `model` in the catalogue.
        setup: `compute_setup_digest` of the model. Only recorded jobs with this digest count.
        gpu_type: `cluster.gpu_type`.
    """

    store: Store
    task: str
    name: str
    model: ModelConfig
    setup: str
    gpu_type: str | None

    @classmethod
    def from_study(cls, study: StudyConfig, task: str, name: str) -> Self:
        """Return the cost model of the study's model `name` at `task`."""
        model = study.models[name]
        return cls(study.store, task, name, model, compute_setup_digest(study, model), study.cluster.gpu_type)

    def create_judge_recorder(
        self, task: str, image_count: int, *, question_tokens: float, is_reply: bool
    ) -> ProgressRecorder:
        """Return a `ProgressRecorder` that also logs what the fit needs to know of a judge's questions."""
        details = {"setup": self.setup, "tokens_per_cell": question_tokens, "is_reply": is_reply}
        return ProgressRecorder(self.store, task, self.name, image_count, details=details)

    @cached_property
    def _assumed_rates(self) -> Rates:
        model = self.model
        loading = model.seconds.loading if model.seconds else _DEFAULT_LOADING_SECONDS[model.gpus > 0]
        if model.seconds and not model.has_fixed_rate:
            image, question = model.seconds.image, model.seconds.question
        else:
            question_fraction = backend.question_time_fraction if (backend := find_backend(model)) else 0
            image = model.seconds_per_image * (1 - question_fraction)
            question = model.seconds_per_image * question_fraction / ASSUMED_QUESTIONS
        return Rates(loading, image, question / STANDARD_QUESTION_TOKENS, question * REPLY_COST)

    @cached_property
    def _measured_rates(self) -> dict[str, Rates]:
        """The fit for each device that the next jobs may run on, the most recently used first."""
        model, observations = self.model, defaultdict(list)
        backend = find_backend(model) if self.task == "judge" else None
        tasks = backend.metrics_tasks if backend else (self.task,)
        for records in read_recent_jobs(self.store, tasks, self.name, self.setup):
            device = records[0].get("device", "")
            # Release 0.2.0 recorded no device, and did not mark the passes that sampled replies.
            is_usable = not (model.gpus and device.startswith(CPU)) and (
                "is_reply" in records[0] or records[0]["task"] not in ("check", "follow_up")
            )
            if is_usable and (observation := _build_observation(records)):
                observations[device].append(observation)
        fits = {device: fit_rates(jobs, self._assumed_rates) for device, jobs in observations.items()}
        rates = {device: fit for device, fit in fits.items() if fit}
        requested = {device: fit for device, fit in rates.items() if _is_gpu_type(device, self.gpu_type)}
        return requested if requested and model.gpus else rates

    def _get_max_rates(self) -> Rates:
        """Return the rates of the slowest device that a job may be given."""
        model, rates = self.model, self._measured_rates
        if not rates and not model.seconds:
            return self._assumed_rates
        is_timed = any(_is_gpu_type(name, self.gpu_type) for name in rates or _CATALOGUE_GPUS)
        table = np.array([astuple(item) for item in rates.values() or [self._assumed_rates]])
        slowdown = UNKNOWN_GPU_SLOWDOWN if model.gpus and not is_timed else 1
        return Rates(*np.maximum(table.max(axis=0), slowdown * table.min(axis=0)).tolist())

    @property
    def _expected_rates(self) -> Rates:
        return next(iter(self._measured_rates.values()), self._assumed_rates)

    def get_timings(self) -> tuple[float, float, float]:
        """Return the expected `loading`, `image` and `question` of the catalogue's `seconds`."""
        rates = self._expected_rates
        return rates.loading, rates.image, rates.question_token * STANDARD_QUESTION_TOKENS

    def estimate(self, work_per_image: Work | None = None) -> JobCost:
        """Return the cost of images that each take `work_per_image`; by default, with no question."""
        work = work_per_image or Work(images=1)
        expected, slowest = self._expected_rates, self._get_max_rates()
        seconds, max_seconds = expected.get_seconds(work), slowest.get_seconds(work)
        if self.model.has_fixed_rate:
            questions = work.question_tokens / STANDARD_QUESTION_TOKENS + REPLY_COST * work.replies
            max_seconds = self.model.seconds_per_image * max(1, questions / ASSUMED_QUESTIONS)
        return JobCost(seconds, expected.loading, max_seconds, slowest.loading, bool(self._measured_rates))
