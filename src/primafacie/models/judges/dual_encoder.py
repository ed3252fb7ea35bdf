"""A dual encoder as a judge."""

from collections.abc import Iterable, Iterator

import numpy as np

from primafacie.config.encoder_models import DualEncoderConfig
from primafacie.models.embeddings import Embeddings
from primafacie.models.judges.base import AnswerRequest, JudgeContext


class CaptionJudge:
    """Treats a question's options as captions, and takes the softmax over their logits."""

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings

    def answer(self, requests: Iterable[AnswerRequest]) -> Iterator[np.ndarray]:
        """Yield each request's probabilities, after computing the embeddings that are not cached."""
        requests = list(requests)
        images = [image for image, _ in requests]
        captions = sorted({text for _, questions in requests for item in questions for text in item.options})
        self._embeddings.embed_images(images)
        self._embeddings.embed_texts(captions)
        image_logits = self._embeddings.compute_logits([image.pixels for image in images], captions)
        columns = {caption: index for index, caption in enumerate(captions)}
        for row, (_, questions) in zip(image_logits, requests, strict=True):
            logits = row[[[columns[caption] for caption in question.options] for question in questions]]
            yield np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def open_embeddings(context: JudgeContext[DualEncoderConfig]) -> Embeddings:
    """Return the judge's cached embeddings."""
    return Embeddings(context.store, context.name, context.model, context.shards.batch)


def load_judge(context: JudgeContext[DualEncoderConfig]) -> CaptionJudge:
    """Return the judge. Its model is loaded only if an embedding is missing."""
    return CaptionJudge(open_embeddings(context))
