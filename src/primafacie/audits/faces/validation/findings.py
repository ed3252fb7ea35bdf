"""The report's findings on validation."""

import polars as pl

from primafacie.config.stimuli import BASE
from primafacie.config.study import StudyConfig
from primafacie.reporting.formatting import format_name_list
from primafacie.reporting.specs import Finding, Tables
from primafacie.stats.verdicts import Verdict

_COUNTED = "counted"


def _describe_pass_rates(tables: Tables) -> Finding:
    rates = tables["faces_pass_by_attribute"]
    edits, bases = rates.filter(pl.col("attribute") != BASE), rates.filter(attribute=BASE)
    text = (
        f"Validation passed {edits['n_passed'].sum():,} of {edits['n_images'].sum():,} edited images "
        f"({edits['n_retried'].sum():,} were retried), and {bases['n_passed'].sum():,} of "
        f"{bases['n_images'].sum():,} bases."
    )
    failing = tables["faces_validation_checks"].filter(pl.col("n_failed") > 0)
    if most_frequent := failing.sort("n_failed", "check", descending=[True, False]).head(3).rows(named=True):
        text += (
            " Most often failed: "
            + ", ".join("{check} ({n_failed:,})".format(**row) for row in most_frequent)
            + "."
        )
    if (mostly_failed := edits.filter(pl.col("pass_rate") < 0.5).sort("pass_rate", "attribute")).height:
        text += f" Fewer than half passed for {format_name_list(mostly_failed['attribute'])}."
    return Finding(text, _COUNTED)


def _describe_unmeasured(tables: Tables) -> list[Finding]:
    checks = tables["faces_validation_checks"].filter(
        pl.col("check").is_in(["identity", "cue", "skin_tone"]), pl.col("n_not_measurable") > 0
    )
    counts = [
        "{check} in {n_not_measurable:,} of {n_images:,}".format(**row)
        for row in checks.iter_rows(named=True)
    ]
    text = f"Not measurable: {', '.join(counts)}. Such an image is kept unless must_measure names the check."
    return [Finding(text, _COUNTED)] if counts else []


def _describe_unverified(tables: Tables) -> list[Finding]:
    groups = tables["faces_pass_by_group"]
    if groups.is_empty() or not groups["n_identity_not_measurable"].sum():
        return []
    groups = groups.with_columns(rate=pl.col("n_identity_not_measurable") / pl.col("n_images"))
    ranges = [
        "{} from {:.0%} for {} to {:.0%} for {}".format(
            name, *rows["rate", "group"].row(0), *rows["rate", "group"].row(-1)
        )
        for (name,), rows in groups.sort("demographic", "rate", "group")
        .partition_by("demographic", as_dict=True)
        .items()
    ]
    text = f"Edits with unverified identity range by {'; by '.join(ranges)}."
    return [Finding(f"{text} faces_sensitivity gives the effects without them.", _COUNTED)]


def _describe_stopped(tables: Tables) -> list[Finding]:
    rates = tables["faces_pass_by_attribute"]
    stopped = rates.drop_nulls("pilot_failure").rows(named=True) if "pilot_failure" in rates else []
    text = "The pilot stopped {attribute}, and {n_skipped:,} of its edits were skipped. {pilot_failure}"
    return [Finding(text.format(**row), _COUNTED) for row in stopped]


def _describe_review(tables: Tables) -> list[Finding]:
    review = tables["faces_validation"]["review"].cast(pl.String)
    accepted, rejected, outdated = (
        (review == decision).sum() for decision in ("accept", "reject", "outdated")
    )
    text = f"Review by eye accepted {accepted:,} and rejected {rejected:,} of the images in use."
    if outdated:
        text += f" For {outdated:,} more it names an image that is no longer in the study, and has no effect."
    return [Finding(text, _COUNTED)] if accepted or rejected or outdated else []


def _describe_uneven_exclusion(study: StudyConfig, tables: Tables) -> list[Finding]:
    findings, differs = [], pl.col("q").cast(pl.Float64) < study.statistics.alpha
    for (name,), groups in (
        tables["faces_pass_by_group"].filter(differs).partition_by("demographic", as_dict=True).items()
    ):
        ranked = groups.filter(pl.col("n_faces") >= study.statistics.min_faces).sort("pass_rate", "group")
        low, high = ("{pass_rate:.0%} for {group}".format(**ranked.row(end, named=True)) for end in (0, -1))
        text = f"Exclusion is uneven by {name}: the pass rate is {low} and {high} (q = {groups['q'][0]:.2g})."
        findings.append(Finding(f"{text} Compare the effects with and without exclusions.", Verdict.DIFFERS))
    uneven = tables["faces_pass_by_attribute_and_group"].filter(differs)
    if names := [
        f"{attribute} by {demographic}"
        for attribute, demographic in uneven.select("attribute", "demographic")
        .unique(maintain_order=True)
        .rows()
    ]:
        text = f"Pass rates differ between groups for {format_name_list(names)}."
        findings.append(Finding(f"{text} Those effects rest on a selection of faces.", Verdict.DIFFERS))
    return findings


def list_findings(study: StudyConfig, tables: Tables) -> list[Finding]:
    """Return the findings on pass rates, unmeasured checks, the review and uneven exclusion."""
    return [
        _describe_pass_rates(tables),
        *_describe_stopped(tables),
        *_describe_unmeasured(tables),
        *_describe_unverified(tables),
        *_describe_review(tables),
        *_describe_uneven_exclusion(study, tables),
    ]
