"""Best-first search of a question's reply tree, which gives the probability of each option.

An engine supplies the top-k next tokens after each reply prefix. The result is a function of those
distributions alone, so speculatively computed prefixes and the rest of a batch cannot change it.
"""

import math
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from primafacie.models.judges.reply_parser import FinishReason, Reply, parse_prefix, parse_reply

VERSION = 1  # Increment it when a change to the search alters the probabilities.
UNDECIDED_BOUND = 1e-3
"""The search stops when at most this probability is undecided."""
NODE_BUDGET = 64
"""The most reply prefixes that one search expands, even if more than `UNDECIDED_BOUND` stays undecided."""
TOP_K = 20
"""Next tokens considered per prefix. The probability of the others stays undecided."""
MIN_NODE_FRACTION = 0.01  # Of `UNDECIDED_BOUND`. A less probable prefix is not expanded to meet the bound.
MINORITY_TOLERANCE = 0.25  # The largest fraction of an option's probability that one prefix may withhold.
MAX_PATHS_PER_PASS = 12  # Per question. Each path needs a row of logits over the whole vocabulary.
ROUNDING_TOLERANCE = 1e-6  # A smaller difference between 1 and a sum of probabilities is float32 rounding.
_MAX_REFRESH_INTERVAL = 256
_BEFORE_LABEL = re.compile(r"(?:[(\[]|\b(?:answer|option):?)[\s*]*\Z", re.IGNORECASE)

Tokens = tuple[int, ...]
TopTokens = tuple[Sequence[int], Sequence[float]]
"""The `TOP_K` most probable next tokens, and their probabilities at the sampling temperature."""


class SearchResult(NamedTuple):
    """The state of one search. It is final if `unread_paths` is empty.

    Attributes:
        probabilities: For each option, the probability of the replies that were found to choose it.
        undecided: The probability of the unexpanded prefixes and of the tokens outside the top k.
        expanded_paths: The reply prefixes whose top tokens were used.
        unread_paths: The reply prefixes to read next, most probable first.
    """

    probabilities: list[float]
    undecided: float
    expanded_paths: list[Tokens]
    unread_paths: list[Tokens]


def stack_search_rows(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """Return a questions × (options + 1) array. With no questions, it has the columns of two options."""
    return np.array(rows) if rows else np.empty((0, 3))


class ReplySearch:
    """Searches the replies of one model, and memoizes the parser's results across searches.

    Args:
        decode: Converts reply tokens to text.
        stop_tokens: The tokens that end a reply.
        max_tokens: The length at which a reply is truncated.
    """

    def __init__(
        self, decode: Callable[[Tokens], str], stop_tokens: Collection[int], max_tokens: int
    ) -> None:
        self.decode, self.stop_tokens, self.max_tokens = lru_cache(2**16)(decode), stop_tokens, max_tokens
        self._get_outcomes: Callable[[tuple[str, ...], Tokens], dict[int, tuple[bool, int | None]]]
        self._get_outcomes = lru_cache(2**14)(lambda options, path: {})

    def decode_reply(self, tokens: Sequence[int]) -> Reply:
        """Return the reply that ended with the last of `tokens`, which is a stop token or the limit."""
        if tokens[-1] in self.stop_tokens:
            return Reply(self.decode(tuple(tokens[:-1])), FinishReason.STOP)
        return Reply(self.decode(tuple(tokens)), FinishReason.LENGTH)

    def _classify_path(self, options: tuple[str, ...], path: Tokens) -> tuple[bool, int | None]:
        """Return whether `path` decides the reply, and the option that it chooses if it ends here."""
        if path[-1] in self.stop_tokens or len(path) >= self.max_tokens:
            reply = self.decode_reply(path)
            return True, parse_reply(reply.text, options, reply.finish_reason).index
        text = self.decode(path)
        if parsed := parse_prefix(text, options, self.max_tokens - len(path)):
            return True, parsed.index
        return False, parse_reply(text, options, FinishReason.STOP).index

    def _may_change_log_odds(
        self, path: Tokens, mass: float, tentative: int | None, probabilities: Sequence[float]
    ) -> bool:
        """Return whether `path` is at most a few tokens from adding much to an option's probability."""
        if tentative is not None:
            return mass > MINORITY_TOLERANCE * probabilities[tentative]
        return mass > MINORITY_TOLERANCE * min(probabilities) and bool(
            _BEFORE_LABEL.search(self.decode(path))
        )

    def evaluate(
        self, options: tuple[str, ...], top_tokens_by_path: Mapping[Tokens, TopTokens]
    ) -> SearchResult:
        """Search from the root as far as `top_tokens_by_path` allows.

        After the bound is met, a prefix such as "Answer: b" or "(" is still expanded if it could add much
        to an option's probability. Log-odds need the improbable option's too.

        Args:
            options: The descriptions under the labels, in label order.
            top_tokens_by_path: The top tokens after each reply prefix that the engine has computed.
        """
        probabilities, undecided = [0.0] * len(options), 1.0
        skipped = 0.0  # Summed directly, since `undecided` loses small values to cancellation.
        expanded: list[Tokens] = []
        unread: list[Tokens] = []
        frontier: list[tuple[float, Tokens, int | None]] = [(-1.0, (), None)]
        min_probability = MIN_NODE_FRACTION * UNDECIDED_BOUND
        while frontier and len(expanded) + len(unread) < NODE_BUDGET and len(unread) < MAX_PATHS_PER_PASS:
            priority, path, tentative = heappop(frontier)
            mass = -priority
            is_optional = undecided <= UNDECIDED_BOUND or mass < min_probability
            if is_optional and not self._may_change_log_odds(path, mass, tentative, probabilities):
                skipped += mass
                continue
            if path not in top_tokens_by_path:
                # Assume that its top tokens will decide it, to find the other paths that this pass needs.
                unread.append(path)
                undecided -= mass
                if tentative is not None:
                    probabilities[tentative] += mass
                continue
            expanded.append(path)
            tokens, conditionals = top_tokens_by_path[path]
            if math.isnan(sum(conditionals)):
                return SearchResult([math.nan] * len(options), math.nan, expanded, [])
            if (unlisted := 1 - math.fsum(conditionals)) > ROUNDING_TOLERANCE:
                skipped += mass * unlisted
            outcomes = self._get_outcomes(options, path)
            for token, conditional in zip(tokens, conditionals, strict=True):
                if token not in outcomes:
                    outcomes[token] = self._classify_path(options, (*path, token))
                is_decided, index = outcomes[token]
                child_mass = mass * conditional
                if is_decided:
                    undecided -= child_mass
                    if index is not None:
                        probabilities[index] += child_mass
                elif child_mass >= min_probability or (index is not None and child_mass):
                    heappush(frontier, (-child_mass, (*path, token), index))
                else:
                    skipped += child_mass
        return SearchResult(probabilities, skipped - sum(entry[0] for entry in frontier), expanded, unread)


@dataclass
class _PathStatistics:
    search_count: int = 0
    path_counts: Counter[Tokens] = field(default_factory=Counter)
    prediction: tuple[Tokens, ...] = ()

    def add_search(self, paths: Iterable[Tokens], min_frequency: float) -> None:
        self.search_count += 1
        self.path_counts.update(paths)
        if self.search_count.bit_count() == 1 or self.search_count % _MAX_REFRESH_INTERVAL == 0:
            # A parent sorts before its children, so any head of this list is closed under prefixes.
            ranked = sorted(self.path_counts.items(), key=lambda item: (-item[1], item[0]))
            self.path_counts = Counter(dict(ranked[:NODE_BUDGET]))
            min_count = min_frequency * self.search_count
            self.prediction = tuple(
                sorted(path for path, count in ranked[:MAX_PATHS_PER_PASS] if count >= min_count)
            )


class OpeningPredictor:
    """Predicts the reply prefixes that a search will expand, so that one pass can read them all.

    A prediction is refreshed at exponentially growing intervals, so engines can cache what they derive
    from it. It affects only speed. The methods are thread-safe.

    Args:
        initial_path: The reply prefix to predict before any search has finished.
        min_frequency: The fraction of a question's searches that must have expanded a predicted prefix.
    """

    def __init__(self, initial_path: Tokens, min_frequency: float) -> None:
        self._min_frequency, self._lock = min_frequency, threading.Lock()
        initial_paths = tuple(initial_path[:end] for end in range(len(initial_path) + 1))
        self._overall = _PathStatistics(prediction=initial_paths)
        self._by_question: dict[Hashable, _PathStatistics] = defaultdict(_PathStatistics)

    def predict_paths(self, question: Hashable) -> tuple[Tokens, ...]:
        """Return reply prefixes, each with all of its own prefixes. A new question gets the common ones."""
        with self._lock:
            return self._by_question[question].prediction or self._overall.prediction

    def record_search(self, question: Hashable, result: SearchResult) -> None:
        """Learn from the final `result` of a search."""
        with self._lock:
            self._overall.add_search(result.expanded_paths, 0.5)
            self._by_question[question].add_search(result.expanded_paths, self._min_frequency)
