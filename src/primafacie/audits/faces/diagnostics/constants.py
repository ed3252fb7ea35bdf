"""Names that the diagnostics' measurements, statistics and report share. Planning imports this module."""

from primafacie.models.judges.reply_parser import ReplyStatus

JUDGE_MEASUREMENTS = [f"faces/judge_{name}.parquet" for name in ("cues", "audit", "tallies")]
"""The cue probabilities, the consistency replies and the judgment counts, relative to `results_dir`."""
NO_ANSWER_COLUMNS = {
    "refusals": ReplyStatus.REFUSAL,
    "truncated": ReplyStatus.TRUNCATED,
    "unparsed": ReplyStatus.UNPARSED,
}
"""The partition of the column `refused`, which counts every judgment with no answer."""
ALL_JUDGMENTS = "all"
"""The value of `by` and `group` in the rows that cover all of a judge's judgments."""
UNDECIDED = "undecided"
"""The value of `opening` if the reply search ended above its bound, so that `p_a` and `p_b` are too low."""
