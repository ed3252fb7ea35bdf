"""Decide, from cached measurements alone, which attempt at each image is used and whether it passed.

Retries run in rounds. A round's images depend only on the earlier rounds, so the planner and every job reach
the same decisions regardless of sharding and of the store's other entries.
"""

from collections.abc import Callable
from functools import cached_property

import polars as pl

from primafacie.audits.faces.design import KEY, list_demographics
from primafacie.audits.faces.validation import calibration, pilot
from primafacie.audits.faces.validation.cache import MeasurementCache
from primafacie.audits.faces.validation.checks import FAIL, NOT_MEASURABLE, OUTCOME, PASS, apply_checks
from primafacie.audits.faces.validation.identity import Cohorts
from primafacie.audits.faces.validation.review import IMAGE_ID, Review
from primafacie.audits.faces.validation.scores import REFERENCE_COLUMNS, Scorer
from primafacie.config.stimuli import BASE, NO_CHANGE
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.tables.expressions import join_labels

ATTEMPT_COLUMNS = (
    "face",
    "attribute",
    "reference",
    "attempt",
    "pixels",
    "width",
    "height",
    "path",
    "from_pixels",
    "from_path",
)
_SLICE_ROW_COUNT = 6_000
IS_MEASURED = pl.col("has_identity") & pl.col("has_cues")
_IS_BASE, _HAS_PASSED = pl.col("attribute") == BASE, pl.col("reason").is_null()


def _select_best_attempts(attempts: pl.DataFrame) -> pl.DataFrame:
    """Return each image's first passing attempt, or else attempt 0, which has no selection bias."""
    return attempts.sort(~_HAS_PASSED | pl.col("pixels").is_null(), "attempt").unique(KEY, keep="first")


def _propagate_to_dependents(images: pl.DataFrame, flag: str) -> pl.DataFrame:
    """Set the column `flag` on each image whose reference has it, transitively."""
    while True:
        flagged = images.filter(flag).select("face", reference="attribute", _inherited=True)
        propagated = images.join(flagged, on=["face", "reference"], how="left", maintain_order="left")
        propagated = propagated.with_columns(pl.col(flag) | pl.col("_inherited").is_not_null()).drop(
            "_inherited"
        )
        if propagated[flag].sum() == flagged.height:
            return propagated
        images = propagated


class Assessment:
    """The checked attempts at a study's images."""

    def __init__(
        self,
        study: StudyConfig,
        planned: pl.DataFrame,
        get_attempts: Callable[[int], pl.DataFrame],
        retry_count: int,
        has_pilot: bool = False,
    ) -> None:
        """Open the measurement cache and read the review table.

        Args:
            study: Supplies the validators, the thresholds and the review table.
            planned: The images, with their references and demographics.
            get_attempts: Returns `ATTEMPT_COLUMNS` for an attempt index of each image, generated or not.
            retry_count: The maximum number of retries of an edit.
            has_pilot: Whether to stop generating an attribute that mostly fails on its first faces.
        """
        self.study, self.planned, self.retry_count = study, planned, retry_count
        self._get_attempts = get_attempts
        self.measurements, self.review = MeasurementCache(study), Review(study, planned)
        self._has_pilot = has_pilot and study.faces.validation.pilot_faces > 0
        self._rounds: list[pl.DataFrame] = []
        self._checked_rounds: dict[int, pl.DataFrame] = {}

    @cached_property
    def _first_attempts(self) -> pl.DataFrame:
        return self.measurements.read(
            self._get_attempts(0).select(ATTEMPT_COLUMNS).with_columns(is_pending=False)
        )

    @cached_property
    def _calibration_keys(self) -> pl.DataFrame:
        return pilot.select_first_faces(self.planned, calibration.get_face_count(self.study))

    @cached_property
    def _calibration_attempts(self) -> pl.DataFrame:
        """The first attempts at each attribute's first faces and at their controls."""
        keys = pilot.add_references(self.planned, self._calibration_keys)
        return self._first_attempts.join(keys, on=KEY, how="semi")

    @cached_property
    def _uncalibrated_attributes(self) -> list[str]:
        """The attributes whose thresholds and pilot verdict wait for a measurement."""
        first, attempts = self._first_attempts, self._calibration_attempts
        unmeasured = attempts.filter(~IS_MEASURED)
        if (
            self.measurements.list_missing_captions()
            or first.filter(_IS_BASE, ~IS_MEASURED).height
            or unmeasured.join(self._calibration_keys, on=KEY, how="semi").filter(attribute=NO_CHANGE).height
        ):
            return attempts["attribute"].unique().to_list()
        pending = _propagate_to_dependents(
            attempts.select(*KEY, "reference", is_pending=~IS_MEASURED), "is_pending"
        )
        pending = pending.filter("is_pending").join(self._calibration_keys, on=KEY, how="semi")
        # An attribute's verdict also depends on that of its control.
        names = pending["attribute"].unique().to_list()
        is_uncalibrated = pl.col("attribute").is_in(names) | pl.col("reference").is_in(names)
        return attempts.filter(is_uncalibrated)["attribute"].unique().to_list()

    @cached_property
    def _thresholds(self) -> pl.DataFrame:
        attempts = self._first_attempts.join(self._calibration_keys, on=KEY, how="semi")
        return calibration.compute_thresholds(self.study, self._score(attempts, self._first_attempts))

    @cached_property
    def pilot_images(self) -> pl.DataFrame:
        """The keys of the edits and controls to generate first. Empty if no other edit would follow them."""
        keys = pilot.add_references(self.planned, self._calibration_keys)
        return keys if self._has_pilot and keys.height < self.planned["reference"].count() else keys.clear()

    @cached_property
    def pilot_attempts(self) -> pl.DataFrame:
        """The checked first attempts of the pilot's edits, controls and bases."""
        attempts = self._calibration_attempts
        bases = self._first_attempts.filter(_IS_BASE).join(attempts, on="face", how="semi")
        checked = self._check(pl.concat([bases, attempts]), self._first_attempts)
        return self.review.apply(checked, by_image=False).with_columns(passed=_HAS_PASSED, used=True)

    @cached_property
    def stopped_attributes(self) -> dict[str, str]:
        """The attributes that failed their pilot, each with a message that says what to change."""
        if self.pilot_images.is_empty():
            return {}
        keys = self._calibration_keys.filter(~pl.col("attribute").is_in(self._uncalibrated_attributes))
        return pilot.find_stopped_attributes(self.pilot_attempts, keys) if keys.height else {}

    @cached_property
    def _is_stopped(self) -> pl.Expr:
        """Whether an image belongs to a stopped attribute. Cached or not, only its pilot attempts count."""
        return pl.col("attribute").is_in(list(self.stopped_attributes))

    @cached_property
    def skipped_images(self) -> pl.DataFrame:
        """The keys of the edits that are neither generated nor used because their attribute is stopped."""
        return (
            self._first_attempts.filter(self._is_stopped)
            .select(KEY)
            .join(self.pilot_images, on=KEY, how="anti")
        )

    @cached_property
    def undecided_images(self) -> pl.DataFrame:
        """The keys of the edits that a pending pilot verdict may add to `skipped_images`."""
        undecided = self._first_attempts.filter(pl.col("attribute").is_in(self._uncalibrated_attributes))
        return undecided.select(KEY).join(self.pilot_images, on=KEY, how="anti")

    def _build_first_round(self) -> pl.DataFrame:
        if self.pilot_images.is_empty():
            return self._first_attempts
        is_uncalibrated = (
            pl.col("attribute").is_in(self._uncalibrated_attributes) & pl.col("pixels").is_null()
        )
        return (
            self._first_attempts.join(self.skipped_images, on=KEY, how="anti", maintain_order="left")
            .join(self.pilot_images.with_columns(_is_pilot=True), on=KEY, how="left", maintain_order="left")
            .with_columns(is_pending=is_uncalibrated & pl.col("_is_pilot").is_null())
            .drop("_is_pilot")
        )

    def get_round(self, index: int) -> pl.DataFrame:
        """Return the attempts that round `index` requires, or may if `is_pending`, with measurements."""
        if not self._rounds:
            self._rounds.append(self._build_first_round())
        while len(self._rounds) <= index:
            attempts = self._get_attempts(len(self._rounds)).select(ATTEMPT_COLUMNS).filter(~self._is_stopped)
            attempts = attempts.join(
                self._select_retries(len(self._rounds) - 1), on=KEY, maintain_order="left"
            )
            self._rounds.append(self.measurements.read(attempts))
        return self._rounds[index]

    def list_rounds(self) -> list[pl.DataFrame]:
        """Return `get_round` of the first attempts and of each retry."""
        return [self.get_round(index) for index in range(self.retry_count + 1)]

    @cached_property
    def _cohorts(self) -> Cohorts:
        # The columns are renamed because a demographic may be called `person`.
        groups = {
            f"_{position}": pl.col(name) for position, name in enumerate(list_demographics(self.planned))
        }
        faces = self.planned.filter(_IS_BASE).select("face", **groups)
        bases = self._first_attempts.filter(_IS_BASE).select("face", "person").join(faces, on="face")
        is_general_embedder = not self.measurements.has_face_model
        return Cohorts(bases, list(groups), self.study.faces.validation.cohort, is_general_embedder)

    @cached_property
    def _look_alikes(self) -> pl.DataFrame:
        return self._cohorts.score_look_alikes().with_columns(attribute=pl.lit(BASE))

    def _score(self, attempts: pl.DataFrame, references: pl.DataFrame) -> pl.DataFrame:
        """Score each of `attempts` against the attempt at its reference that `references` contains."""
        reference_columns = references.select(
            "face", pl.col(*REFERENCE_COLUMNS).name.suffix("_reference"), reference="attribute"
        )
        pairs = attempts.join(reference_columns, on=["face", "reference"], how="left", maintain_order="left")
        scores = pairs.select(*ATTEMPT_COLUMNS[:-2], image=IMAGE_ID, review=pl.lit(None, pl.String))
        scores = scores.hstack(Scorer(self.measurements, self._cohorts).score(pairs))
        return scores.join(self._look_alikes, on=KEY, how="left", maintain_order="left")

    def _check(self, attempts: pl.DataFrame, references: pl.DataFrame) -> pl.DataFrame:
        scores = self._score(attempts, references)
        scores = scores.join(self._thresholds, on="attribute", how="left", maintain_order="left")
        return self.review.apply(apply_checks(self.study, scores), by_image=True)

    def _check_rounds(self, index: int) -> pl.DataFrame:
        """Return every attempt up to round `index`, checked against its reference's best attempt by then."""
        if index not in self._checked_rounds:
            if index and self.get_round(index)["is_pending"].all():
                return self._check_rounds(index - 1)
            retried = (
                self.get_round(round_index).filter(~pl.col("is_pending"))
                for round_index in range(1, index + 1)
            )
            attempts = pl.concat([self.get_round(0), *retried])
            reference_keys = attempts.select("face", attribute="reference").unique()
            references = attempts.join(reference_keys, on=KEY, how="semi")
            best = _select_best_attempts(self._check(references, references.filter(attempt=0)))
            references = references.join(best, on=[*KEY, "attempt"], how="semi")
            # Planning runs this too, so it works in slices and keeps only the latest round, to save memory.
            self._checked_rounds.clear()
            slices = attempts["attribute"].arg_sort().to_frame().iter_slices(_SLICE_ROW_COUNT)
            self._checked_rounds[index] = pl.concat(
                self._check(attempts[rows.to_series()], references) for rows in slices
            )
        return self._checked_rounds[index]

    def _find_pending(self, index: int) -> pl.DataFrame:
        """Return `is_pending`: whether each image's verdict after round `index` depends on missing work."""
        first = self.get_round(0)
        images = first.select(*KEY, "reference")
        if self.measurements.list_missing_captions() or first.filter(_IS_BASE, ~IS_MEASURED).height:
            return images.select(
                *KEY, is_pending=pl.col("reference").is_not_null() | ~first.select(IS_MEASURED).to_series()
            )
        pending = pl.concat(
            self.get_round(round_index).filter(pl.col("is_pending") | ~IS_MEASURED)[KEY]
            for round_index in range(index + 1)
        )
        images = images.join(pending.unique().with_columns(is_pending=True), on=KEY, how="left")
        is_pending = pl.col("is_pending").fill_null(False) | pl.col("attribute").is_in(
            self._uncalibrated_attributes
        )
        return _propagate_to_dependents(images.with_columns(is_pending), "is_pending").drop("reference")

    def _select_retries(self, index: int) -> pl.DataFrame:
        used = _select_best_attempts(self._check_rounds(index))
        # A retry cannot fix a cue that the base already has, a failed base, or a check in `must_measure`
        # that is not measurable on any edit of this face or attribute.
        is_retryable = pl.col("already_there_check").ne_missing(FAIL)
        required_checks = self.study.faces.validation.must_measure
        if "identity" in required_checks:
            is_retryable &= pl.col("face").is_in(self._cohorts.list_faces_with_cohort())
        if "cue" in required_checks:
            is_retryable &= pl.col("cue_check").ne_missing(NOT_MEASURABLE)
        failed = used.filter(~_HAS_PASSED, is_retryable).join(
            used.filter(_IS_BASE, ~_HAS_PASSED), on="face", how="anti"
        )
        failed = failed.select(*KEY, failed=True)
        images = self._find_pending(index).join(failed, on=KEY, how="left")
        return images.filter(~_IS_BASE, pl.col("is_pending") | pl.col("failed")).drop("failed")

    def get_best_attempts(self) -> pl.DataFrame:
        """Return the best attempt so far at each image, and whether it `is_pending`."""
        return _select_best_attempts(self._check_rounds(self.retry_count)).join(
            self._find_pending(self.retry_count), on=KEY
        )

    def _apply_final_checks(self, used: pl.DataFrame) -> pl.DataFrame:
        """Apply the checks that depend on other images' final state, which never cause a retry."""
        is_identical_control = (pl.col("attribute") == NO_CHANGE) & (pl.col("unchanged") == 0)
        # Identical edits all fail, because the correct one is unknown. Of identical bases, the first passes.
        has_copies = (~is_identical_control).sum().over("pixels") > 1
        is_first_base = _IS_BASE & (pl.col("face") == pl.col("face").filter(_IS_BASE).min().over("pixels"))
        is_duplicate = (has_copies & ~is_identical_control & ~is_first_base).fill_null(False)
        is_unreviewed = pl.col("review").is_null()
        used = used.with_columns(
            duplicate_check=pl.when(is_duplicate).then(pl.lit(FAIL)).otherwise(pl.lit(PASS)).cast(OUTCOME),
            reason=join_labels(
                pl.col("reason"), pl.when(is_duplicate & is_unreviewed).then(pl.lit("duplicate image"))
            ),
        )
        used = self.review.apply(used, by_image=False)
        # A reviewed image neither inherits its reference's failure nor propagates it.
        chain = used.select(*KEY, reference=pl.when(is_unreviewed).then("reference"), failed=~_HAS_PASSED)
        inherited = pl.when(_propagate_to_dependents(chain, "failed")["failed"] & used["reason"].is_null())
        has_stopped_reference = is_unreviewed & pl.col("reference").is_in(list(self.stopped_attributes))
        return used.with_columns(
            reason=pl.coalesce(
                "reason",
                inherited.then(pl.format("its reference ({}) failed", "reference")),
                pl.when(has_stopped_reference).then(
                    pl.format("its reference ({}) failed the pilot", "reference")
                ),
            )
        )

    def build_attempt_table(self) -> pl.DataFrame:
        """Return every attempt with its scores, outcomes and `reason`, and whether it is the one `used`.

        Raises:
            UserError: A measurement is missing.
        """
        if pending_count := self._find_pending(self.retry_count)["is_pending"].sum():
            raise UserError(
                f"The store is missing measurements for {pending_count} face images. "
                "Run the workflow again to compute them."
            )
        checked = self._check_rounds(self.retry_count)
        used = self._apply_final_checks(_select_best_attempts(checked)).with_columns(used=True)
        unused = checked.join(used, on=[*KEY, "attempt"], how="anti").with_columns(used=False)
        attempts = self.review.mark_outdated(pl.concat([used, unused], how="diagonal"))
        skipped = self.skipped_images.group_by("attribute").agg(n_skipped=pl.len())
        attempts = attempts.join(skipped, on="attribute", how="left").with_columns(
            pl.col("n_skipped").fill_null(0),
            pilot_failure=pl.col("attribute").replace_strict(
                self.stopped_attributes, default=None, return_dtype=pl.String
            ),
        )
        return attempts.with_columns(passed=_HAS_PASSED).drop("may_change").sort(*KEY, "attempt")
