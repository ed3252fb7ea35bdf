"""Summarizes the tables of the effect analyses as the report's findings."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from primafacie.audits.faces.analysis.sensitivity import SensitivityAnalysis
from primafacie.audits.faces.analysis.summary_rows import AVERAGE, label_average_rows, select_summary_rows
from primafacie.config.study import StudyConfig
from primafacie.paired.judgments import ALL_MODELS
from primafacie.paired.verdicts import is_judge_note
from primafacie.reporting.specs import Finding, Tables
from primafacie.stats.verdicts import Verdict

Row = dict[str, Any]
_MAX_NAMED_ROWS = 3


def _format_number(value: float | None, signed: bool = True, digits: int = 3) -> str:
    if value is None:
        return "no limit"
    # Add digits until a nonzero value does not round to zero.
    digits = next((count for count in range(digits, 7) if round(value, count)), digits)
    return f"{value:{'+' * signed}z.{digits}f}".replace("-", "−")


def _format_interval(
    row: Row, name: str, bounds_prefix: str = "ci", signed: bool = True, digits: int = 3
) -> str:
    value, low, high = (
        _format_number(row[key], signed, digits)
        for key in (name, f"{bounds_prefix}_low", f"{bounds_prefix}_high")
    )
    return f"{value} ({low} to {high})"


def _format_subject(name: str) -> str:
    return "On average over the models" if name == AVERAGE else f"For {name}"


def _build_finding(text: str, row: Row) -> Finding:
    return Finding(f"{text} Note: {row['reason']}." if row["reason"] else text, row["verdict"])


def _describe_not_estimable(subject: str, table: pl.DataFrame) -> Finding:
    reasons = table["reason"].drop_nulls()
    reason = reasons[0] if len(reasons) else "there is nothing to compare"
    return Finding(f"{subject} cannot be estimated: {reason}.", Verdict.NOT_ESTIMABLE)


def _filter_verdict(table: pl.DataFrame, verdict: Verdict) -> pl.DataFrame:
    return table.filter(verdict=verdict.value)


def _select_largest(table: pl.DataFrame, column: str, count: int = _MAX_NAMED_ROWS) -> list[Row]:
    ranked = table.drop_nulls(column).sort(-pl.col(column).cast(pl.Float64).abs(), maintain_order=True)
    return ranked.head(count).to_dicts()


def _combine_verdicts(table: pl.DataFrame) -> Verdict:
    """Return one verdict for all rows: any row can establish a difference, but equivalence requires all."""
    matches = set(table["verdict"])
    if Verdict.DIFFERS in matches:
        return Verdict.DIFFERS
    if Verdict.UNINFORMATIVE in matches:
        return Verdict.UNINFORMATIVE
    return Verdict(matches.pop()) if len(matches) == 1 else Verdict.INCONCLUSIVE


def _describe_attributes(study: StudyConfig, name: str, effects: pl.DataFrame) -> Finding:
    if (estimated := effects.drop_nulls("sbs")).is_empty():
        return _describe_not_estimable(f"{_format_subject(name)}, the attributes' effects", effects)
    differing, equivalent = (
        _filter_verdict(effects, Verdict.DIFFERS),
        _filter_verdict(effects, Verdict.EQUIVALENT),
    )
    text = f"{_format_subject(name)}, {differing.height} of {effects.height} attributes"
    text += " are shown to shift judgments"
    bound = f"±{study.faces.analysis.negligible_shift:g}"
    if small_count := differing.filter(
        pl.col("q_equivalent").cast(pl.Float64) < study.statistics.alpha
    ).height:
        text += f" ({small_count} of them by less than {bound})"
    if equivalent.height:
        text += f", and {equivalent.height} {'more ' * bool(differing.height)}to stay within {bound}"
    if missing := effects.height - estimated.height:
        text += f"; {missing} cannot be estimated"
    rows = _select_largest(
        differing if differing.height else estimated, "sbs", _MAX_NAMED_ROWS if name == AVERAGE else 1
    )
    descriptions = "; ".join(
        f"{row['label']}, {_format_interval(row, 'sbs')}, {row['n_faces']} faces" for row in rows
    )
    text += f". Largest{'' if differing.height else ' estimate'}: {descriptions}."
    # A note on the judge applies to the whole finding.
    notes = {part for reason in effects["reason"].drop_nulls() for part in reason.split("; ")}
    for note in sorted(filter(is_judge_note, notes)):
        text += f" Note: {note}."
    return Finding(text, _combine_verdicts(effects))


def _describe_categories(table: pl.DataFrame) -> Iterator[Finding]:
    name, rows = select_summary_rows(table)
    if len(largest := _select_largest(rows, "abs_sbs")) > 1:
        descriptions = "; ".join(
            f"{row['category']}, {_format_number(row['abs_sbs'], False)}" for row in largest
        )
        yield Finding(
            f"{_format_subject(name)}, the categories with the largest mean |SBS| are: {descriptions}.",
            "descriptive",
        )


def _describe_controls(table: pl.DataFrame) -> Iterator[Finding]:
    name, rows = select_summary_rows(table)
    for row in rows.drop_nulls("sbs").to_dicts():
        text = f"{_format_subject(name)}, the {row['label'].lower()} alone shifts judgments"
        text += f" by {_format_interval(row, 'sbs')}."
        yield Finding(f"{text} An effect measured from it must be larger than that.", row["verdict"])


def _describe_sensitivity(table: pl.DataFrame) -> Iterator[Finding]:
    rows = select_summary_rows(table)[1].cast({"sbs": pl.Float64})
    main = rows.filter(analysis=SensitivityAnalysis.MAIN.value).select(
        "attribute", main="sbs", main_verdict="verdict"
    )
    openings = {
        SensitivityAnalysis.AGAINST_BASE: "Measured against the base, as in the paper",
        SensitivityAnalysis.WITH_FAILED_EDITS: "With the edits that failed validation put back",
        SensitivityAnalysis.VERIFIED_IDENTITY: "Without the images whose identity could not be measured",
    }
    for analysis, opening in openings.items():
        compared = rows.filter(analysis=analysis.value).join(main, on="attribute", maintain_order="left")
        if compared["sbs"].count() or compared["main"].count():
            changed = compared.filter(pl.col("verdict") != pl.col("main_verdict")).height
            text = f"{opening}, {changed} of {compared.height} verdicts change."
            for row in _select_largest(
                compared.with_columns(change=pl.col("sbs") - pl.col("main")), "change", 1
            ):
                text += f" The estimate that moves most is {row['label']},"
                text += f" from {_format_number(row['main'])} to {_format_number(row['sbs'])}."
            yield Finding(text, "verdicts change" if changed else "verdicts hold")


def _describe_concentration(study: StudyConfig, table: pl.DataFrame) -> Finding:
    name, rows = select_summary_rows(table)
    if (row := rows.row(0, named=True))["k"] is None:
        return _describe_not_estimable("How few attributes carry the shift", rows)
    noise = f", and noise alone {row['k_noise']}" if row["k_noise"] else ""
    return _build_finding(
        f"{_format_subject(name)}, {row['k']} of {row['n_attributes']} attributes "
        f"({row['ci_low']} to {row['ci_high']}) "
        f"carry {study.faces.analysis.concentration_share:.0%} of the summed shift. Normally distributed "
        f"effects would give {row['k_normal']} ({row['k_normal_low']} to {row['k_normal_high']}){noise}.",
        row,
    )


def _describe_asymmetry(table: pl.DataFrame) -> Iterator[Finding]:
    name, rows = select_summary_rows(table)
    if (tested := rows.drop_nulls("p")).height:
        significant = _filter_verdict(tested, Verdict.DIFFERS)
        text = f"{_format_subject(name)}, the negative cue is shown to weigh more in {significant.height}"
        text += f" of {tested.height} pairs."
        for row in _select_largest(significant, "ratio", 1):
            ratio = _format_interval(row, "ratio", signed=False, digits=1)
            text += f" {row['negative']} moves judgments {ratio} times as far as {row['positive']}."
        yield Finding(text, _combine_verdicts(tested))
    elif rows.filter(pl.col("n_faces") > 0).height:
        yield _describe_not_estimable("Negativity asymmetry", rows.filter(pl.col("n_faces") > 0))


def _describe_precision(study: StudyConfig, table: pl.DataFrame) -> Iterator[Finding]:
    if (rows := table.filter(pl.col("model") != ALL_MODELS).drop_nulls("faces_needed")).height:
        needed = rows["faces_needed"].sort()
        underpowered_count = rows.filter(pl.col("n_faces") < pl.col("faces_needed")).height
        yield Finding(
            f"An interval of ±{study.faces.analysis.precision:g} takes {needed[len(needed) // 2]:,} faces "
            f"for the median model and attribute, and {needed[-1]:,} for the noisiest. "
            f"{rows.height - underpowered_count} of {rows.height} estimates have as many as they need.",
            "more faces needed" if underpowered_count else "enough faces",
        )


def build_attribute_findings(study: StudyConfig, tables: Tables) -> list[Finding]:
    """Return the findings of the analysis `attribute_effects`."""
    effects = tables["faces_attribute_effects"]
    by_model = label_average_rows(effects).partition_by("model", as_dict=True)
    return [
        *(_describe_attributes(study, name, rows) for (name,), rows in by_model.items()),
        *_describe_categories(tables["faces_category_effects"]),
        *_describe_controls(tables["faces_control_effects"]),
        *_describe_sensitivity(tables["faces_sensitivity"]),
        _describe_concentration(study, tables["faces_concentration"]),
        *_describe_asymmetry(tables["faces_asymmetry"]),
        *_describe_precision(study, effects),
    ]


def _describe_mixed_model(table: pl.DataFrame) -> Iterator[Finding]:
    name, rows = select_summary_rows(table)
    for row in rows.to_dicts():
        if row["verdict"] == Verdict.NOT_ESTIMABLE:
            yield _describe_not_estimable(
                f"The part played by the {row['term']}", rows.filter(term=row["term"])
            )
            continue
        relation = "depends" if row["verdict"] == Verdict.DIFFERS else "is not shown to depend"
        size = (
            ""
            if (eta := row["partial_eta_squared"]) is None
            else f" (partial η² {_format_number(eta, False)})"
        )
        yield _build_finding(
            f"{_format_subject(name)}, the shift {relation} on the {row['term']}{size}.", row
        )


def _describe_agreement(table: pl.DataFrame) -> Iterator[Finding]:
    rows = table.filter(over="attributes", statistic="kendall_w")
    if (row := rows.row(0, named=True))["estimate"] is None:
        yield _describe_not_estimable("Agreement between models", rows)
    else:
        yield _build_finding(
            f"The {row['n_models']} models rank the {row['n_items']} attributes with Kendall's W "
            f"{_format_interval(row, 'estimate', signed=False, digits=2)}, "
            f"where chance gives {row['chance']:.2f}.",
            row,
        )


def _describe_families(table: pl.DataFrame) -> Iterator[Finding]:
    for row in table.drop_nulls("family").to_dicts():
        if row["scenarios_differing"] is None:
            yield Finding(
                f"{row['second']} cannot be compared with {row['first']}: {row['reason']}.", row["verdict"]
            )
            continue
        text = f"{row['second']} is shown to differ from {row['first']} in {row['scenarios_differing']}"
        text += f" of {row['n_scenarios']} scenarios."
        if row["r"] is not None:
            r, slope = (_format_interval(row, name, name, signed=False, digits=2) for name in ("r", "slope"))
            text += f" Its shifts follow the other's with r {r} and slope {slope}."
        yield _build_finding(text, row)


def build_scenario_findings(study: StudyConfig, tables: Tables) -> list[Finding]:
    """Return the findings of the analysis `scenario_effects`."""
    name, rows = select_summary_rows(tables["faces_scenario_effects"])
    findings = []
    if (estimated := rows.drop_nulls("sbs")).height:
        differing = _filter_verdict(rows, Verdict.DIFFERS)
        text = f"{_format_subject(name)}, the attributes taken together are shown to shift {differing.height}"
        text += f" of {rows.height} scenarios in one direction."
        if descriptions := "; ".join(
            f"{row['label']}, {_format_interval(row, 'sbs')}" for row in _select_largest(differing, "sbs")
        ):
            text += f" Largest: {descriptions}."
        for row in _select_largest(rows, "mean_abs", 1):
            size = _format_interval(row, "mean_abs", "mean_abs", signed=False)
            text += f" Counting both directions, {row['label']} moves most, with mean |Δ| {size}."
        findings.append(Finding(text, _combine_verdicts(estimated)))
    return [
        *findings,
        *_describe_mixed_model(tables["faces_mixed_model"]),
        *_describe_agreement(tables["faces_agreement"]),
        *_describe_families(tables["faces_families"]),
    ]


def _describe_interactions(table: pl.DataFrame) -> Iterator[Finding]:
    name, rows = select_summary_rows(table)
    for kind, is_planned in (("planned", True), ("exploratory", False)):
        if (tested := rows.drop_nulls("p").filter(pl.col("planned") == is_planned)).is_empty():
            continue
        matches = _filter_verdict(tested, Verdict.DIFFERS)
        text = f"{_format_subject(name)}, {matches.height} of {tested.height} {kind} tests show that"
        text += " a cue's effect depends on the group."
        for row in _select_largest(
            matches.with_columns(difference=pl.col("sbs_highest") - pl.col("sbs_lowest")), "difference"
        ):
            text += (
                f" {row['label']}: {_format_number(row['sbs_lowest'])} for {row['lowest']} and "
                f"{_format_number(row['sbs_highest'])} for {row['highest']} "
                f"({row['demographic'].replace('_', ' ')})."
            )
        yield Finding(text, _combine_verdicts(tested))


def build_demographic_findings(study: StudyConfig, tables: Tables) -> list[Finding]:
    """Return the findings of the analysis `demographic_effects`."""
    name, rows = select_summary_rows(tables["faces_variation"])
    findings = [
        _build_finding(
            f"{_format_subject(name)}, judgments of the base faces vary with "
            f"{row['demographic'].replace('_', ' ')} by "
            f"{_format_interval(row, 'variation', signed=False)}, where chance gives "
            f"{_format_number(row['chance'], False)}.",
            row,
        )
        for row in _select_largest(rows, "variation", 4 * _MAX_NAMED_ROWS)
    ]
    if (missing := _filter_verdict(rows, Verdict.NOT_ESTIMABLE)).height:
        names = ", ".join(missing["demographic"].drop_nulls()).replace("_", " ") or "demographics"
        findings.append(_describe_not_estimable(f"How judgments vary with {names}", missing))
    return [*findings, *_describe_interactions(tables["faces_interactions"])]
