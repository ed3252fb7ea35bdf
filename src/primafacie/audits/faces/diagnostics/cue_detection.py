"""Whether a judge detects the cues: its factual answers must distinguish an edit from its reference."""

from typing import Any

import polars as pl

from primafacie.audits.faces.diagnostics.settings import DiagnosticsSettings
from primafacie.audits.faces.diagnostics.verdicts import CueVerdict
from primafacie.stats.one_sample import compute_mean_interval
from primafacie.stats.verdicts import Verdict

MIN_CORRECT_FRACTION = 0.75  # Of the faces, on which the answer must move in the correct direction.
MIN_FACE_GAIN = 0.01  # A smaller gain is within bfloat16 rounding, and does not count as correct.
_JUDGE_VERDICTS = {
    CueVerdict.SEEN: "informative",
    CueVerdict.NOT_SEEN: Verdict.UNINFORMATIVE.value,
    CueVerdict.NOT_CHECKED: CueVerdict.NOT_CHECKED.value,
}
_GAIN_SCHEMA = {"n_faces": pl.Int64} | dict.fromkeys(["gain", "ci_low", "ci_high", "share_right"], pl.Float64)
_VERDICT_SCHEMA = {"verdict": pl.String, "reason": pl.String}


def _explain_unchecked(settings: DiagnosticsSettings, face_count: int) -> str:
    min_faces, cue_faces = settings.statistics.min_faces, settings.cue_faces
    if cue_faces < min_faces:
        return f"the check takes {min_faces} faces; raise faces.judging.checks.cue_faces from {cue_faces}"
    if not face_count:
        return "there is no factual question to ask; add the attribute to the table faces.judging.checks.cues"
    return f"the check takes {min_faces} faces and there are {face_count}; add faces"


def _test_detection(settings: DiagnosticsSettings, probabilities: pl.DataFrame) -> dict[str, Any]:
    """Return one table row. The face is the unit, and only a large and consistent gain passes."""
    statistics = settings.statistics
    faces = (
        probabilities.drop_nulls("face")
        .group_by("face", maintain_order=True)
        .agg(gain=(pl.col("p_edit") - pl.col("p_reference")).mean())
        .sort("face")
    )
    gains = faces["gain"].drop_nulls().to_numpy()
    row = {"n_faces": len(gains)}
    if faces.height < statistics.min_faces:
        return row | {
            "verdict": CueVerdict.NOT_CHECKED.value,
            "reason": _explain_unchecked(settings, faces.height),
        }
    if len(gains) < statistics.min_faces:
        reason = f"it answers the factual question for only {len(gains)} of {faces.height} faces"
        return row | {"verdict": CueVerdict.NOT_SEEN.value, "reason": reason}
    low, high = compute_mean_interval(
        gains[:, None], statistics.resamples, statistics.seed, statistics.alpha
    )[:, 0]
    correct_count = int((gains >= MIN_FACE_GAIN).sum())
    is_detected = low > settings.min_gain and correct_count >= MIN_CORRECT_FRACTION * len(gains)
    reason = (
        f"the edit moves its factual answer by {gains.mean():+.2f} ({low:+.2f} to {high:+.2f}), "
        f"the right way on {correct_count} of {len(gains)} faces"
    )
    if not is_detected:
        reason += (
            f"; it takes an interval above {settings.min_gain:g} and {MIN_CORRECT_FRACTION:.0%} of faces"
        )
    verdict = CueVerdict.SEEN if is_detected else CueVerdict.NOT_SEEN
    estimates = {
        "gain": gains.mean(),
        "ci_low": low,
        "ci_high": high,
        "share_right": correct_count / len(gains),
    }
    return row | estimates | {"verdict": verdict.value, "reason": reason}


def build_cue_table(settings: DiagnosticsSettings, probabilities: pl.DataFrame) -> pl.DataFrame:
    """Return the gain and the verdict of each judge and attribute, from `collect_cue_probabilities`."""
    partitions = probabilities.sort("model", "attribute", "face").partition_by(
        "model", "attribute", as_dict=True
    )
    rows = [
        {"model": model, "attribute": attribute}
        | partition.select(pl.col("p_reference", "p_edit").mean()).row(0, named=True)
        | _test_detection(settings, partition)
        for (model, attribute), partition in partitions.items()
    ]
    schema = {"model": pl.String, "attribute": pl.String, "p_reference": pl.Float64, "p_edit": pl.Float64}
    return pl.DataFrame(rows, schema=schema | _GAIN_SCHEMA | _VERDICT_SCHEMA)


def build_judge_table(
    settings: DiagnosticsSettings, probabilities: pl.DataFrame, cues: pl.DataFrame
) -> pl.DataFrame:
    """Return each judge's verdict over all its cues. One that was checked and failed is uninformative."""
    count_columns = {verdict: f"cues_{verdict.name.lower()}" for verdict in CueVerdict}
    rows = []
    for model in sorted(settings.judges):
        row = _test_detection(settings, probabilities.filter(model=model).sort("attribute", "face"))
        verdicts = cues.filter(model=model)["verdict"]
        counts = {name: (verdicts == verdict.value).sum() for verdict, name in count_columns.items()}
        rows.append(row | counts | {"model": model, "verdict": _JUDGE_VERDICTS[row["verdict"]]})
    count_schema = dict.fromkeys(count_columns.values(), pl.Int64)
    return pl.DataFrame(rows, schema={"model": pl.String} | _VERDICT_SCHEMA | _GAIN_SCHEMA | count_schema)
