"""Which of one judge's answers and replies a table of trials requires, and which are not cached."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from primafacie.judging.cache import get_answer_table, get_reply_table
from primafacie.judging.coverage import bound_undecided, requires_sampling
from primafacie.judging.trials import TrialGroup, Trials
from primafacie.models.judges.base import JudgeContext, Question
from primafacie.models.registry import gives_probabilities, gives_replies, is_sampled
from primafacie.scheduling.throughput import Work
from primafacie.store.store import CacheTable

JUDGE_TASK, CHECK_TASK = "judge", "check"


@dataclass(frozen=True, eq=False)
class JudgeRequest:
    """One question about some images, assigned to a shard.

    Attributes:
        scenario: The scenario whose tables depend on it, or None for a check.
        rows: Indices into `Trials.images`.
        seeds: The seeds of its replies. Empty for a judge that cannot sample.
        needs_replies: Whether replies are needed at any coverage, and not only where it is low.
    """

    scenario: str | None
    shard_index: int
    question: Question
    rows: np.ndarray
    seeds: tuple[int, ...]
    needs_probabilities: bool
    needs_replies: bool

    @property
    def task(self) -> str:
        """The task under which the metrics log counts it."""
        return CHECK_TASK if self.scenario is None else JUDGE_TASK


@dataclass(frozen=True)
class MissingWork:
    """What a plan still has to compute.

    Attributes:
        entry_count: The number of required answers and replies.
        missing_entry_count: The number of those that are not cached.
        pass_count: The number of pairs of a shard and an image with a missing entry.
        missing_rows: For each shard, a mask of the images with a missing entry.
        awaited_rows: For each scenario (None for the checks) and shard, a mask of the images that have a
            missing entry or do not exist yet.
    """

    entry_count: int
    missing_entry_count: int
    pass_count: int
    work_per_pass: Work
    missing_rows: dict[int, np.ndarray]
    awaited_rows: dict[str | None, dict[int, np.ndarray]]


class JudgingPlan:
    """The requests that `trials` makes of one judge. It reads the store once; create another to see new work.

    There is one shard, unless `shards.finest` asks for one per condition and scenario, and per seed if
    all judgments are sampled.
    """

    def __init__(self, context: JudgeContext, trials: Trials) -> None:
        self.context, self.trials = context, trials
        self.answer_table = get_answer_table(context, trials.option_count)
        self.reply_table = get_reply_table(context)
        self._is_sampled = is_sampled(context.model, context.judging)
        self._pixels = trials.images["pixels"]
        self.is_available = self._pixels.is_not_null().to_numpy()
        """For each image, whether it exists."""
        if "likely_pixels" in trials.images:
            self._pixels = self._pixels.fill_null(trials.images["likely_pixels"])

    @cached_property
    def _shard_indices(self) -> dict[tuple[str, str, int | None], int]:
        """The shard of each condition, scenario and seed. Empty if there is only one shard."""
        keys = dict.fromkeys(
            (group.condition, group.scenario, seed)
            for group in self.trials.groups
            if self.context.shards.finest and not group.is_check
            for seed in (group.seeds if self._is_sampled else (None,))
        )
        return {key: index for index, key in enumerate(keys)}

    @property
    def shard_count(self) -> int:
        """The number of sets of questions that are asked in separate jobs."""
        return max(1, len(self._shard_indices))

    def _generate_requests(self, group: TrialGroup) -> Iterator[JudgeRequest]:
        model, question, rows = self.context.model, group.question, group.rows
        seeds = group.seeds if gives_replies(model) else ()
        needs_probabilities = gives_probabilities(model) if group.requires_replies else not self._is_sampled
        requirements = needs_probabilities, self._is_sampled or group.requires_replies
        if group.is_check:
            # A check joins the first shard of its scenario, or else the first of all.
            key = group.condition, group.scenario
            index = next((index for other, index in self._shard_indices.items() if other[:2] == key), 0)
            yield JudgeRequest(None, index, question, rows, seeds, *requirements)
            return
        for seed in seeds if self._is_sampled else (None,):
            index = self._shard_indices.get((group.condition, group.scenario, seed), 0)
            yield JudgeRequest(
                group.scenario, index, question, rows, seeds if seed is None else (seed,), *requirements
            )

    @cached_property
    def requests(self) -> list[JudgeRequest]:
        """Everything that the trials require, cached or not."""
        return [request for group in self.trials.groups for request in self._generate_requests(group)]

    @cached_property
    def _question_indices(self) -> dict[str, int]:
        keys = dict.fromkeys(request.question.key for request in self.requests)
        return {key: index for index, key in enumerate(keys)}

    def _read_mask(self, table: CacheTable, where: pl.Expr | bool = True, **axes: list[str]) -> np.ndarray:
        return table.get_cached_mask(
            where, **axes, question=list(self._question_indices), pixels=self._pixels
        )

    @cached_property
    def _answer_mask(self) -> np.ndarray:
        return self._read_mask(self.answer_table)

    @cached_property
    def _sampling_mask(self) -> np.ndarray:
        option_count = self.trials.option_count
        undecided = bound_undecided(self.answer_table.schema, option_count)
        is_replaced = requires_sampling(self.context.judging.min_coverage, undecided, option_count)
        return self._read_mask(self.answer_table, is_replaced)

    @cached_property
    def _reply_masks(self) -> dict[int, np.ndarray]:
        seeds = sorted({seed for request in self.requests for seed in request.seeds})
        return dict(zip(seeds, self._read_mask(self.reply_table, seed=list(map(str, seeds))), strict=True))

    def filter_available(self, rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` whose image exists."""
        return rows[self.is_available[rows]]

    def find_missing_answers(self, request: JudgeRequest) -> np.ndarray:
        """Return the rows of `request` whose probabilities are needed and not cached."""
        if not request.needs_probabilities:
            return request.rows[:0]
        return request.rows[~self._answer_mask[self._question_indices[request.question.key], request.rows]]

    def find_missing_replies(self, request: JudgeRequest) -> dict[int, np.ndarray]:
        """Return for each seed the rows without a needed reply. Missing answers may add more later."""
        index, rows = self._question_indices[request.question.key], request.rows
        if request.seeds and not request.needs_replies:
            rows = rows[self._sampling_mask[index, rows]]
        return {seed: rows[~self._reply_masks[seed][index, rows]] for seed in request.seeds if len(rows)}

    def _create_masks(self) -> dict[Any, np.ndarray]:
        return defaultdict(lambda: np.zeros(self.trials.images.height, dtype=bool))

    @cached_property
    def missing_work(self) -> MissingWork:
        """The counts and masks from which jobs are sized."""
        requests_by_question: dict[Question, list[JudgeRequest]] = defaultdict(list)
        for request in self.requests:
            requests_by_question[request.question].append(request)
        entry_count = missing_answer_count = missing_reply_count = 0
        # A job encodes an image once for its answers, and again for its replies.
        missing_rows, encoded_rows = self._create_masks(), self._create_masks()
        awaited_rows: dict[str | None, dict[int, np.ndarray]] = defaultdict(self._create_masks)
        for requests in requests_by_question.values():
            # Requests can share an entry, which counts once. The seed None stands for the probabilities.
            required, missing = self._create_masks(), self._create_masks()
            for request in requests:
                index = request.shard_index
                awaited = awaited_rows[request.scenario][index]
                awaited[request.rows[~self.is_available[request.rows]]] = True
                for seed in [None] * request.needs_probabilities + list(
                    request.seeds
                ) * request.needs_replies:
                    required[seed][request.rows] = True
                replies = self.find_missing_replies(request)
                for seed, rows in ((None, self.find_missing_answers(request)), *replies.items()):
                    required[seed][rows] = missing[seed][rows] = True
                    missing_rows[index][rows] = awaited[rows] = encoded_rows[index, seed is None][rows] = True
            entry_count += _count_true(required)
            missing_answer_count += int(np.count_nonzero(missing.pop(None)))
            missing_reply_count += _count_true(missing)
        # These masks are large, and the workflow keeps a plan for every judge.
        for name in ("_answer_mask", "_sampling_mask", "_reply_masks"):
            vars(self).pop(name, None)
        tokens = self.trials.estimate_question_tokens()
        if pass_count := _count_true(missing_rows):
            totals = _count_true(encoded_rows), missing_answer_count * tokens, missing_reply_count
            work = Work(*(total / pass_count for total in totals))
        else:  # Only a replaced image can add work, and then for all its questions.
            work = Work(1, entry_count * tokens / max(1, self.trials.images.height))
        missing_count = missing_answer_count + missing_reply_count
        return MissingWork(entry_count, missing_count, pass_count, work, missing_rows, awaited_rows)


def _count_true(masks: dict[Any, np.ndarray]) -> int:
    return int(sum(map(np.count_nonzero, masks.values())))
