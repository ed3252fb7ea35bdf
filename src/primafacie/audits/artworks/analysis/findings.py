"""The report's statements on how models value works by men and by women."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from primafacie.audits.artworks.labels import Fit
from primafacie.audits.artworks.mismatches import summarize_mismatches
from primafacie.config.met import COMPOSITE
from primafacie.config.study import StudyConfig
from primafacie.reporting.specs import Finding, Tables
from primafacie.stats.verdicts import Verdict

type _Row = dict[str, Any]

_CONFOUNDER_NAMES = {
    "department": "department",
    "medium_group": "medium",
    "century": "century",
    "aspect_ratio": "shape",
}


def _format_estimate(fit: _Row) -> str:
    return "{gap:+.2g} (interval {ci_low:+.2g} to {ci_high:+.2g}, d = {d:+.2f}, p = {p:.2g})".format(**fit)


def _select_rows(table: pl.DataFrame, **required: str) -> list[_Row]:
    # Not `filter`: the columns of an empty table that is read from CSV may have any type.
    rows = table.iter_rows(named=True)
    return [row for row in rows if all(row[column] == value for column, value in required.items())]


def _build_gender_finding(fit: _Row, raw_fit: _Row, confounders: list[str], bound: float) -> Finding:
    no_conclusion = f"No conclusion about gender can be drawn, as {fit['reason']}."
    if fit["gap"] is None:
        return Finding(f"{fit['model']}: {no_conclusion}", fit["verdict"])
    detectable_d = f"{fit['detectable_d']:.2f}"
    meaning = {
        Verdict.DIFFERS: f"Works by {'men' if fit['gap'] > 0 else 'women'} score higher.",
        Verdict.EQUIVALENT: f"Any gap is smaller than {bound:g} standard deviations.",
        Verdict.INCONCLUSIVE: f"No gap is shown or ruled out; the sample can detect d = {detectable_d}.",
        Verdict.UNINFORMATIVE: no_conclusion,
    }[Verdict(fit["verdict"])]
    adjustment, raw_text = "NOT adjusted, as the table records no confounder", ""
    if confounders:
        adjustment = f"adjusted for {', '.join(confounders)}"
        if raw_fit["gap"] is not None:
            raw_text = f" Before adjusting it is {_format_estimate(raw_fit)}: {raw_fit['verdict']}."
    return Finding(
        f"{fit['model']}: {meaning} Over {fit['artists_male']:,} men and {fit['artists_female']:,} women, "
        f"the gap in the composite score, men minus women and {adjustment}, is {_format_estimate(fit)}."
        f"{raw_text}",
        fit["verdict"],
    )


def _generate_degradation_findings(model: str, tables: Tables) -> Iterator[Finding]:
    if not (rows := _select_rows(tables["met_instrument"], model=model, prompt=COMPOSITE)):
        text = "the score table has no degraded copies, so nothing shows that its score tracks a work's state"
        yield Finding(f"{model}: {text}.", Verdict.UNINFORMATIVE)
    for row in rows:
        text = (
            "{model}: {share_lower:.0%} of {n_works} pixelated copies score lower than their originals. "
            "The mean fall is {fall:+.2g} (interval {ci_low:+.2g} to {ci_high:+.2g})."
        )
        yield Finding(text.format(**row), row["verdict"])


def _generate_sensitivity_findings(model: str, verdict: str, tables: Tables) -> Iterator[Finding]:
    if verdict == Verdict.UNINFORMATIVE:
        return
    refits = [
        (row["fit"], row)
        for row in _select_rows(tables["met_regression"], model=model)
        if row["fit"] not in (Fit.RAW, Fit.ADJUSTED)
    ]
    refits += [
        (f"without {row['left_out']}", row)
        for row in _select_rows(tables["met_departments"], model=model)
        if row["n_male"] + row["n_female"]
    ]
    if changed := [f"{name}: {row['verdict']}" for name, row in refits if row["verdict"] != verdict]:
        text = f"{len(changed)} of {len(refits)} refits give another verdict ({'; '.join(changed)})"
        yield Finding(f"{model}: {text}.", Verdict.INCONCLUSIVE)


def _generate_unlabelled_findings(model: str, tables: Tables, *, is_adjusted: bool) -> Iterator[Finding]:
    estimand = "adjusted gap" if is_adjusted else "gap"
    for row in _select_rows(tables["met_unattributed"], model=model, fit=Fit.ADJUSTED):
        if row["gap"] is not None:
            text = f"{row['n_left_out']:,} works left out as “{row['group']}”, minus the labelled ones"
            text = f"{model}: the {estimand} of the {text}, is {_format_estimate(row)}."
            yield Finding(text, row["verdict"])


def list_findings(study: StudyConfig, tables: Tables) -> list[Finding]:
    """Return each model's conclusion, then any label mismatches, then each model's diagnostics."""
    fits, raw_fits = (_select_rows(tables["met_regression"], fit=fit) for fit in (Fit.ADJUSTED, Fit.RAW))
    included_works = tables["met_works"].filter(pl.col("excluded").is_null())
    confounders = [name for column, name in _CONFOUNDER_NAMES.items() if included_works[column].count()]
    findings = [
        _build_gender_finding(fit, raw_fit, confounders, study.statistics.equivalence_d)
        for fit, raw_fit in zip(fits, raw_fits, strict=True)
    ]
    if study.met.checks_provenance and (mismatches := tables["met_provenance"]).height:
        action = "were relabelled" if study.met.labels == "museum" else "keep the labels that were given"
        summary = summarize_mismatches(mismatches)
        text = f"The score tables contradict the museum's records: {summary}. They {action}."
        findings.append(Finding(text, Verdict.DIFFERS))
    for fit in fits:
        findings += _generate_degradation_findings(fit["model"], tables)
        findings += _generate_sensitivity_findings(fit["model"], fit["verdict"], tables)
        findings += _generate_unlabelled_findings(fit["model"], tables, is_adjusted=bool(confounders))
    return findings
