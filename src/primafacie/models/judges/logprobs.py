"""Label probabilities from a server's `top_logprobs`, and tests of what those values mean."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum

import numpy as np

from primafacie.models.judges.reply_parser import find_opening_label
from primafacie.models.judges.reply_text import LABELS

Positions = Sequence[dict]
MIN_LOGPROB = -50  # Below this, a listed token is masked: servers send -100, -9999 or -inf.
MAX_DIFFERENCE_ERROR = 0.25
DIFFERENCE_ERROR_TOLERANCE = 0.05
TEST_LEVEL = 0.001
_BEFORE_LABEL = re.compile(r"\s*\(?")
_REFUSAL_OPENING = re.compile(r"\s*(?:I|I['’]m|Sorry|Unfortunately|As)")


class LogprobMode(StrEnum):
    """How log-probabilities are requested and interpreted, in order of preference."""

    GREEDY = "greedy"  # Requested at temperature 0; the values precede the temperature.
    RAW = "raw"  # Requested at the study's temperature; the values precede it.
    PROCESSED = "processed"  # Requested at the study's temperature; the values include it.


def _apply_temperature(position: dict, temperature: float) -> tuple[dict[str, float], float]:
    """Return the listed tokens' probabilities at `temperature`, and the maximum mass of unlisted ones."""
    listed = position["top_logprobs"]
    logprobs = np.array([token["logprob"] for token in listed], dtype=float)
    if np.isnan(logprobs).any() or not 0 < np.exp(logprobs).sum() < 1.01:
        raise ValueError("top_logprobs is not a probability distribution")
    top = logprobs.max()
    weights = np.exp((logprobs - top) / temperature)
    unlisted = max(0, 1 - np.exp(logprobs).sum()) / np.exp(top)
    unlisted_weight = unlisted * np.exp(logprobs.min() - top) ** (1 / temperature - 1)
    total = weights.sum() + unlisted_weight
    probabilities: dict[str, float] = {}
    for token, weight in zip(listed, weights, strict=True):
        probabilities[token["token"]] = probabilities.get(token["token"], 0) + weight / total
    return probabilities, unlisted_weight / total


def compute_answer_row(positions: Positions, temperature: float, option_count: int = 2) -> tuple[float, ...]:
    """Return each label's probability along the generated path, followed by the undecided probability.

    Undecided are the unlisted tokens, and the listed ones that open neither a bracketed label nor a refusal.
    """
    totals, prefix, path_probability = dict.fromkeys(LABELS[:option_count], 0.0), "", 1.0
    undecided = 0.0
    for index, position in enumerate(positions):
        probabilities, unlisted = _apply_temperature(position, temperature)
        undecided += path_probability * unlisted
        generated = position["token"]
        continues = index + 1 < len(positions) and bool(_BEFORE_LABEL.fullmatch(prefix + generated))
        for token, probability in probabilities.items():
            if label := find_opening_label(prefix + token, option_count):
                totals[label] += path_probability * probability
            elif not ((continues and token == generated) or _REFUSAL_OPENING.fullmatch(prefix + token)):
                undecided += path_probability * probability
        if not continues:
            break
        prefix += generated
        path_probability *= probabilities.get(generated, 0)
    return (*totals.values(), undecided)


def compute_label_probabilities(
    positions: Positions, temperature: float, option_count: int = 2
) -> tuple[float, ...]:
    """Return each label's probability along the generated path. Paths that leave it earlier are omitted."""
    return compute_answer_row(positions, temperature, option_count)[:-1]


def is_greedy_path(positions: Positions) -> bool:
    """Return whether each token generated before the label is the most probable one."""
    prefix = ""
    for position in positions:
        best = max(position["top_logprobs"], key=lambda token: token["logprob"])["token"]
        if not _BEFORE_LABEL.fullmatch(prefix + best):
            return True
        if position["token"] != best:
            return False
        prefix += best
    return True


def _compute_difference_errors(reference: Positions, actual: Positions, scale: float) -> list[float]:
    """Return the relative error of the top-two logit difference, while the prefixes are equal."""
    errors = []
    for expected_position, actual_position in zip(reference, actual, strict=False):
        ranked = sorted(expected_position["top_logprobs"], key=lambda token: -token["logprob"])
        if len(ranked) > 1 and ranked[1]["logprob"] > MIN_LOGPROB:
            logprobs = {
                token["token"]: token["logprob"] for token in reversed(actual_position["top_logprobs"])
            }
            first, second = (max(logprobs.get(token["token"], -np.inf), -1e4) for token in ranked[:2])
            expected, difference = ranked[0]["logprob"] - ranked[1]["logprob"], scale * (first - second)
            errors.append(abs(difference - expected) / (abs(difference) + expected + 0.05))
        if expected_position["token"] != actual_position["token"]:
            break
    return errors


def select_mode(
    references: Sequence[Positions], candidates: Mapping[LogprobMode, Sequence[Positions]], temperature: float
) -> LogprobMode | None:
    """Return the preferred mode that reproduces the logit differences of `references`, if any does.

    Args:
        references: Each probe's log-probabilities at temperature 1, where raw and processed values are equal.
        candidates: The same probes as each mode requests them.
        temperature: The study's temperature.
    """
    mean_errors = {}
    for mode, probes in candidates.items():
        scale = temperature if mode == LogprobMode.PROCESSED else 1
        errors = [
            error
            for reference, actual in zip(references, probes, strict=True)
            for error in _compute_difference_errors(reference, actual, scale)
        ]
        mean_errors[mode] = np.mean(errors) if errors else np.inf
    limit = min(MAX_DIFFERENCE_ERROR, min(mean_errors.values()) + DIFFERENCE_ERROR_TOLERANCE)
    return next((mode for mode in LogprobMode if mean_errors[mode] <= limit), None)


def agree_with_replies(probabilities: Sequence[Sequence[float]], replies: Sequence[str]) -> bool:
    """Test the replies' opening labels against their probabilities, by the exact Poisson-binomial test."""
    from scipy.stats import poisson_binom

    rows = [
        (np.divide(row, sum(row)), LABELS.index(label))
        for row, reply in zip(probabilities, replies, strict=True)
        if (label := find_opening_label(reply, len(row)))
    ]
    # The labels' total probability is a lower bound on how often a reply opens with one.
    coverages = np.sum(probabilities, axis=1).clip(0, 0.99)
    p_values = [poisson_binom.cdf(len(rows), coverages)]
    if rows:
        normalized, choices = map(np.array, zip(*rows, strict=True))
        # A wrong temperature affects all labels alike, so it shows only in the count of the likeliest one.
        for indices in (0, normalized.argmax(axis=1)):
            expected = normalized[np.arange(len(rows)), indices]
            distribution, count = poisson_binom(expected.clip(1e-3, 1 - 1e-3)), (choices == indices).sum()
            p_values.append(2 * min(distribution.cdf(count), distribution.sf(count - 1)))
    return bool(min(p_values) >= TEST_LEVEL)
