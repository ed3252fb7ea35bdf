"""The interface of judges: questions about images in, the probability of each answer option out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from primafacie.config.judging import JudgingConfig
from primafacie.config.model import ModelConfig
from primafacie.config.network import NetworkConfig
from primafacie.config.study import ShardsConfig
from primafacie.hashing import digest
from primafacie.images import ImageRef
from primafacie.models.judges.logprobs import LogprobMode
from primafacie.models.judges.reply_parser import LABELS, Reply
from primafacie.store.store import Store


@dataclass(frozen=True)
class Question:
    """A multiple-choice question.

    Attributes:
        text: The prompt, with the options under their labels. Empty for a judge that compares captions.
        options: The description of each option, in the order of the labels (a), (b), (c) and so on.
    """

    text: str
    options: tuple[str, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.options, tuple) or not 2 <= len(self.options) <= len(LABELS):
            raise ValueError(f"options must be a tuple of 2 to {len(LABELS)} strings, got {self.options!r}")

    @cached_property
    def key(self) -> str:
        """The question's part of a cache key."""
        return digest(self.text, *self.options)


@dataclass(frozen=True)
class JudgeContext[M: ModelConfig]:
    """One judge with all the settings that loading it and caching its outputs depend on.

    Attributes:
        name: The judge's name in the catalogue.
        model: Its catalogue entry.
    """

    store: Store
    name: str
    model: M
    judging: JudgingConfig
    network: NetworkConfig
    shards: ShardsConfig


type AnswerRequest = tuple[ImageRef, Sequence[Question]]
type ReplyRequest = tuple[ImageRef, Sequence[tuple[Question, int]]]
type Answers = np.ndarray | Sequence[Sequence[float] | None]


class Judge(Protocol):
    """What every backend implements. The other protocols add what a `JudgeBackend` flag declares."""

    def answer(self, requests: Iterable[AnswerRequest]) -> Iterator[Answers]:
        """Yield for each request, in order, one row per question with the probability of each option.

        All questions of one call have the same number of options. A hosted judge may give NaN where it has
        no probabilities, so that replies are sampled, and None for a failed request, which is not cached.
        """
        ...


class SamplingJudge(Judge, Protocol):
    """A judge whose backend has `supports_sampling`."""

    def reply(self, requests: Iterable[ReplyRequest]) -> Iterator[Sequence[Reply | None]]:
        """Yield for each request, in order, one reply per question and seed; None for a failed request.

        Sampling is from the whole distribution at the judge's temperature, with no top-k or top-p.
        A reply's randomness depends only on its seed, not on the rest of the batch.
        """
        ...


class SearchingJudge(SamplingJudge, Protocol):
    """A judge whose backend has `searches_replies`."""

    def search_replies(self, requests: Iterable[AnswerRequest]) -> Iterator[np.ndarray]:
        """Like `answer`, with one more column: the probability that the search left undecided."""
        ...


class LogprobTestingJudge(SamplingJudge, Protocol):
    """A judge whose backend has `tests_logprobs`.

    Attributes:
        logprob_mode: How log-probabilities are read. None if they are unavailable or `answer` has not run.
        omits_logprobs: Whether the server accepted the parameter but sent no values. That may be
            transient, so the next call of `answer` probes again.
    """

    logprob_mode: LogprobMode | None
    omits_logprobs: bool

    @property
    def tested_logprob_mode(self) -> LogprobMode | None:
        """`logprob_mode` if it was tested against sampled replies."""
        ...

    def read_logprobs(self, requests: Iterable[AnswerRequest]) -> Iterator[Answers]:
        """Like `answer`, with one more column: the probability of unread replies that may be answers."""
        ...

    def require_logprobs(self) -> None:
        """Treat missing log-probabilities as a failure instead of falling back to sampling."""
        ...
