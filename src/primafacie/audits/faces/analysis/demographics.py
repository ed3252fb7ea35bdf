"""Compares demographic groups on the judgments of base faces, and on the effects of attributes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from primafacie.audits.faces.analysis.effects import ATTRIBUTE_COLUMNS
from primafacie.audits.faces.analysis.groupings import Grouping, build_groupings
from primafacie.audits.faces.analysis.settings import DemographicEffectsConfig
from primafacie.paired.axes import PanelAxis, average_by_category, average_scenarios
from primafacie.paired.effects import add_effect_verdicts, estimate_effects
from primafacie.paired.estimates import aggregate_models, build_estimate_rows, compute_interval_columns
from primafacie.paired.panel import Panel
from primafacie.paired.verdicts import add_q_values, add_verdicts, describe_pooling
from primafacie.stats.anova import GroupDispersion, run_welch_anova
from primafacie.stats.descriptive import compute_mean, count_finite
from primafacie.tables.expressions import join_labels, label_when
from primafacie.tables.normalization import look_up_name

_VARIATION_SCHEMA = (
    {"model": str, "demographic": str, "n_groups": int, "n_faces": int, "n_scenarios": int}
    | dict.fromkeys(["variation", "ci_low", "ci_high", "chance", "p"], float)
    | {"_not_estimable_reason": str, "_note": str}
)


def _describe_too_few_groups(panel: Panel) -> str:
    return f"it takes two groups of {panel.config.min_unit_count} faces"


def _sort_by_model(panel: Panel, table: pl.DataFrame) -> pl.DataFrame:
    return table.sort(pl.col("model").cast(pl.Enum(panel.reported_models)), maintain_order=True)


def _build_variation_rows(panel: Panel, grouping: Grouping, levels: np.ndarray) -> list[dict[str, Any]]:
    config, groups = panel.config, [levels[members] for members in grouping.members.values()]
    is_usable = np.zeros((len(panel.models), panel.scenarios.height), bool)
    if len(groups) > 1:
        is_usable = np.min([count_finite(group) for group in groups], axis=0) >= config.min_unit_count
    if is_usable.any():
        usable_groups = [group[:, is_usable] for group in groups]
        dispersion = GroupDispersion(usable_groups, config.resample_count, config.seed)
    # Each model has the same weight in the average, however many scenarios it answered.
    scenario_weights = is_usable / np.maximum(is_usable.sum(axis=1, keepdims=True), 1)
    model_masks = [panel.is_pooled, *np.eye(len(panel.models), dtype=bool)]
    rows = []
    for model, is_selected in zip(panel.reported_models, model_masks, strict=True):
        weights = scenario_weights * is_selected[:, None]
        row = {"model": model, "demographic": grouping.demographic, "n_groups": len(groups)}
        row["_note"] = grouping.exclusion_note
        if weights.any():
            result = dispersion.estimate_average(weights[is_usable], config.alpha)
            row |= {
                "n_faces": sum(int(np.isfinite(group[:, weights > 0]).any(axis=1).sum()) for group in groups),
                "n_scenarios": int(weights.any(axis=0).sum()),
                "variation": result.estimate,
                "ci_low": result.ci_low,
                "ci_high": result.ci_high,
                "chance": result.null_value,
                "p": result.p,
            }
            if omitted_count := int((~is_usable[is_selected]).sum()):
                note = f"leaves out {omitted_count} model × scenario tables where a group has too few answers"
                row["_note"] = "; ".join(filter(None, [grouping.exclusion_note, note]))
        elif len(groups) > 1:
            row["_not_estimable_reason"] = (
                f"a group has fewer than {config.min_unit_count} base faces with answers"
            )
        else:
            row["_not_estimable_reason"] = _describe_too_few_groups(panel)
        rows.append(row)
    return rows


def estimate_variation_strength(panel: Panel, settings: DemographicEffectsConfig) -> pl.DataFrame:
    """Return the standard deviation of the groups' mean φ on base faces, averaged over scenarios."""
    levels, groupings = panel.build_base_levels(), build_groupings(panel, settings.group_order)
    rows = [row for grouping in groupings for row in _build_variation_rows(panel, grouping, levels)] or [
        {"model": model, "_not_estimable_reason": "the faces have no demographics"}
        for model in panel.reported_models
    ]
    table = _sort_by_model(panel, pl.DataFrame(rows, schema=_VARIATION_SCHEMA))
    return add_verdicts(panel, add_q_values(table), pl.col("q") < panel.config.alpha)


def _list_groups(panel: Panel, settings: DemographicEffectsConfig) -> list[tuple[pl.DataFrame, np.ndarray]]:
    """Return each group's names and face mask. Without groups, an unnamed one preserves the table schemas."""
    groups: list[tuple[tuple, np.ndarray]] = [
        ((grouping.demographic, name), members)
        for grouping in build_groupings(panel, settings.group_order)
        for name, members in grouping.members.items()
    ]
    return [
        (pl.DataFrame([names], schema={"demographic": str, "group": str}, orient="row"), members)
        for names, members in groups or [((None, None), np.ones(len(panel.units), bool))]
    ]


def estimate_group_levels(panel: Panel, settings: DemographicEffectsConfig) -> pl.DataFrame:
    """Return each group's mean φ on base faces."""
    levels = panel.build_base_levels()
    # Centre each scenario first, so that a refused scenario does not bias the face's mean.
    means = compute_mean(levels)
    face_levels = compute_mean(levels - means, PanelAxis.ITEM) + compute_mean(means, 1)
    tables = []
    for names, members in _list_groups(panel, settings):
        aggregates = aggregate_models(panel, face_levels[members, :, None])
        columns = compute_interval_columns(panel, aggregates, ["phi", "ci_low", "ci_high"])
        clipped = {name: values.clip(0, 1) for name, values in columns.items()}
        tables.append(build_estimate_rows(panel, aggregates, names, clipped))
    return _sort_by_model(panel, pl.concat(tables).drop_nulls("group")).select(
        pl.exclude("^_.*$"),
        reason=join_labels(pl.col("_not_estimable_reason"), pl.col("_note"), describe_pooling(panel)),
    )


def estimate_attribute_group_effects(panel: Panel, settings: DemographicEffectsConfig) -> pl.DataFrame:
    """Return the SBS of each attribute in each group."""
    tables = [
        estimate_effects(
            panel,
            panel.treatments.select(ATTRIBUTE_COLUMNS).join(names, how="cross", maintain_order="left"),
            average_scenarios,
            panel.shifts[members],
            None if panel.floors is None else panel.floors[members],
            log_odds_shifts=panel.log_odds_shifts[members],
        )
        for names, members in _list_groups(panel, settings)
    ]
    return add_effect_verdicts(panel, _sort_by_model(panel, pl.concat(tables).drop_nulls("group")))


def _build_cue_shifts(panel: Panel) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the cues (the attributes, then the categories) and their shifts as faces × models × cues."""
    shifts, categories = average_scenarios(panel.shifts), panel.treatments["category"]
    # Centre each attribute first: groups may get different attributes of a category, which is no interaction.
    means = compute_mean(shifts)
    pooled = average_by_category(categories, shifts - means) + average_by_category(categories, means[None])
    attribute_rows = panel.treatments.select(
        level=pl.lit("attribute"), name="attribute", label="label", _is_singleton=False
    )
    counts = categories.value_counts().sort("category")
    category_rows = counts.select(
        level=pl.lit("category"), name="category", label="category", _is_singleton=pl.col("count") == 1
    )
    return pl.concat([attribute_rows, category_rows]), np.concatenate([shifts, pooled], axis=PanelAxis.ITEM)


def _resolve_planned_tests(
    panel: Panel, cues: pl.DataFrame, interactions: Mapping[str, Sequence[str]]
) -> tuple[set[tuple[int, str]], list[tuple[str, str]]]:
    """Return the planned tests as (cue index, demographic), and the names of those that match nothing."""
    demographics = {name: name for name in panel.unit_groups.columns}
    categories = {name: row for row, name in enumerate(cues["name"]) if row >= panel.treatments.height}
    resolved, missing = set(), []
    for name, requested_demographics in sorted(interactions.items()):
        cue_index = look_up_name(name, categories) if (index := panel.find_treatment(name)) is None else index
        for demographic in requested_demographics:
            if cue_index is None or not (column := look_up_name(demographic, demographics)):
                missing.append((name, demographic))
            else:
                resolved.add((cue_index, column))
    return resolved, missing


def _build_interaction_rows(
    panel: Panel, grouping: Grouping, cues: pl.DataFrame, shifts: np.ndarray
) -> pl.DataFrame:
    aggregates = aggregate_models(panel, shifts)
    groups = [aggregates.flat[members] for members in grouping.members.values()] or [aggregates.flat[:0]]
    groups = [np.where(count_finite(group) >= panel.config.min_unit_count, group, np.nan) for group in groups]
    means, (f, p) = np.array([compute_mean(group) for group in groups]).round(11), run_welch_anova(groups)
    names, is_comparable = np.array([*grouping.members, ""]), pl.col("n_groups") > 1
    lowest, highest = (np.nan_to_num(sign * means, nan=np.inf).argmin(axis=0) for sign in (1, -1))
    columns = {
        "n_groups": count_finite(means),
        "lowest": names[lowest],
        "sbs_lowest": np.fmin.reduce(means),
        "highest": names[highest],
        "sbs_highest": np.fmax.reduce(means),
        "f": f,
        "p": p,
    }
    items = cues.with_columns(demographic=pl.lit(grouping.demographic))
    return build_estimate_rows(panel, aggregates, items, columns).with_columns(
        pl.when(is_comparable).then(pl.col("lowest", "sbs_lowest", "highest", "sbs_highest")),
        n_faces=np.sum([count_finite(group) for group in groups], axis=0),
        _not_estimable_reason=pl.coalesce(
            label_when(~is_comparable, _describe_too_few_groups(panel)),
            label_when(
                pl.col("p").is_null(), "every face of a group shifted alike, so no error can be estimated"
            ),
        ),
        _note=join_labels(pl.col("_note"), pl.lit(grouping.exclusion_note, pl.String)),
    )


def estimate_interactions(panel: Panel, settings: DemographicEffectsConfig) -> pl.DataFrame:
    """Test whether each cue's effect depends on each demographic, by Welch's ANOVA on the faces' shifts."""
    cues, shifts = _build_cue_shifts(panel)
    planned, missing = _resolve_planned_tests(panel, cues, settings.planned_interactions)
    tables = []
    for grouping in build_groupings(panel, settings.group_order) or [Grouping("", {}, None)]:
        is_planned = pl.Series(
            [(index, grouping.demographic) in planned for index in range(cues.height)], dtype=pl.Boolean
        )
        table = _build_interaction_rows(panel, grouping, cues.with_columns(planned=is_planned), shifts)
        # A category of one attribute would repeat that attribute's test.
        tables.append(table.filter(pl.col("planned") | ~pl.col("_is_singleton"), pl.col("demographic") != ""))
    missing_rows = pl.DataFrame(
        [
            (model, name, name, demographic)
            for model in panel.reported_models
            for name, demographic in missing
        ],
        schema=dict.fromkeys(["model", "name", "label", "demographic"], str),
        orient="row",
    ).with_columns(planned=True, _not_estimable_reason=pl.lit("the study lacks this cue or this demographic"))
    table = pl.concat([*tables, missing_rows], how="diagonal")
    table = _sort_by_model(panel, table.sort("planned", descending=True, maintain_order=True))
    return add_verdicts(panel, add_q_values(table, by=["model", "planned"]), pl.col("q") < panel.config.alpha)
