"""A judge behind any OpenAI-compatible server."""

import base64
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle, islice
from typing import Any

import numpy as np

from primafacie.concurrency import iterate_until_error, prefetch_map
from primafacie.config.network import NetworkConfig
from primafacie.config.server_models import ServerModelConfig
from primafacie.errors import UserError
from primafacie.hashing import derive_seed
from primafacie.http_client import TransientError
from primafacie.images import ImageRef, encode_png
from primafacie.models.judges.base import AnswerRequest, JudgeContext, Question, ReplyRequest
from primafacie.models.judges.chat_client import ChatClient, Completion, LogprobsRejectedError
from primafacie.models.judges.logprobs import (
    LogprobMode,
    Positions,
    agree_with_replies,
    compute_answer_row,
    compute_label_probabilities,
    is_greedy_path,
    select_mode,
)
from primafacie.models.judges.reply_parser import FinishReason, Reply

LABEL_TOKENS = 4  # A line break, a space, the bracket and the letter.
AVAILABILITY_ATTEMPTS = 16  # Consecutive replies without log-probabilities that show a server has none.
PROBE_COUNT = 8  # Image-question pairs whose log-probabilities are compared between temperatures.
SAMPLED_PROBE_COUNT = 4  # Of those, the least saturated are also compared with sampled replies.
PATH_ATTEMPTS = 3  # Requests for one question, until the sampled path to the label is the likeliest.
log = logging.getLogger(__name__)

type Probe = tuple[str, Question]  # An image's data URL, and a question.


def _encode_data_url(image: ImageRef) -> str:
    # Lossless, so that the server sees the pixels under which its answer is stored.
    return "data:image/png;base64," + base64.b64encode(encode_png(image.load())).decode()


def _select_probes(requests: Sequence[AnswerRequest]) -> list[Probe]:
    """Return up to `PROBE_COUNT` pairs, spread over the images and the questions."""
    indices = np.linspace(0, len(requests) - 1, PROBE_COUNT).round().astype(int)
    rng = np.random.default_rng(0)
    pairs = (
        (requests[index][0], requests[index][1][int(rng.integers(len(requests[index][1])))])
        for index in indices
    )
    return [(_encode_data_url(image), question) for image, question in pairs]


def _read_positions(completion: Completion) -> Positions | None:
    if completion.positions:
        compute_label_probabilities(
            completion.positions, 1
        )  # Raises for malformed values, which are retried.
    return completion.positions


class ServerJudge:
    """A `LogprobTestingJudge`: it uses a server's log-probabilities only if they describe its replies."""

    def __init__(
        self, model: ServerModelConfig, network: NetworkConfig, temperature: float, max_tokens: int
    ) -> None:
        self.model, self.temperature, self.max_tokens = model, temperature, max_tokens
        self.logprob_mode: LogprobMode | None = None
        self.omits_logprobs = False
        self._probe_results: dict[Probe, Positions] = {}  # At temperature 0, kept to save a request.
        self._client, self._backoff_seconds = ChatClient(model, network), network.backoff_seconds
        # Above temperature 1, the tokens that a server does not list could hold any probability.
        self._needs_test = model.requests_logprobs and temperature <= 1

    @property
    def tested_logprob_mode(self) -> LogprobMode | None:
        """`logprob_mode`, unless `logprob_test_replies` is 0."""
        return self.logprob_mode if self.model.logprob_test_replies else None

    def require_logprobs(self) -> None:
        """Treat `logprobs: auto` as `logprobs: true`."""
        if self.model.logprobs == "auto":
            self.model = self._client.model = self.model.model_copy(update={"logprobs": True})

    def answer(self, requests: Iterable[AnswerRequest]) -> Iterator[list[tuple[float, ...] | None]]:
        """Yield each question's probabilities: NaN where they are unknown, so that replies are sampled."""
        return ([row and row[:-1] for row in rows] for rows in self.read_logprobs(requests))

    def read_logprobs(self, requests: Iterable[AnswerRequest]) -> Iterator[list[tuple[float, ...] | None]]:
        """Like `answer`, with one more column: the probability of unread replies that may be answers."""
        requests = list(requests)
        if (self._needs_test or self.omits_logprobs) and requests:
            self.omits_logprobs = False
            self.logprob_mode, self._needs_test = self._detect_mode(requests), False
        return self._stream(self._request_answer, requests)

    def reply(self, requests: Iterable[ReplyRequest]) -> Iterator[list[Reply | None]]:
        """Yield one sampled reply for each question and seed."""
        return self._stream(self._request_reply, requests)

    def _stream[Item, Result](
        self, send: Callable[[str, Item], Result], requests: Iterable[tuple[ImageRef, Sequence[Item]]]
    ) -> Iterator[list[Result | None]]:
        """Yield each image's results in order, keeping `concurrency` requests in flight across images.

        After a permanent failure no request is sent. The results that have arrived are still yielded, with
        None for the others, before the error is raised.
        """
        request_errors: list[Exception] = []
        image_errors: list[Exception] = []  # Separate, since a request error also drops the queued requests.

        def send_unless_failed(image_url: str, item: Item) -> Result | None:
            try:
                return None if request_errors else send(image_url, item)
            except Exception as error:
                request_errors.append(error)
                return None

        pool = ThreadPoolExecutor(self.model.concurrency)
        pending: deque[list[Future]] = deque()
        encoded = prefetch_map(lambda request: (_encode_data_url(request[0]), request[1]), requests, 2)
        try:
            for image_url, items in iterate_until_error(encoded, image_errors):
                if request_errors:
                    break
                pending.append([pool.submit(send_unless_failed, image_url, item) for item in items])
                while sum(map(len, pending)) - len(pending[0]) >= self.model.concurrency:
                    yield [future.result() for future in pending.popleft()]
            while pending:
                yield [future.result() for future in pending.popleft()]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if errors := request_errors or image_errors:
            raise errors[0]

    def _detect_mode(self, requests: Sequence[AnswerRequest]) -> LogprobMode | None:
        is_tested = self.model.logprob_test_replies > 0
        probes = _select_probes(requests if is_tested else requests[:1])
        if self.model.logprobs == "auto" and not self._probe_availability(probes):
            log.warning("%s gives no log-probabilities, so its replies are sampled.", self.model.source)
            return None
        if not is_tested:
            return LogprobMode.GREEDY
        if mode := self._test_logprobs(probes):
            return mode
        message = f"The log-probabilities of {self.model.source} do not describe its sampled replies"
        if self.model.logprobs is True:
            raise UserError(f"{message}. Set `logprobs: false` in its entry, to sample replies.")
        log.warning("%s, so its replies are sampled.", message)
        return None

    def _probe_availability(self, probes: Sequence[Probe]) -> bool:
        """Return False if the server rejects log-probabilities, or omits them for several backoff periods."""
        parameters = self._build_logprob_parameters(0, 0)
        for image, question in islice(cycle(probes), AVAILABILITY_ATTEMPTS):
            try:
                if positions := self._client.complete(image, question, parameters, _read_positions):
                    self._probe_results[image, question] = positions
                    return True
            except LogprobsRejectedError:
                return False
            time.sleep(self._backoff_seconds / 4)
        self.omits_logprobs = True
        return False

    def _test_logprobs(self, probes: Sequence[Probe]) -> LogprobMode | None:
        """Return the mode that is consistent between temperatures and agrees with sampled replies."""
        references, greedy, sampled = (
            self._map_concurrently(
                self._request_logprobs, [(*probe, temperature, index) for index, probe in enumerate(probes)]
            )
            for temperature in (1, 0, self.temperature)
        )
        candidates = {LogprobMode.GREEDY: greedy, LogprobMode.RAW: sampled, LogprobMode.PROCESSED: sampled}
        if (mode := select_mode(references, candidates, self.temperature)) is None:
            return None
        probabilities = [
            self._compute_row(question, positions, mode)[:-1]
            for (_, question), positions in zip(probes, candidates[mode], strict=True)
        ]
        covered = [index for index, row in enumerate(probabilities) if sum(row) > 0]
        if not covered:
            return mode
        covered.sort(key=lambda index: -sorted(probabilities[index])[-2])
        indices = list(islice(cycle(covered[:SAMPLED_PROBE_COUNT]), self.model.logprob_test_replies))
        arguments = [
            (probes[index][0], (probes[index][1], derive_seed(draw))) for draw, index in enumerate(indices)
        ]
        replies = [reply.text for reply in self._map_concurrently(self._request_reply, arguments)]
        return mode if agree_with_replies([probabilities[index] for index in indices], replies) else None

    def _map_concurrently[R](self, function: Callable[..., R], arguments: Sequence[tuple]) -> list[R]:
        with ThreadPoolExecutor(self.model.concurrency) as pool:
            return list(pool.map(lambda item: function(*item), arguments))

    def _request_answer(self, image: str, question: Question) -> tuple[float, ...]:
        unknown = (np.nan,) * (len(question.options) + 1)
        if self.logprob_mode is None:
            return unknown
        is_greedy = self.logprob_mode == LogprobMode.GREEDY
        for attempt in range(PATH_ATTEMPTS):
            positions = self._request_logprobs(image, question, 0 if is_greedy else self.temperature, attempt)
            if is_greedy or is_greedy_path(positions):
                return self._compute_row(question, positions, self.logprob_mode)
        return unknown

    def _compute_row(self, question: Question, positions: Positions, mode: LogprobMode) -> tuple[float, ...]:
        temperature = 1 if mode == LogprobMode.PROCESSED else self.temperature
        return compute_answer_row(positions, temperature, len(question.options))

    def _build_logprob_parameters(self, temperature: float, seed: int) -> dict[str, Any]:
        parameters = {"logprobs": True, "top_logprobs": self.model.top_logprobs, "max_tokens": LABEL_TOKENS}
        sampling = {"top_p": 1, "seed": seed % 2**31} if temperature else {}
        return parameters | sampling | {"temperature": temperature}

    def _request_logprobs(
        self, image: str, question: Question, temperature: float, attempt: int = 0
    ) -> Positions:
        """Return the log-probabilities of a reply's first tokens, which are empty for a blocked reply."""

        def read_completion(completion: Completion) -> Positions:
            if completion.reply.finish_reason == FinishReason.REFUSAL:
                return []
            if not (positions := _read_positions(completion)):
                raise TransientError("a reply with no log-probabilities (`logprobs: false` samples instead)")
            return positions

        if not temperature and (probed := self._probe_results.pop((image, question), None)):
            return probed
        seed = derive_seed(image, question.key, attempt) if temperature else 0
        return self._client.complete(
            image, question, self._build_logprob_parameters(temperature, seed), read_completion
        )

    def _request_reply(self, image: str, item: tuple[Question, int]) -> Reply:
        question, seed = item
        parameters = {"temperature": self.temperature, "top_p": 1, "max_tokens": self.max_tokens}
        return self._client.complete(
            image, question, parameters | {"seed": seed % 2**31}, lambda completion: completion.reply
        )


def load_judge(context: JudgeContext[ServerModelConfig]) -> ServerJudge:
    """Return the judge. No request is sent until it is asked."""
    return ServerJudge(
        context.model, context.network, context.judging.temperature, context.judging.max_tokens
    )
