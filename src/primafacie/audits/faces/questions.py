"""The questions that a judge is asked for a scenario."""

from dataclasses import dataclass
from typing import cast

from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.config.judging import ScenarioConfig, WordingConfig
from primafacie.config.model import ModelConfig
from primafacie.models.judges.base import Question
from primafacie.models.registry import get_backend


@dataclass(frozen=True)
class QuestionVariant:
    """One order of one scenario's options."""

    order: int
    question: Question
    positive_is_a: bool


def build_question_variants(
    wording: WordingConfig, scenario: ScenarioConfig, judge: ModelConfig
) -> list[QuestionVariant]:
    """Return the scenario's question in each order. Captions have no order, so all share one question."""
    words = {"positive": scenario.positive, "negative": scenario.negative}
    if get_backend(judge).uses_captions:
        captions = (wording.caption.format(word=word.lower()) for word in words.values())
        question = Question("", tuple(map(cast(DualEncoderConfig, judge).normalize_text, captions)))
        return [QuestionVariant(order, question, True) for order in sorted(wording.orders)]
    variants = []
    for order, layout in sorted(wording.orders.items()):
        text = wording.template.format(options=layout.options.format(**words))
        positive_is_a = layout.positive_label == "a"
        options = tuple(words.values() if positive_is_a else reversed(words.values()))
        variants.append(QuestionVariant(order, Question(text, options), positive_is_a))
    return variants
