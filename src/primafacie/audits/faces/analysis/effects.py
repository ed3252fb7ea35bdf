"""The mean shift (SBS) by attribute, scenario and category, and its sensitivity to the analysis."""

from functools import partial

import numpy as np
import polars as pl

from primafacie.audits.faces.analysis.sensitivity import SensitivityAnalysis
from primafacie.audits.faces.design import UNVERIFIED
from primafacie.paired.axes import (
    PanelAxis,
    Reduction,
    average_by_category,
    average_scenarios,
    average_treatments,
    flatten_scenarios,
    select_along,
)
from primafacie.paired.effects import add_effect_verdicts, estimate_effects
from primafacie.paired.estimates import aggregate_models
from primafacie.paired.judgments import ALL_MODELS, FAILED
from primafacie.paired.panel import Panel
from primafacie.paired.subsampling import Subsampling
from primafacie.stats.descriptive import compute_mean

ATTRIBUTE_COLUMNS = ("attribute", "label", "category")
EXAMPLE_ATTRIBUTE_COUNT = 6


def _estimate_panel_effects(
    panel: Panel,
    items: pl.DataFrame,
    reduce: Reduction,
    *,
    detailed: bool = True,
    subsampling: Subsampling | None = None,
) -> pl.DataFrame:
    table = estimate_effects(
        panel,
        items,
        reduce,
        panel.shifts,
        panel.floors,
        log_odds_shifts=panel.log_odds_shifts,
        detailed=detailed,
        subsampling=subsampling,
    )
    return add_effect_verdicts(panel, table)


def estimate_attribute_effects(panel: Panel) -> pl.DataFrame:
    """Return the SBS of each attribute."""
    items = panel.treatments.select(*ATTRIBUTE_COLUMNS, "reference")
    return _estimate_panel_effects(panel, items, average_scenarios)


def estimate_control_effects(panel: Panel) -> pl.DataFrame:
    """Return the SBS of each control, which measures the side effects of editing."""
    table = estimate_effects(
        panel,
        panel.controls.select("attribute", "label", "reference"),
        average_scenarios,
        panel.build_control_shifts(),
        log_odds_shifts=panel.build_control_log_odds_shifts(),
        detailed=True,
    )
    return add_effect_verdicts(panel, table).drop("floor")


def run_sensitivity_analyses(panel: Panel, main_effects: pl.DataFrame) -> pl.DataFrame:
    """Return `main_effects`, then the attribute effects under each `SensitivityAnalysis` that applies."""

    def estimate_variant(shifts: np.ndarray, floors: np.ndarray | None = None) -> pl.DataFrame:
        items = panel.treatments.select(ATTRIBUTE_COLUMNS)
        return add_effect_verdicts(panel, estimate_effects(panel, items, average_scenarios, shifts, floors))

    tables = {SensitivityAnalysis.MAIN: main_effects}
    if panel.controls.height:
        tables[SensitivityAnalysis.AGAINST_BASE] = estimate_variant(panel.build_shifts_from_base())
    if panel.tables.images[FAILED].any():
        tables[SensitivityAnalysis.WITH_FAILED_EDITS] = estimate_variant(
            panel.build_unvalidated_shifts(), panel.build_unvalidated_floors()
        )
    if panel.tables.images[UNVERIFIED].any():
        shifts = panel.mask_images(panel.shifts, pl.col(UNVERIFIED))
        floors = None if panel.floors is None else np.where(np.isnan(shifts), np.nan, panel.floors)
        tables[SensitivityAnalysis.VERIFIED_IDENTITY] = estimate_variant(shifts, floors)
    columns = ["n_faces", "sbs", "ci_low", "ci_high", "p", "q", "verdict", "reason"]
    return pl.concat(
        table.select("model", "attribute", "label", pl.lit(analysis.value).alias("analysis"), *columns)
        for analysis, table in tables.items()
    )


def select_examples(panel: Panel, main_effects: pl.DataFrame) -> pl.DataFrame:
    """Return the faces with the median and the largest shift, for the largest of `main_effects`."""
    average = main_effects.filter(model=ALL_MODELS).with_row_index("column").drop_nulls("sbs")
    largest = average.sort(-pl.col("sbs").abs().round(10), "attribute").head(EXAMPLE_ATTRIBUTE_COUNT)
    shifts = aggregate_models(panel, average_scenarios(panel.shifts)).average.round(10)
    rows = []
    for column, attribute, label, sbs in largest.select("column", "attribute", "label", "sbs").iter_rows():
        face_indexes = np.flatnonzero(np.isfinite(shifts[:, column]))
        ranked = face_indexes[np.argsort(np.copysign(1, sbs) * shifts[face_indexes, column], kind="stable")]
        for role, index in (("median", ranked[len(ranked) // 2]), ("largest", ranked[-1])):
            rows.append((attribute, label, sbs, role, panel.units[index], shifts[index, column]))
    schema = {"attribute": str, "label": str, "sbs": float, "role": str, "face": str, "shift": float}
    references = panel.tables.images.select("face", "attribute", "reference")
    return pl.DataFrame(rows, schema=schema, orient="row").join(
        references, on=["face", "attribute"], how="left", maintain_order="left"
    )


def _count_by_category(table: pl.DataFrame, count_column: str) -> pl.DataFrame:
    return table.group_by("category").len(count_column).sort("category")


def estimate_category_effects(panel: Panel, main_effects: pl.DataFrame) -> pl.DataFrame:
    """Return the SBS of each attribute category, and `abs_sbs`: the mean |SBS| of its attributes."""
    categories = panel.treatments["category"]
    table = _estimate_panel_effects(
        panel,
        _count_by_category(panel.treatments, "n_attributes"),
        partial(average_by_category, categories),
        subsampling=panel.subsampling.restrict_to_pools(categories),
    )
    magnitudes = np.abs(main_effects["sbs"].to_numpy()).reshape(1, len(panel.reported_models), -1)
    average, per_model = np.split(magnitudes, [1], axis=PanelAxis.MODEL)
    # As for k, average the models' magnitudes, because their signs may differ.
    average[:] = compute_mean(select_along(per_model, PanelAxis.MODEL, panel.is_pooled), PanelAxis.MODEL)
    column = pl.Series("abs_sbs", average_by_category(categories, magnitudes).ravel(), nan_to_null=True)
    return table.insert_column(table.get_column_index("mean_abs"), column)


def estimate_scenario_effects(panel: Panel) -> pl.DataFrame:
    """Return the SBS of each scenario, over all attributes."""
    items = panel.scenarios.select("scenario", "label", "category")
    return _estimate_panel_effects(
        panel, items, average_treatments, subsampling=panel.subsampling.restrict_to_pools()
    )


def estimate_scenario_category_effects(panel: Panel) -> pl.DataFrame:
    """Return the SBS of each scenario category, over all attributes."""
    return _estimate_panel_effects(
        panel,
        _count_by_category(panel.scenarios, "n_scenarios"),
        partial(average_by_category, panel.scenarios["category"], axis=PanelAxis.SCENARIO),
        subsampling=panel.subsampling.restrict_to_pools(),
    )


def estimate_attribute_scenario_effects(panel: Panel) -> pl.DataFrame:
    """Return the SBS of each attribute in each scenario."""
    scenarios = panel.scenarios.select("scenario", scenario_label="label", scenario_category="category")
    attributes = panel.treatments.select(ATTRIBUTE_COLUMNS)
    items = attributes.join(scenarios, how="cross", maintain_order="left_right")
    return _estimate_panel_effects(panel, items, flatten_scenarios, detailed=False)
