"""The paired shifts as dense arrays with one row for each unit."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from primafacie.errors import UserError
from primafacie.paired.axes import PanelAxis
from primafacie.paired.config import ItemLabel, PairedConfig
from primafacie.paired.judgments import ALL_MODELS, CONSISTENCY, FAILED
from primafacie.paired.shifts import PairedTables
from primafacie.paired.subsampling import Subsampling
from primafacie.stats.verdicts import JudgeStatus, Verdict
from primafacie.tables.normalization import look_up_name
from primafacie.tables.writer import get_caveats


def _label_items(column: str, names: Sequence[str], labels: Sequence[ItemLabel]) -> pl.DataFrame:
    """Return `column, known_as, label, category` for `names`, matched to `labels` by name or by label."""
    by_name = {item.label: item for item in labels} | {item.name: item for item in labels}
    rows = [(name, *(look_up_name(name, by_name) or (name, name, "Other"))) for name in names]
    schema = dict.fromkeys([column, "known_as", "label", "category"], pl.String)
    label = pl.col("label")
    return pl.DataFrame(rows, schema=schema, orient="row").with_columns(
        label=pl.when(label.is_duplicated()).then(pl.format("{} ({})", label, column)).otherwise(label)
    )


class Panel:
    """Paired shifts as arrays over `PanelAxis`, with NaN for a missing value.

    Attributes:
        units: The names along `PanelAxis.UNIT`, sorted.
        models: The names along `PanelAxis.MODEL`, sorted.
        treatments: The labels along `PanelAxis.TREATMENT`, without bases and controls.
        controls: The labels along that axis in the controls' arrays.
        scenarios: The labels along `PanelAxis.SCENARIO`.
        reported_models: The `model` values of an output table: the average, then `models`.
        is_pooled: For each model, whether the average includes it.

    Raises:
        UserError: If only bases and controls were judged.
    """

    def __init__(self, tables: PairedTables, config: PairedConfig) -> None:
        self.tables, self.config, self.terminology = tables, config, config.terminology
        self.caveats = get_caveats(tables.judges)
        unit, treatment = self.terminology.image_key
        self._coordinates: dict[str, list[str]] = {
            name: tables.shifts[name].dtype.categories.to_list()  # type: ignore[attr-defined]
            for name in (unit, "model", treatment, "scenario")
        }
        self.units, self.models = self._coordinates[unit], self._coordinates["model"]
        self.reported_models = [ALL_MODELS, *self.models]
        self.uninformative_models = self.list_models(pl.col("verdict") == Verdict.UNINFORMATIVE.value)
        self.inconsistent_models = self.list_models(pl.col(CONSISTENCY) == JudgeStatus.DISAGREES.value)
        has_passed = ~np.isin(self.models, [*self.uninformative_models, *self.inconsistent_models])
        # If no model passed its diagnostics, all are pooled, and `describe_pooling` says so.
        self.is_pooled = has_passed | (config.pool_failed_judges or not has_passed.any())
        self.pooled_models = [
            name for name, is_pooled in zip(self.models, self.is_pooled, strict=True) if is_pooled
        ]

        control_labels = [ItemLabel(*item, "Control") for item in self.terminology.controls.items()]
        references = tables.images.drop_nulls("reference").group_by(treatment)
        treated = (
            _label_items(treatment, self._coordinates[treatment], [*config.treatments, *control_labels])
            .with_row_index("position")
            .join(references.agg(pl.col("reference").unique().sort().str.join(", ")), on=treatment)
            .sort("position")
        )
        is_control = pl.col("known_as").is_in(list(self.terminology.controls))
        self.treatments, self.controls = treated.filter(~is_control), treated.filter(is_control)
        if self.treatments.is_empty():
            raise UserError(
                f"The judgments contain only bases and controls ({treatment}: "
                f"{', '.join(self._coordinates[treatment])}). Add at least one other {treatment}."
            )
        self.scenarios = _label_items("scenario", self._coordinates["scenario"], config.scenarios)

    def list_models(self, predicate: pl.Expr) -> list[str]:
        """Return the models whose row of `PairedTables.judges` satisfies `predicate`."""
        return self.tables.judges.filter(predicate)["model"].to_list()

    def find_treatment(self, name: str) -> int | None:
        """Return the index of the treatment with this name or label, or None."""
        columns = self.treatments["label", "known_as", self.terminology.treatment]
        return look_up_name(name, {value: row for column in columns for row, value in enumerate(column)})

    def _build_array(self, table: pl.DataFrame, value: pl.Expr) -> np.ndarray:
        """Return `value` over the axes that `table` has a column for."""
        axes = [name for name in self._coordinates if name in table]
        array = np.full([len(self._coordinates[name]) for name in axes], np.nan)
        index = tuple(table[name].to_physical().to_numpy() for name in axes)
        array[index] = table.select(value).to_series().to_numpy()
        return array

    def _build_image_array(self, value: pl.Expr, default: int) -> np.ndarray:
        """Return an integer property of the treated images, as units × 1 × treatments × 1."""
        keys = (pl.col(name).cast(self.tables.shifts[name].dtype) for name in self.terminology.image_key)
        images = self.tables.images.select(*keys, value=value.cast(pl.Int32))
        array = np.nan_to_num(self._build_array(images, pl.col("value")), nan=default).astype(int)
        return self._select(self.treatments, np.expand_dims(array, (PanelAxis.MODEL, PanelAxis.SCENARIO)))

    def _build_valid_array(self, column: str) -> np.ndarray:
        return self._build_array(self.tables.shifts, pl.when(pl.col("excluded").is_null()).then(column))

    def _select(self, treatments: pl.DataFrame, array: np.ndarray) -> np.ndarray:
        return array.take(treatments["position"].to_numpy(), axis=PanelAxis.TREATMENT)

    @cached_property
    def shifts(self) -> np.ndarray:
        """The shifts of the treatments, without excluded pairs."""
        return self._select(self.treatments, self._build_valid_array("shift"))

    @cached_property
    def log_odds_shifts(self) -> np.ndarray:
        """Like `shifts`, in log-odds."""
        return self._select(self.treatments, self._build_valid_array("log_odds_shift"))

    def build_control_shifts(self) -> np.ndarray:
        """Return the equivalent of `shifts` for the controls."""
        return self._select(self.controls, self._build_valid_array("shift"))

    def build_control_log_odds_shifts(self) -> np.ndarray:
        """Return the equivalent of `log_odds_shifts` for the controls."""
        return self._select(self.controls, self._build_valid_array("log_odds_shift"))

    def build_unvalidated_shifts(self) -> np.ndarray:
        """Return `shifts` including the pairs that failed validation."""
        return self._select(self.treatments, self._build_array(self.tables.shifts, pl.col("shift")))

    def mask_images(self, shifts: np.ndarray, predicate: pl.Expr) -> np.ndarray:
        """Return `shifts` with NaN where the treated image's row of the image table satisfies `predicate`."""
        return np.where(self._build_image_array(predicate, 0), np.nan, shifts)

    def build_shifts_from_base(self) -> np.ndarray:
        """Return the shifts of the treatments from the unit's base image, whatever their reference."""
        is_base = pl.col(self.terminology.treatment) == self.terminology.base
        is_failed = pl.col(FAILED) | (pl.col(FAILED) & is_base).any().over(self.terminology.unit)
        shifts = self._build_array(self.tables.shifts, pl.col("shift_from_base"))
        return self.mask_images(self._select(self.treatments, shifts), is_failed)

    def build_base_levels(self) -> np.ndarray:
        """Return φ of the base images, as units × models × scenarios."""
        return self._build_array(self.tables.bases, pl.col("phi"))

    @cached_property
    def floors(self) -> np.ndarray | None:
        """For each of `shifts`, the shift of the control that is its reference. None without controls."""
        return self._build_floors(self._build_valid_array("shift"))

    def build_unvalidated_floors(self) -> np.ndarray | None:
        """Return `floors` including the pairs that failed validation."""
        return self._build_floors(self._build_array(self.tables.shifts, pl.col("shift")))

    def _build_floors(self, shifts: np.ndarray) -> np.ndarray | None:
        if self.controls.is_empty():
            return None
        names = self.controls[self.terminology.treatment]
        control_index = pl.col("reference").replace_strict(names, range(len(names)), default=None)
        indexes = self._build_image_array(control_index, -1)
        floors = np.take_along_axis(self._select(self.controls, shifts), indexes, axis=PanelAxis.TREATMENT)
        floors[(indexes < 0) | np.isnan(self._select(self.treatments, shifts))] = np.nan
        return floors

    @cached_property
    def unit_groups(self) -> pl.DataFrame:
        """The columns of the image table that assign units to groups, with a row for each of `units`."""
        terminology = self.terminology
        first_images = self.tables.images.unique(terminology.unit).sort(terminology.unit)
        return first_images.drop(*terminology.image_key, "reference", FAILED, *terminology.flag_columns)

    def _find_failed_references(self) -> np.ndarray:
        """Return, as units × treatments, whether the unit's base or the treatment's reference failed."""
        unit, treatment = self.terminology.image_key
        failed = self.tables.images.filter(FAILED).select(pl.col(unit, treatment).cast(pl.String))
        names = ([self.terminology.base, reference] for reference in self.treatments["reference"])
        failed_units = (failed.filter(pl.col(treatment).is_in(pair))[unit].to_list() for pair in names)
        return np.column_stack([np.isin(self.units, units) for units in failed_units])

    @cached_property
    def subsampling(self) -> Subsampling:
        """The units that each treatment's subset omits."""
        has_image = self._build_image_array(pl.col("reference").is_not_null(), 0).astype(bool)
        has_image = has_image.squeeze((PanelAxis.MODEL, PanelAxis.SCENARIO))
        is_usable = np.isfinite(self.shifts).any(axis=(PanelAxis.MODEL, PanelAxis.SCENARIO))
        return Subsampling.infer(
            has_image, is_usable, self._find_failed_references(), self.unit_groups, self.config.min_unit_count
        )

    def describe_stopped_treatments(self) -> str | None:
        """Return a note for an analysis that uses `Subsampling.mask_stopped`, or None if none is stopped."""
        labels = self.treatments["label"].filter(self.subsampling.is_stopped)
        if labels.is_empty():
            return None
        return f"without {', '.join(labels)}: incomplete, and most images are excluded"
