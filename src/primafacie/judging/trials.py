"""The trials table: which question is asked about which image, for any experiment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from primafacie.models.judges.base import Question
from primafacie.scheduling.cost_model import estimate_question_tokens

BASELINE = "baseline"
"""The condition of an experiment that has only one."""
IMAGE_KEY = ["unit", "treatment"]
_IMAGE_COLUMNS = [*IMAGE_KEY, "pixels", "path"]
_GROUP_SCHEMA = pl.Schema(
    {"condition": pl.String, "scenario": pl.String, "order": pl.Int32, "question": pl.String}
)


@dataclass(frozen=True, eq=False)
class TrialGroup:
    """One question of a condition, scenario and order, with the images that it is asked about.

    Attributes:
        rows: Indices into `Trials.images`. Groups may share one array.
        seeds: The seeds of its replies. Exact probabilities are repeated for each.
        is_check: Whether it tests the judge. Checks run in the experiment's jobs, but are counted apart.
        requires_replies: Whether both probabilities and replies are needed, in either judging mode.
    """

    condition: str
    scenario: str
    order: int
    question: Question
    rows: np.ndarray
    seeds: tuple[int, ...]
    is_check: bool = False
    requires_replies: bool = False


@dataclass(frozen=True, eq=False)
class Trials:
    """The table `unit, treatment, condition, scenario, order, image, question`, in factored form.

    Its size grows with images plus questions, not with their product.

    Attributes:
        images: The columns `unit, treatment, pixels, path`. `pixels` is the image's digest, and is null
            until the image exists. An optional column `likely_pixels` predicts it, for planning only.
        planned: The `unit` and `treatment` of the images that jobs are row ranges of; by default `images`.
            It keeps every image in its job when others are dropped during a run.
        shared_prefix_length: The number of leading characters that the questions share, for the cost model.
    """

    images: pl.DataFrame
    groups: Sequence[TrialGroup]
    planned: pl.DataFrame | None = None
    shared_prefix_length: int = 0

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, seeds: Sequence[int]) -> Self:
        """Build the trials from a table with one row each.

        Args:
            frame: The columns `unit, treatment, condition, scenario, order`; the image as `pixels` and
                `path`; and the question as `text` and `options`, a list of strings.
            seeds: The seeds of every group.

        Raises:
            ValueError: A column is missing, or two rows are the same trial.
        """
        trial_key = [*IMAGE_KEY, "condition", "scenario", "order"]
        if missing := [
            name for name in (*trial_key, "pixels", "path", "text", "options") if name not in frame
        ]:
            raise ValueError(f"frame has no column {', '.join(missing)}. Add it to the trials table.")
        if (duplicates := frame.filter(frame[trial_key].is_duplicated())).height:
            trial = duplicates[trial_key].row(0, named=True)
            raise ValueError(f"frame has several rows for the trial {trial}. Keep one row for each trial.")
        images = frame[_IMAGE_COLUMNS].unique().sort("treatment", "unit", "pixels", "path")
        grouped = (
            frame.join(
                images.with_row_index("row"), on=_IMAGE_COLUMNS, nulls_equal=True, maintain_order="left"
            )
            .group_by("condition", "scenario", "order", "text", "options", maintain_order=True)
            .agg(pl.col("row").sort())
        )
        groups = [
            TrialGroup(
                condition, scenario, order, Question(text, tuple(options)), np.array(rows), tuple(seeds)
            )
            for condition, scenario, order, text, options, rows in grouped.iter_rows()
        ]
        return cls(images, groups)

    def to_frame(self) -> pl.DataFrame:
        """Return one row for each trial, with the columns that `from_frame` takes."""
        questions = pl.DataFrame(
            [(group.question.text, group.question.options) for group in self.groups],
            {"text": pl.String, "options": pl.List(pl.String)},
            orient="row",
        )
        trials = self.expand()
        return (
            trials.with_columns(self.images["path"].gather(trials["row"]))
            .hstack(questions[trials["group"]])
            .drop("row", "group", "question")
        )

    def expand(self) -> pl.DataFrame:
        """Return one row for each trial, with its question as a cache key.

        The columns are `unit, treatment, pixels, condition, scenario, order, question`, and the indices
        `row` and `group` into `images` and `groups`.
        """
        labels = [(group.condition, group.scenario, group.order, group.question.key) for group in self.groups]
        rows = np.concatenate([np.empty(0, np.uint32), *(group.rows for group in self.groups)])
        group_indices = np.arange(len(self.groups)).repeat([len(group.rows) for group in self.groups])
        return (
            self.images[*IMAGE_KEY, "pixels"][rows]
            .hstack(pl.DataFrame(labels, _GROUP_SCHEMA, orient="row")[group_indices])
            .with_columns(
                row=pl.Series(rows, dtype=pl.UInt32), group=pl.Series(group_indices, dtype=pl.UInt32)
            )
        )

    @property
    def option_count(self) -> int:
        """The largest number of options of any question."""
        return max((len(group.question.options) for group in self.groups), default=2)

    @property
    def planned_row_count(self) -> int:
        """The number of rows that jobs are ranges of."""
        return (self.images if self.planned is None else self.planned).height

    def find_planned_rows(self) -> np.ndarray:
        """Return the index of each of `images` among the planned images."""
        if self.planned is None:
            return np.arange(self.images.height)
        indices = self.planned[IMAGE_KEY].with_row_index()
        return (
            self.images[IMAGE_KEY]
            .join(indices, on=IMAGE_KEY, how="left", maintain_order="left")["index"]
            .to_numpy()
        )

    def restrict_to_rows(self, rows: slice) -> Self:
        """Return the trials of one job: `pixels` is null for the images outside the planned `rows`."""
        indices = self.find_planned_rows()
        is_selected = pl.Series((indices >= rows.start) & (indices < rows.stop))
        images = self.images.drop("likely_pixels", strict=False)
        return replace(self, images=images.with_columns(pl.when(is_selected).then("pixels")))

    def estimate_question_tokens(self) -> float:
        """Return the mean token count of the experiment's questions after their shared prefix."""
        texts = (group.question.text for group in self.groups if not group.is_check)
        return estimate_question_tokens([len(text) - self.shared_prefix_length for text in texts if text])
