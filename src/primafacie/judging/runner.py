"""Runs one shard of a table of trials: computes the answers and replies that are not cached."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from primafacie.errors import UserError
from primafacie.hashing import derive_seed
from primafacie.images import ImageRef, list_image_refs
from primafacie.judging.cache import get_answer_table
from primafacie.judging.coverage import list_probability_columns
from primafacie.judging.integrity import check_logprob_mode, check_untested_answers
from primafacie.judging.plan import JUDGE_TASK, JudgeRequest, JudgingPlan
from primafacie.judging.trials import Trials
from primafacie.models.judges.base import (
    AnswerRequest,
    Answers,
    Judge,
    JudgeContext,
    LogprobTestingJudge,
    Question,
    SamplingJudge,
    SearchingJudge,
)
from primafacie.models.registry import get_backend, load_judge
from primafacie.scheduling.cost_model import CostModel
from primafacie.store.metrics import ProgressRecorder

FOLLOW_UP_TASK = "follow_up"  # In the metrics log: replies that replace answers with low coverage.

type _Batch[Key] = dict[ImageRef, dict[Key, str]]
"""For each distinct image, the keys of its missing entries, each with the task that it is counted under."""


def derive_reply_seed(pixels: str, question: Question, seed: int) -> int:
    """Return a seed for one image and question, so that sampling errors are independent between them."""
    return derive_seed(pixels, question.key, seed)


def _group_by_image[Key](plan: JudgingPlan, missing: Iterable[tuple[np.ndarray, Key, str]]) -> _Batch[Key]:
    """Group `(rows, key, task)` by image, omitting images that do not exist."""
    pixels = plan.trials.images["pixels"].to_list()
    tasks: dict[str, dict[Key, str]] = defaultdict(dict)
    for rows, key, task in missing:
        for row in plan.filter_available(rows).tolist():
            tasks[pixels[row]].setdefault(key, task)
    return {
        image: tasks[image.pixels] for image in list_image_refs(plan.trials.images) if image.pixels in tasks
    }


def _record_results[Key, Value](
    recorder: ProgressRecorder, tasks: dict[Key, str], values: Iterable[Value | None]
) -> dict[Key, Value]:
    """Count one image's results in the metrics log, and return them without the failed requests."""
    results = {key: value for key, value in zip(tasks, values, strict=True) if value is not None}
    # All tasks share the image's pass through the model, which is counted under the first.
    for index, (task, entry_count) in enumerate(Counter(tasks[key] for key in results).items()):
        recorder.record_computed(image_count=int(index == 0), entry_count=entry_count, task=task)
    return results


class _ShardRunner:
    """Loads the judge on first use, and keeps it for all passes over one shard."""

    _judge: Judge | None = None

    def __init__(
        self, context: JudgeContext, trials: Trials, shard_index: int, cost_model: CostModel
    ) -> None:
        self.context, self.trials, self.shard_index = context, trials, shard_index
        self._backend, self._cost_model = get_backend(context.model), cost_model

    def _list_requests(self, plan: JudgingPlan) -> list[JudgeRequest]:
        return [request for request in plan.requests if request.shard_index == self.shard_index]

    def _load_judge(self) -> Judge:
        check_untested_answers(self.context, self.trials.option_count)
        judge = load_judge(self.context)
        if self._backend.tests_logprobs and get_answer_table(self.context).read()["p_a"].count():
            # The server has returned log-probabilities before, so their absence is a failure.
            cast(LogprobTestingJudge, judge).require_logprobs()
        return judge

    def _start_pass(self, batch: _Batch, *, is_reply: bool) -> tuple[Judge, ProgressRecorder]:
        tasks = {task for image_tasks in batch.values() for task in image_tasks.values()}
        recorder = self._cost_model.create_judge_recorder(
            JUDGE_TASK if JUDGE_TASK in tasks else max(tasks),
            len(batch),
            question_tokens=self.trials.estimate_question_tokens(),
            is_reply=is_reply,
        )
        if self._judge is None:
            with recorder.record_loading():
                self._judge = self._load_judge()
        return self._judge, recorder

    def _request_answers(
        self, judge: Judge, plan: JudgingPlan, requests: Sequence[AnswerRequest]
    ) -> tuple[Iterator[Answers], dict[str, pl.Expr]]:
        """Return the judge's results, and the columns that are stored with every one."""
        if self._backend.searches_replies:
            return cast(SearchingJudge, judge).search_replies(requests), {}
        if not self._backend.tests_logprobs:
            return judge.answer(requests), {}
        judge = cast(LogprobTestingJudge, judge)
        results = judge.read_logprobs(requests)
        if judge.omits_logprobs:
            # Null probabilities are stored only if the server still omits them after the replies.
            self.sample_replies(plan, for_missing_answers=True)
            results = judge.read_logprobs(requests)
        check_logprob_mode(self.context, judge.logprob_mode)
        mode = judge.tested_logprob_mode
        return results, {"logprob_mode": pl.lit(mode and mode.value, pl.String)}

    def compute_answers(self, plan: JudgingPlan, option_count: int) -> None:
        """Compute and cache the missing probabilities of the questions with `option_count` options."""
        missing = (
            (plan.find_missing_answers(request), request.question, request.task)
            for request in self._list_requests(plan)
            if len(request.question.options) == option_count
        )
        if not (batch := _group_by_image(plan, missing)):
            return
        context, (judge, recorder) = self.context, self._start_pass(batch, is_reply=False)
        requests = [(image, list(tasks)) for image, tasks in batch.items()]
        results, constant_columns = self._request_answers(judge, plan, requests)
        table = get_answer_table(context, option_count)
        names = list_probability_columns(option_count) + ["undecided"] * ("undecided" in table.schema)
        with table.open_writer(context.shards.batch) as writer:
            for (image, tasks), answers in zip(batch.items(), results, strict=True):
                if self._backend.runs_locally and not np.isfinite(np.asarray(answers, dtype=float)).all():
                    raise UserError(
                        f"Model {context.name} returned NaN or infinite probabilities with "
                        f"dtype={context.model.dtype}. Set models.{context.name}.dtype to float32."
                    )
                if rows := _record_results(recorder, tasks, answers):
                    keys = {"question": [question.key for question in rows], "pixels": image.pixels}
                    values = dict(zip(names, np.array(list(rows.values()), dtype=float).T, strict=True))
                    entries = pl.DataFrame(keys | values).fill_nan(None)
                    writer.add(entries.with_columns(**constant_columns) if constant_columns else entries)

    def _generate_missing_replies(
        self, plan: JudgingPlan, for_missing_answers: bool
    ) -> Iterator[tuple[np.ndarray, tuple[Question, int], str]]:
        for request in self._list_requests(plan):
            task = (
                FOLLOW_UP_TASK if request.task == JUDGE_TASK and not request.needs_replies else request.task
            )
            if for_missing_answers:
                request = replace(request, rows=plan.find_missing_answers(request), needs_replies=True)
            for seed, rows in plan.find_missing_replies(request).items():
                yield rows, (request.question, seed), task

    def sample_replies(self, plan: JudgingPlan, *, for_missing_answers: bool = False) -> None:
        """Sample and cache the missing replies; with `for_missing_answers`, those of unanswered questions."""
        if not (batch := _group_by_image(plan, self._generate_missing_replies(plan, for_missing_answers))):
            return
        judge, recorder = self._start_pass(batch, is_reply=True)
        results = cast(SamplingJudge, judge).reply(
            (image, [(question, derive_reply_seed(image.pixels, question, seed)) for question, seed in tasks])
            for image, tasks in batch.items()
        )
        with plan.reply_table.open_writer(self.context.shards.batch) as writer:
            for (image, tasks), replies in zip(batch.items(), results, strict=True):
                entries = [
                    (question.key, image.pixels, str(seed), reply.text, reason and reason.value)
                    for (question, seed), reply in _record_results(recorder, tasks, replies).items()
                    for reason in [reply.finish_reason]
                ]
                if entries:
                    writer.add(pl.DataFrame(entries, plan.reply_table.schema, orient="row"))


def judge_trials(
    context: JudgeContext, trials: Trials, shard_index: int = 0, cost_model: CostModel | None = None
) -> None:
    """Compute and cache what one shard of `trials` is missing. The model is loaded at most once.

    Args:
        context: The judge.
        trials: Images with null `pixels` are skipped.
        shard_index: Selects the questions if `context.shards.finest` is set, and is otherwise 0.
        cost_model: The cost model that the recorded timings calibrate. By default, that of no study.
    """
    cost_model = cost_model or CostModel(context.store, JUDGE_TASK, context.name, context.model, "", None)
    runner, plan = _ShardRunner(context, trials, shard_index, cost_model), JudgingPlan(context, trials)
    for option_count in sorted({len(group.question.options) for group in trials.groups}):
        runner.compute_answers(plan, option_count)
    # The new answers' coverage decides which replies are needed, so the store is read again.
    plan = JudgingPlan(context, trials)
    runner.sample_replies(plan)
