"""The vLLM judge: an image's questions are short requests that share its prefix in vLLM's cache."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from primafacie.concurrency import iterate_until_error, prefetch_map
from primafacie.config.chat_models import ChatModelConfig
from primafacie.errors import UserError
from primafacie.images import ImageRef
from primafacie.models import weights
from primafacie.models.judges.base import AnswerRequest, JudgeContext, Question, ReplyRequest
from primafacie.models.judges.prompts import PromptBuilder
from primafacie.models.judges.reply_parser import Reply
from primafacie.models.judges.reply_search import (
    TOP_K,
    OpeningPredictor,
    Tokens,
    TopTokens,
    stack_search_rows,
)
from primafacie.models.judges.vllm_engine import (
    REQUESTS_IN_FLIGHT,
    Generation,
    VllmEngine,
    build_engine_options,
    check_vllm_support,
)

IMAGES_IN_FLIGHT = 8
SPECULATION_FREQUENCY = 0.5


@dataclass
class PendingImageRequests:
    """The state of one image's questions while the engine processes them."""

    suffixes: list[Tokens]
    prefix: list[int] = field(default_factory=list)
    # The first request takes the prompt with pixels, and all others the cache reference.
    rendered_prompts: list[dict[str, Any]] = field(default_factory=list)
    open_request_count: int = 0
    results: dict[int, Any] = field(default_factory=dict)


def load_judge(context: JudgeContext[ChatModelConfig]) -> "VllmJudge":
    """Load the judge of `context` on vLLM."""
    model_directory = weights.get_model_directory(context.store, context.model)
    return VllmJudge(context.model, model_directory, context.judging.temperature, context.judging.max_tokens)


class VllmJudge:
    """A `SearchingJudge` that runs the model in `model_directory` on vLLM."""

    def __init__(
        self, model: ChatModelConfig, model_directory: Path, temperature: float, max_tokens: int = 16
    ) -> None:
        options = build_engine_options(model, model_directory)
        check_vllm_support(model, temperature)
        self.prompts = PromptBuilder(model, model_directory)
        self._engine = VllmEngine(model, options)
        self._search = self.prompts.create_search(self._engine.eos_token_ids, max_tokens)
        self._predictor = OpeningPredictor(self.prompts.label_prefix, SPECULATION_FREQUENCY)
        self._temperature = temperature
        # Shared by all calls, since a caller may request replies while it is still iterating over answers.
        self._open_requests: dict[str, tuple[PendingImageRequests, Callable[[Generation], None]]] = {}
        self._request_ids = map(str, itertools.count())

    def answer(self, requests: Iterable[AnswerRequest]) -> Iterator[np.ndarray]:
        """Yield a questions × options array of probabilities for each request."""
        return (rows[:, :-1] for rows in self.search_replies(requests))

    def search_replies(self, requests: Iterable[AnswerRequest]) -> Iterator[np.ndarray]:
        """Like `answer`, with the undecided probability as an additional last column."""

        def start_search(pending: PendingImageRequests, index: int, question: Question) -> None:
            self._continue_search(pending, index, question, {})

        return map(stack_search_rows, self._stream_results(requests, lambda item: item.text, start_search))

    def reply(self, requests: Iterable[ReplyRequest]) -> Iterator[list[Reply]]:
        """Yield, for each request, one sampled reply per question and seed."""

        def start_reply(pending: PendingImageRequests, index: int, item: tuple[Question, int]) -> None:
            def store_reply(generation: Generation) -> None:
                pending.results[index] = self._search.decode_reply(generation.tokens)

            suffix, seed = pending.suffixes[index], item[1] % 2**63
            self._submit_request(pending, suffix, store_reply, max_tokens=self._search.max_tokens, seed=seed)

        return self._stream_results(requests, lambda item: item[0].text, start_reply)

    def _continue_search(
        self,
        pending: PendingImageRequests,
        index: int,
        question: Question,
        top_tokens_by_path: dict[Tokens, TopTokens],
    ) -> None:
        """Store the search's result, or request its unread paths and continue when all have arrived."""
        result = self._search.evaluate(question.options, top_tokens_by_path)
        if not (unread_paths := set(result.unread_paths)):
            pending.results[index] = [*result.probabilities, result.undecided]
            self._predictor.record_search(question.text, result)
            return

        def store_top_tokens(path: Tokens, generation: Generation) -> None:
            for end, top_tokens in enumerate(generation.top_tokens):
                top_tokens_by_path.setdefault(path + generation.tokens[:end], top_tokens)
            unread_paths.remove(path)
            if not unread_paths:
                self._continue_search(pending, index, question, top_tokens_by_path)

        predicted_paths = self._predictor.predict_paths(question.text)
        for path in result.unread_paths:
            # Sampling continues from `path`, so one request covers a complete opening if it is the usual one.
            depth = max(
                (len(other) - len(path) for other in predicted_paths if other[: len(path)] == path), default=0
            )
            suffix, callback = pending.suffixes[index] + path, partial(store_top_tokens, path)
            self._submit_request(pending, suffix, callback, max_tokens=depth + 1, logprobs=TOP_K)

    def _stream_results[T](
        self,
        requests: Iterable[tuple[ImageRef, Sequence[T]]],
        get_text: Callable[[T], str],
        start_item: Callable[[PendingImageRequests, int, T], None],
    ) -> Iterator[list[Any]]:
        """Yield each request's results in order. An unreadable image raises after the results before it."""
        queue: deque[PendingImageRequests] = deque()
        load_errors: list[Exception] = []
        loaded = prefetch_map(lambda request: (request, request[0].load()), requests)
        for (image_ref, items), image in iterate_until_error(loaded, load_errors):
            queue.append(pending := self._prepare_image(image_ref, image, list(map(get_text, items))))
            for index, item in enumerate(items):
                start_item(pending, index, item)
            while queue and (
                len(self._open_requests) >= REQUESTS_IN_FLIGHT or len(queue) >= IMAGES_IN_FLIGHT
            ):
                yield self._wait_for_results(queue.popleft())
        while queue:
            yield self._wait_for_results(queue.popleft())
        if load_errors:
            raise load_errors[0]

    def _prepare_image(self, image_ref: ImageRef, image: Image, texts: list[str]) -> PendingImageRequests:
        """Render the image once for all `texts`: rendering each prompt would be slower than the GPU."""
        if not texts:
            return PendingImageRequests([])
        split = self.prompts.split_prompts(texts)
        expanded, rendered = self._engine.render_image(
            split.shared + split.suffixes[0], image, image_ref.pixels
        )
        prefix = expanded[: self.prompts.get_prefix_length(expanded, split.suffixes[0])]
        length = len(prefix) + max(map(len, split.suffixes)) + self._search.max_tokens
        if length > (limit := self._engine.max_model_length):
            raise UserError(
                f"An image, its question and the reply take {length:,} tokens, and {self.prompts.source} "
                f"runs with max_model_len={limit}. Raise it under `vllm` in the catalogue entry, or reduce "
                "the image's resolution under `processor`."
            )
        return PendingImageRequests(split.suffixes, prefix, rendered)

    def _submit_request(
        self,
        pending: PendingImageRequests,
        suffix: Tokens,
        callback: Callable[[Generation], None],
        **sampling: Any,
    ) -> None:
        prompts, request_id = pending.rendered_prompts, next(self._request_ids)
        self._engine.add_request(
            request_id,
            prompts.pop(0) if len(prompts) > 1 else prompts[0],
            [*pending.prefix, *suffix],
            temperature=self._temperature,
            stop_token_ids=sorted(self._search.stop_tokens),
            **sampling,
        )
        self._open_requests[request_id] = pending, callback
        pending.open_request_count += 1

    def _wait_for_results(self, pending: PendingImageRequests) -> list[Any]:
        while pending.open_request_count:
            for generation in self._engine.run_step():
                owner, callback = self._open_requests.pop(generation.request_id)
                owner.open_request_count -= 1
                callback(generation)
        return [pending.results[index] for index in range(len(pending.suffixes))]
