"""Runs batches of images through a network: the shared prefix once, then the questions as tries."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from primafacie.errors import UserError
from primafacie.models.judges.reply_parser import Reply
from primafacie.models.judges.reply_search import TOP_K, OpeningPredictor, ReplySearch, Tokens, TopTokens
from primafacie.models.judges.transformers.attention import ForwardPass, KVCache, TrieStep, run_pass
from primafacie.models.judges.transformers.kernels import QueryLayout, TrieKernel, to_device
from primafacie.models.judges.transformers.trie import Trie

if TYPE_CHECKING:
    from PIL.Image import Image

    from primafacie.models.judges.prompts import PromptBuilder
    from primafacie.models.judges.transformers.fusion import Float32Head

Selection = Sequence[Sequence[int]]
"""For each image of a batch, the indices of the questions that go into one pass."""
_SPARE_ROWS = 64  # In the KV cache, for the openings of the replies.


@dataclass(frozen=True)
class PreparedImage:
    """An image's prefix inputs, with the text, options, seed and suffix tokens of each question."""

    image: Image
    texts: Sequence[str]
    options: Sequence[tuple[str, ...]]
    seeds: Sequence[int]
    prefix: dict[str, Tensor]
    suffixes: list[Tokens]

    @property
    def prefix_length(self) -> int:
        """The token count of the shared prefix, including the image tokens."""
        return self.prefix["input_ids"].shape[1]


def prepare_image(
    prompts: PromptBuilder,
    dtype: torch.dtype,
    image: Image,
    texts: Sequence[str],
    options: Sequence[tuple[str, ...]] = (),
    seeds: Sequence[int] = (),
) -> PreparedImage:
    """Run the processor on `image`, and split the prompts of `texts` into a prefix and suffixes."""
    suffixes = prompts.split_prompts(texts).suffixes
    inputs = prompts.build_inputs(image, texts[0]).to(dtype)
    length = prompts.get_prefix_length(inputs["input_ids"][0].tolist(), suffixes[0])
    for name in ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids"):
        if name in inputs:
            inputs[name] = inputs[name][:, :length]
    return PreparedImage(image, texts, options, seeds, dict(inputs), suffixes)


@dataclass(frozen=True)
class WorkerContext:
    """The state shared by the workers of one judge."""

    network: Any
    head: Float32Head
    prompts: PromptBuilder
    create_kernel: Callable[[QueryLayout], TrieKernel]
    selects_outputs: bool
    """Whether the decoder returns states only for a step's outputs."""
    launch_lock: AbstractContextManager
    """Held while a worker runs the network's Python code: torch.compile is not thread-safe."""
    temperature: float
    search: ReplySearch
    get_predictor: Callable[[], OpeningPredictor]
    """Returns the predictor for a new batch."""


class InferenceWorker:
    """Owns one batch's KV cache and, on a GPU, a stream, so its waits do not stall another worker."""

    def __init__(self, context: WorkerContext, *, has_stream: bool) -> None:
        self.context, self.device = context, context.network.device
        # A shallow copy shares all modules. Qwen3-VL stores the current batch's `rope_deltas` on it.
        self._body = copy.copy(context.network.model)
        self._stream = torch.cuda.Stream(self.device) if has_stream and self.device.type == "cuda" else None
        self._plan_first_step = lru_cache(8)(self._plan_first_step)  # type: ignore[method-assign]
        self._cache = KVCache(0)
        self._predictor = context.get_predictor()
        self._prefix_length = 0
        self._first_positions: Tensor | int = 0

    @contextmanager
    def _launch_kernels(self) -> Iterator[None]:
        with self.context.launch_lock, torch.cuda.stream(self._stream), torch.inference_mode():
            yield

    def _read_back(self, tensor: Tensor) -> np.ndarray:
        with torch.cuda.stream(self._stream):
            return tensor.cpu().numpy()

    def _to_device(self, inputs: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
        return {name: torch.cat([entry[name].to(self.device) for entry in inputs]) for name in inputs[0]}

    def run_prefixes(self, batch: Sequence[PreparedImage], trie_length: int = 0) -> None:
        """Encode images of one size, and leave room in the KV cache for `trie_length` nodes."""
        self._prefix_length = batch[0].prefix_length
        self._cache = KVCache(self._prefix_length + trie_length + _SPARE_ROWS)
        with self._launch_kernels(), run_pass(ForwardPass(len(batch), self._cache)):
            self._body(**self._to_device([entry.prefix for entry in batch]), use_cache=False)
            # Under M-RoPE an image takes fewer positions than it has tokens.
            deltas = getattr(self._body, "rope_deltas", None)
            self._first_positions = self._prefix_length + (0 if deltas is None else deltas)

    def release_cache(self) -> None:
        """Free the current batch's KV cache, and take the next batch's predictor."""
        self._cache, self._predictor = KVCache(0), self.context.get_predictor()

    def _plan_step(
        self, prefix_length: int, tries: Sequence[Trie], start: int, nodes: Sequence[Sequence[int]]
    ) -> tuple[TrieStep, list[np.ndarray]]:
        """Return the step over the nodes from `start` on, and the row of its logits for each of `nodes`."""
        length = max(start + 2, *map(len, tries))  # The compiler would specialize on one token.
        distinct = [np.unique(np.array(entry, dtype=np.int64), return_inverse=True) for entry in nodes]
        output_count = max(2, *(len(values) for values, _ in distinct))
        outputs = np.full((len(tries), output_count), start)
        for trie, row, (values, _) in zip(tries, outputs, distinct, strict=True):
            trie.pad(length)
            row[: len(values)] = values
        depths = np.array([trie.depths for trie in tries])
        lineages = np.stack([trie.get_lineages(np.arange(start, length), depths.max() + 1) for trie in tries])
        output_lineages = np.take_along_axis(lineages, outputs[..., None] - start, axis=1)
        step = TrieStep(
            start=prefix_length + start,
            tokens=to_device(np.array([trie.tokens[start:] for trie in tries]), self.device),
            depths=to_device(depths[:, start:].copy(), self.device),
            output_indices=to_device(outputs - start, self.device),
            attend_from_all=self.context.create_kernel(QueryLayout(prefix_length, lineages, depths)),
            attend_from_outputs=self.context.create_kernel(
                QueryLayout(prefix_length, output_lineages, depths)
            ),
        )
        return step, [index * output_count + rows for index, (_, rows) in enumerate(distinct)]

    def _plan_first_step(
        self, prefix_length: int, paths: tuple[tuple[Tokens, ...], ...]
    ) -> tuple[list[Trie], list[list[int]], TrieStep, list[np.ndarray]]:
        """Cached, so that the tries and masks of a question set are built once."""
        tries = [Trie() for _ in paths]
        nodes = [list(map(trie.add_path, entry)) for trie, entry in zip(tries, paths, strict=True)]
        with self._launch_kernels():
            return tries, nodes, *self._plan_step(prefix_length, tries, 0, nodes)

    def _compute_logits(self, step: TrieStep) -> Tensor:
        """Return the logits of the step's outputs, one image after another."""
        self._cache.reserve(step.start + step.tokens.shape[1])
        with run_pass(ForwardPass(len(step.tokens), self._cache, step)):
            states = self.context.network.get_decoder()(
                input_ids=step.tokens,
                position_ids=self._first_positions + step.depths,
                # A mask of four dimensions is taken as it is, so the model builds none.
                attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=self.device),
                use_cache=False,
            ).last_hidden_state
        if not self.context.selects_outputs:
            states = states.take_along_dim(step.output_indices[..., None].to(states.device), dim=1)
        return self.context.head(states.flatten(0, 1))

    def _start_tries(
        self, batch: Sequence[PreparedImage], paths: Sequence[Sequence[Tokens]]
    ) -> tuple[list[Trie], list[list[int]], TrieStep, list[np.ndarray]]:
        """Plan the first step over `paths`, and run the prefixes unless the cache already contains them."""
        tries, nodes, step, rows = self._plan_first_step(batch[0].prefix_length, tuple(map(tuple, paths)))
        if not self._cache.layers:
            try:
                self.run_prefixes(batch, len(tries[0]))
            except torch.OutOfMemoryError:
                self.release_cache()
                raise
        return [trie.copy() for trie in tries], nodes, step, rows

    def _read_top_tokens(self, step: TrieStep) -> list[TopTokens]:
        """Return the top tokens of each output of `step`, with one transfer from the device."""
        with self._launch_kernels():
            top = (self._compute_logits(step) / self.context.temperature).log_softmax(-1).topk(TOP_K)
            # In float32, the improbable option would underflow at a low temperature.
            stacked = torch.stack([top.indices.double(), top.values.double().exp()])
        tokens, probabilities = self._read_back(stacked)
        return list(zip(tokens.astype(np.int64).tolist(), probabilities.tolist(), strict=True))

    def answer(self, batch: Sequence[PreparedImage], selection: Selection) -> list[list[list[float]]]:
        """Return each selected question's probability of each option, then its undecided probability."""
        search, predictor = self.context.search, self._predictor
        pairs = list(zip(batch, selection, strict=True))
        # Keyed by suffix, since questions with equal tokens share their trie nodes.
        top_tokens: list[dict[Tokens, dict[Tokens, TopTokens]]] = [defaultdict(dict) for _ in batch]
        answers: list[dict[int, list[float]]] = [{} for _ in batch]
        pending = [
            {index: predictor.predict_paths(image.texts[index]) for index in indices}
            for image, indices in pairs
        ]

        def get_paths() -> list[list[Tokens]]:
            return [
                [image.suffixes[index] + path for index, paths in requests.items() for path in paths]
                for image, requests in zip(batch, pending, strict=True)
            ]

        tries, _, step, rows = self._start_tries(batch, get_paths())
        while True:
            outputs = self._read_top_tokens(step)
            for image, requests, image_rows, image_top_tokens, image_answers in zip(
                batch, pending, rows, top_tokens, answers, strict=True
            ):
                row_iterator = iter(image_rows.tolist())
                for index, paths in requests.items():
                    for path in paths:
                        image_top_tokens[image.suffixes[index]][path] = outputs[next(row_iterator)]
                for index in list(requests):
                    result = search.evaluate(image.options[index], image_top_tokens[image.suffixes[index]])
                    requests[index] = tuple(result.unread_paths)
                    if not result.unread_paths:
                        del requests[index]
                        image_answers[index] = [*result.probabilities, result.undecided]
                        predictor.record_search(image.texts[index], result)
            if not any(pending):
                return [
                    [entry[index] for index in indices]
                    for entry, indices in zip(answers, selection, strict=True)
                ]
            start = len(tries[0])
            nodes = [list(map(trie.add_path, entry)) for trie, entry in zip(tries, get_paths(), strict=True)]
            with self._launch_kernels():
                step, rows = self._plan_step(self._prefix_length, tries, start, nodes)

    def _sample_tokens(self, logits: Tensor, rows: np.ndarray, quantiles: Sequence[float]) -> Tensor:
        """Return the token at each quantile of its row's distribution, or -1 if that is not finite."""
        totals = (logits[to_device(rows, logits.device)] / self.context.temperature).softmax(-1)
        totals = totals.cumsum(-1, dtype=torch.float64)
        points = to_device(np.array(quantiles), logits.device)[:, None] * totals[:, -1:]
        return torch.searchsorted(totals, points, right=True).where(points.isfinite(), -1)[:, 0]

    def reply(self, batch: Sequence[PreparedImage], selection: Selection) -> list[list[Reply]]:
        """Return one sampled reply for each selected question, drawn from its seed alone."""
        prompts, search = self.context.prompts, self.context.search
        pairs = list(zip(batch, selection, strict=True))
        rngs = [[np.random.default_rng(image.seeds[index]) for index in indices] for image, indices in pairs]
        replies: list[list[list[int]]] = [[[] for _ in indices] for indices in selection]
        paths = [[image.suffixes[index] for index in indices] for image, indices in pairs]
        tries, nodes, step, rows = self._start_tries(batch, paths)
        active = [dict(enumerate(entry)) for entry in nodes]
        while True:
            with self._launch_kernels():
                logits = self._compute_logits(step)
                sampled = [
                    self._sample_tokens(logits, image_rows, [image_rngs[index].random() for index in entry])
                    for image_rows, image_rngs, entry in zip(rows, rngs, active, strict=True)
                ]
            start = len(tries[0])
            for trie, entry, image_replies, tokens in zip(tries, active, replies, sampled, strict=True):
                for (index, node), token in zip(
                    list(entry.items()), self._read_back(tokens).tolist(), strict=True
                ):
                    if token < 0:
                        raise UserError(
                            f"{prompts.source} returned NaN or infinite logits with "
                            f"dtype={self.context.network.dtype}. Set `dtype: float32` in its entry."
                        )
                    image_replies[index].append(token)
                    if token in search.stop_tokens or len(image_replies[index]) == search.max_tokens:
                        del entry[index]
                    else:
                        entry[index] = trie.add_path((token,), node)
            if not any(active):
                return [list(map(search.decode_reply, entry)) for entry in replies]
            with self._launch_kernels():
                nodes = [list(entry.values()) for entry in active]
                step, rows = self._plan_step(self._prefix_length, tries, start, nodes)

    def measure_packing_error(self, image: Image, question: str, batch_size: int) -> float:
        """Return SD(packed - unpacked logits) / SD(unpacked logits) for `question`."""
        network, prompts = self.context.network, self.context.prompts
        prepared = prepare_image(prompts, network.dtype, image, ["Describe what you see.", question])
        _, _, step, rows = self._start_tries([prepared] * batch_size, [prepared.suffixes] * batch_size)
        with self._launch_kernels():
            packed = self._compute_logits(step)[rows[-1][-1]]
            self.release_cache()
            inputs = self._to_device([prompts.build_inputs(image, question).to(network.dtype)])
            unpacked = network(**inputs, use_cache=False, logits_to_keep=1).logits[0, -1].to(packed)
            return float((packed - unpacked).std() / unpacked.std())
