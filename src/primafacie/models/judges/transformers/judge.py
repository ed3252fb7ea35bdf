"""The transformers judge: prefetches images, groups them into batches, and dispatches those to workers."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from itertools import batched, chain, cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from primafacie.concurrency import iterate_until_error, prefetch_map
from primafacie.errors import UserError
from primafacie.models.device import AdaptiveBatcher, check_compiler, load_pretrained, select_device_and_dtype
from primafacie.models.judges.prompts import PromptBuilder
from primafacie.models.judges.reply_search import OpeningPredictor, stack_search_rows
from primafacie.models.judges.transformers import fusion
from primafacie.models.judges.transformers.attention import ATTENTION, assign_cache_layers
from primafacie.models.judges.transformers.families import is_verified
from primafacie.models.judges.transformers.kernels import FlexKernel, GatherKernel
from primafacie.models.judges.transformers.layers import replace_layer_forwards
from primafacie.models.judges.transformers.worker import (
    InferenceWorker,
    PreparedImage,
    Selection,
    WorkerContext,
    prepare_image,
)

if TYPE_CHECKING:
    from primafacie.config.chat_models import ChatModelConfig
    from primafacie.images import ImageRef
    from primafacie.models.judges.base import AnswerRequest, JudgeContext, Question, ReplyRequest
    from primafacie.models.judges.reply_parser import Reply

QUESTIONS_PER_PASS = {"cpu": 34, "cuda": 160}  # On a CPU, the activations must fit its cache.
IMAGES_PER_BATCH = 4
# A reply prefix is read speculatively if this fraction of searches needed it. A GPU pays mostly per pass.
SPECULATION_FREQUENCY = {"cpu": 0.6, "cuda": 0.02}
# A prediction changes tensor shapes, and so rounding. Extra passes are cheap on a CPU, which therefore learns
# only from an image's earlier questions, and gives the same bits wherever a job starts.
LEARNS_ACROSS_IMAGES = {"cpu": False, "cuda": True}
# Cores that share an image synchronize at every operator. More workers would contend for the GIL.
MAX_CPU_WORKERS = 4
GPU_WORKERS = 2  # One queues kernels while the other waits for its results.
LOADER_THREADS = {"cpu": 2, "cuda": 4}
COMPILER_BACKEND = "inductor"

type Task[T] = Callable[[InferenceWorker, Sequence[PreparedImage], Selection], list[list[T]]]
type ImageRequest = tuple[ImageRef, Sequence[Question], Sequence[int]]


def load_judge(context: JudgeContext[ChatModelConfig]) -> TransformersJudge:
    """Load the judge of `context` with transformers."""
    from primafacie.models import weights  # It imports pydantic, which the GPU benchmark runs without.

    model_directory = weights.get_model_directory(context.store, context.model)
    judging = context.judging
    return load_transformers_judge(context.model, model_directory, judging.temperature, judging.max_tokens)


def load_transformers_judge(
    model: ChatModelConfig, model_directory: Path, temperature: float, max_tokens: int = 16
) -> TransformersJudge:
    """Load the model in `model_directory`, optimized if its family is verified.

    Raises:
        UserError: If the family is not verified and the dtype is too imprecise to check packing.
    """
    _, dtype = select_device_and_dtype(model)
    prompts, config = PromptBuilder(model, model_directory), AutoConfig.from_pretrained(model_directory)
    if not is_verified(config) and dtype != torch.float32:
        raise UserError(
            f"Packing is not verified for {model.source}, a {config.model_type} model. Set "
            "`engine: vllm`, or `dtype: float32`, in which an unpacked forward pass can check it."
        )
    # A model sharded across GPUs has hooks that move tensors, which replaced modules would lose.
    optimize = is_verified(config) and model.gpus <= 1
    if model.compile and not optimize:
        raise UserError(
            f"compile=true is not verified for {model.source}, a {config.model_type} model. Remove the key."
        )
    if compiled := model.compile:
        check_compiler(model)
    network = load_pretrained(
        AutoModelForImageTextToText, model_directory, model, attn_implementation=ATTENTION
    )
    return TransformersJudge(network, prompts, temperature, max_tokens, optimize=optimize, compiled=compiled)


def _get_batch_key(image: PreparedImage) -> tuple:
    """Images share a batch if their prefixes have one shape and their tries need little padding."""
    return image.image.size, image.prefix_length, round(4 * math.log2(len(image.texts)))


class TransformersJudge:
    """A `SearchingJudge` on a network that was loaded with `attn_implementation=ATTENTION`.

    Args:
        optimize: Replace modules with faster equivalents. Only for `VERIFIED_FAMILIES` on one device.
        compiled: Also compile the layers, use FlexAttention and batch images.
    """

    def __init__(
        self,
        network: Any,
        prompts: PromptBuilder,
        temperature: float,
        max_tokens: int = 16,
        *,
        optimize: bool,
        compiled: bool,
    ) -> None:
        self.network, self.prompts = network, prompts
        device_type = network.device.type
        compiler = (
            cache(partial(torch.compile, fullgraph=True, backend=COMPILER_BACKEND)) if compiled else None
        )
        if optimize:
            fusion.fuse_network(network, compiled=compiled)
            replace_layer_forwards(network, compiler)
        assign_cache_layers(network.get_decoder())
        create_predictor = partial(OpeningPredictor, prompts.label_prefix, SPECULATION_FREQUENCY[device_type])
        worker_context = WorkerContext(
            network,
            fusion.Float32Head(network, use_tensor_cores=compiled),
            prompts,
            partial(FlexKernel, compile_function=compiler) if compiler else GatherKernel,
            selects_outputs=optimize,
            launch_lock=threading.Lock() if compiled else nullcontext(),
            temperature=temperature,
            search=prompts.create_search(network.generation_config.eos_token_id, max_tokens),
            get_predictor=cache(create_predictor) if LEARNS_ACROSS_IMAGES[device_type] else create_predictor,
        )
        thread_count = torch.get_num_threads()
        if device_type == "cuda":
            worker_count = GPU_WORKERS if compiled else 1
            torch.cuda.synchronize()  # The workers' streams do not wait for the one that loaded the weights.
        else:
            worker_count = 1 if compiled else math.gcd(thread_count, MAX_CPU_WORKERS)
        self.workers = [InferenceWorker(worker_context, has_stream=compiled) for _ in range(worker_count)]
        self._limit_threads = partial(
            torch.set_num_threads, thread_count // worker_count if device_type == "cpu" else 1
        )
        self._executors = [ThreadPoolExecutor(1, initializer=self._limit_threads) for _ in self.workers]
        self.image_batcher = AdaptiveBatcher(IMAGES_PER_BATCH if compiled else 1)
        self.question_batcher = AdaptiveBatcher(QUESTIONS_PER_PASS[device_type])
        self.reply_batcher = AdaptiveBatcher(3 * QUESTIONS_PER_PASS[device_type])
        self._is_checked = False

    def answer(self, requests: Iterable[AnswerRequest]) -> Iterator[np.ndarray]:
        """Yield a questions × options array of probabilities for each request."""
        return (rows[:, :-1] for rows in self.search_replies(requests))

    def search_replies(self, requests: Iterable[AnswerRequest]) -> Iterator[np.ndarray]:
        """Like `answer`, with the undecided probability as an additional last column."""
        image_requests = ((image, questions, ()) for image, questions in requests)
        for rows in self._stream_results(image_requests, self.question_batcher, InferenceWorker.answer):
            yield stack_search_rows(rows)

    def reply(self, requests: Iterable[ReplyRequest]) -> Iterator[list[Reply]]:
        """Yield, for each request, one sampled reply per question and seed."""
        image_requests = (
            (image, [question for question, _ in pairs], [seed for _, seed in pairs])
            for image, pairs in requests
        )
        return self._stream_results(image_requests, self.reply_batcher, InferenceWorker.reply)

    def _check_packing(self, image: PreparedImage) -> None:
        """Compare packed logits with the model's unpacked forward pass. Runs once, on the first image."""

        def measure_error(copies: Sequence[PreparedImage]) -> float:
            self.workers[0].release_cache()
            return self.workers[0].measure_packing_error(image.image, image.texts[0], len(copies))

        error = next(self.image_batcher.map(measure_error, [image] * self.image_batcher.size))
        if not error < (1e-3 if self.network.dtype == torch.float32 else 0.2):
            raise UserError(
                f"Packed logits of {self.prompts.source} differ from unpacked logits by {error:.1%}. "
                "Set `engine: vllm` or `dtype: float32` in its catalogue entry."
            )
        self._is_checked = True

    def _run_batch[T](
        self, worker: InferenceWorker, batcher: AdaptiveBatcher, task: Task[T], batch: Sequence[PreparedImage]
    ) -> list[list[T]]:
        # Similar questions go together, so that they share the most tokens.
        orders = [sorted(range(len(image.texts)), key=image.suffixes.__getitem__) for image in batch]
        ranks = range(max(map(len, orders)))

        def run_questions(selected: Sequence[int]) -> list[list[T]]:
            return task(worker, batch, [order[selected[0] : selected[-1] + 1] for order in orders])

        try:
            # When memory runs out, the images per batch are halved before the questions per pass.
            if len(batch) == 1:
                passes = list(batcher.map(run_questions, ranks))
            else:
                passes = list(map(run_questions, batched(ranks, batcher.size)))
        finally:
            worker.release_cache()
        results = []
        for order, parts in zip(orders, zip(*passes, strict=True), strict=True):
            by_index = dict(zip(order, chain.from_iterable(parts), strict=True))
            results.append([by_index[index] for index in range(len(order))])
        return results

    def _load_batches(self, requests: Iterable[ImageRequest]) -> Iterator[list[PreparedImage]]:
        """Yield consecutive images that can share a batch; an empty batch for a request without questions."""

        def load(request: ImageRequest) -> PreparedImage | None:
            image, questions, seeds = request
            if not questions:
                return None
            texts = [question.text for question in questions]
            options = [question.options for question in questions]
            return prepare_image(self.prompts, self.network.dtype, image.load(), texts, options, seeds)

        batch: list[PreparedImage] = []
        load_errors: list[Exception] = []
        thread_count = LOADER_THREADS[self.network.device.type]
        images = prefetch_map(
            load, requests, 2 * thread_count, thread_count=thread_count, initializer=self._limit_threads
        )
        for image in iterate_until_error(images, load_errors):
            if batch and (not image or _get_batch_key(image) != _get_batch_key(batch[0])):
                yield batch
                batch = []
            batch += [image] if image else []
            if not image or len(batch) >= self.image_batcher.size:
                yield batch
                batch = []
        if batch:
            yield batch
        if load_errors:
            raise load_errors[0]

    def _stream_results[T](
        self, requests: Iterable[ImageRequest], batcher: AdaptiveBatcher, task: Task[T]
    ) -> Iterator[list[T]]:
        """Yield each request's results in order. An unreadable image raises after the results before it."""

        def run_batches(worker: InferenceWorker, batch: list[PreparedImage]) -> list[list[T]]:
            parts = self.image_batcher.map(partial(self._run_batch, worker, batcher, task), batch)
            return list(chain.from_iterable(parts)) or [[]]

        running: deque[Future] = deque()
        load_errors: list[Exception] = []
        worker_cycle = cycle(zip(self.workers, self._executors, strict=True))
        for batch in iterate_until_error(self._load_batches(requests), load_errors):
            if batch and not self._is_checked:
                self._executors[0].submit(self._check_packing, batch[0]).result()
            worker, executor = next(worker_cycle)
            running.append(executor.submit(run_batches, worker, batch))
            if len(running) > 2 * len(self.workers):
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
        if load_errors:
            raise load_errors[0]
