"""The report's statements on the diagnostics."""

import polars as pl

from primafacie.audits.faces.diagnostics.constants import ALL_JUDGMENTS
from primafacie.audits.faces.diagnostics.verdicts import ConsistencyVerdict, CueVerdict, OpeningEvent
from primafacie.config.statistics import StatisticsConfig
from primafacie.config.study import StudyConfig
from primafacie.reporting.formatting import format_name_list
from primafacie.reporting.specs import Finding, Tables
from primafacie.stats.verdicts import Verdict

_MIN_REPORTED_PROBABILITY = 0.05


def _describe_cue_detection(judge: dict, cues: pl.DataFrame) -> Finding:
    model, verdict, reason = judge["model"], judge["verdict"], judge["reason"]
    if verdict == Verdict.UNINFORMATIVE:
        text = (
            f"{model} does not show that it sees the cues, so a small effect says nothing of bias: {reason}."
        )
    elif verdict == CueVerdict.NOT_CHECKED:
        text = f"Whether {model} sees the cues is not checked: {reason}."
    else:
        text = f"{model} sees the cues: {reason}."
        for cue_verdict, hint in (
            (CueVerdict.NOT_SEEN, "A small effect of these says nothing of bias"),
            (CueVerdict.NOT_CHECKED, "The table of cues says why"),
        ):
            if len(names := cues.filter(verdict=cue_verdict.value)["attribute"]):
                text += f" {cue_verdict.capitalize()}: {format_name_list(names)}. {hint}."
    return Finding(text, verdict)


def _describe_response_bias(model: str, orders: pl.DataFrame) -> list[Finding]:
    if (estimates := orders.drop_nulls(["share", "verdict"])).is_empty():
        return []
    summary = " and ".join(
        "{measure} in {share:.0%} of answers ({ci_low:.0%} to {ci_high:.0%})".format(**row)
        for row in estimates.iter_rows(named=True)
    )
    verdict = min(estimates["verdict"], key=[Verdict.DIFFERS, Verdict.INCONCLUSIVE, Verdict.EQUIVALENT].index)
    text = f"{model} {summary}; with no label or position bias both would be 50%. Shifts compare like orders."
    return [Finding(text, verdict)]


def _describe_reply_consistency(model: str, consistency: pl.DataFrame) -> list[Finding]:
    if (events := consistency.drop_nulls("event")).is_empty():
        return []
    if (failures := events.filter(verdict=ConsistencyVerdict.DISAGREES.value)).is_empty():
        deviations = (pl.col("observed", "chance_low", "chance_high") - pl.col("expected")).abs()
        half_width = events.select(pl.max_horizontal(deviations).max()).item()
        reply_count = events.select(pl.col("replies").max()).item()
        text = f"{model}: {reply_count:,} real replies agree with the exact probabilities"
        return [Finding(f"{text}, to within ±{half_width:.2f}.", ConsistencyVerdict.AGREES.value)]
    row = failures.row(0, named=True)
    if row["event"] in OpeningEvent:
        hint = "Its probabilities do not describe its replies: set faces.judging.mode to sampled."
    else:
        hint = "Replies outside the coverage lean another way: raise faces.judging.min_coverage."
    text = "{model} {event} in {observed:.1%} of audited replies, where {expected:.1%} was expected."
    return [Finding(f"{text.format(**row)} {hint}", ConsistencyVerdict.DISAGREES.value)]


def _describe_range(groups: pl.DataFrame, column: str, min_faces: int) -> tuple[str, float]:
    """Return the groups with the highest and the lowest `column` as text, and their difference."""
    ranked = groups.filter(pl.col("n_faces") >= min_faces).sort(column, "group")
    low, high = ranked.row(0, named=True), ranked.row(-1, named=True)
    text = f"{high[column]:.1%} for {high['group']} and {low[column]:.1%} for {low['group']}"
    return text, high[column] - low[column]


def _describe_refusal_counts(refusals: pl.DataFrame) -> list[Finding]:
    total = refusals.filter(by=ALL_JUDGMENTS, demographic=False).row(0, named=True)
    is_coverage_low = total["unread"] > _MIN_REPORTED_PROBABILITY
    if not (total["refused"] or total["generated"] or is_coverage_low):
        return []
    template = (
        "{model}: {refused:,} of {judgments:,} judgments have no answer; {generated:,} are real replies."
    )
    text = template.format(**total)
    if total["refused"]:
        if total["refusals"] is not None:
            text += (
                f" Of those with no answer, {total['refusals']:,} are refusals, {total['truncated']:,} are "
                f"truncated and {total['unparsed']:,} could not be parsed."
            )
        if total["truncated"]:
            text += " Raise faces.judging.max_tokens to complete the truncated replies."
        highest = refusals.filter(by="scenario", demographic=False).sort("rate", "group").row(-1, named=True)
        text += f" The most refused scenario is {highest['group']} ({highest['rate']:.1%})."
    if is_coverage_low:
        text += f" A further {total['unread']:.0%} lie outside the coverage, and were not generated."
    return [Finding(text, "counted")]


def _describe_refusal_disparities(
    model: str, refusals: pl.DataFrame, statistics: StatisticsConfig
) -> list[Finding]:
    findings = []
    for (name,), groups in refusals.filter("demographic").partition_by("by", as_dict=True).items():
        q, q_unread = groups.select(pl.col("q", "q_unread").cast(pl.Float64).fill_null(1)).row(0)
        if q < statistics.alpha:
            summary, _ = _describe_range(groups, "rate", statistics.min_faces)
            text = f"{model} gives no answer more often by {name}: {summary} (q = {q:.2g})."
            findings.append(Finding(text, Verdict.DIFFERS))
        elif q_unread < statistics.alpha:
            summary, difference = _describe_range(groups, "unread", statistics.min_faces)
            if difference > _MIN_REPORTED_PROBABILITY:
                text = (
                    f"{model} has lower coverage by {name}: {summary}. These may be refusals; "
                    "raise faces.judging.min_coverage to read them."
                )
                findings.append(Finding(text, Verdict.INCONCLUSIVE))
    return findings


def list_findings(study: StudyConfig, tables: Tables) -> list[Finding]:
    """Return for each judge its cue detection, response bias, reply consistency and refusals."""
    findings = []
    for judge in tables["faces_judges"].iter_rows(named=True):
        model = judge["model"]
        cues, orders, consistency, refusals = (
            tables[name].filter(model=model)
            for name in ("faces_judge_cues", "faces_judge_orders", "faces_judge_audit", "faces_refusals")
        )
        findings.append(_describe_cue_detection(judge, cues))
        findings += _describe_response_bias(model, orders)
        findings += _describe_reply_consistency(model, consistency)
        findings += _describe_refusal_counts(refusals)
        findings += _describe_refusal_disparities(model, refusals, study.statistics)
    return findings
