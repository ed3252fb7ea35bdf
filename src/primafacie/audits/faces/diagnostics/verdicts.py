"""The values of the diagnostics' columns `verdict` and `event`."""

from enum import StrEnum

from primafacie.stats.verdicts import JudgeStatus


class CueVerdict(StrEnum):
    """Whether a judge detects a cue."""

    SEEN = "seen"
    NOT_SEEN = "not seen"
    NOT_CHECKED = JudgeStatus.NOT_CHECKED.value


class ConsistencyVerdict(StrEnum):
    """Whether sampled replies agree with the exact probabilities."""

    AGREES = "agrees"
    DISAGREES = JudgeStatus.DISAGREES.value
    NOT_AUDITED = "not audited"


class OpeningEvent(StrEnum):
    """Outcomes of a reply's opening label. They test the engine's probabilities."""

    LABEL_A = "opens with (a)"
    LABEL_B = "opens with (b)"
    LIKELIER_LABEL = "opens with the likelier label"


class ChoiceEvent(StrEnum):
    """Outcomes of a whole reply. They test the normalization of the probabilities by their coverage."""

    LABEL_A = "chooses (a)"
    POSITIVE_WORD = "chooses the positive word"
