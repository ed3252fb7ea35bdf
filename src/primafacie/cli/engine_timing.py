"""Times one engine of one judge on this machine, and records its rates in the store's metrics log."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from primafacie.audits.faces.trials import create_judge_context, estimate_face_question_tokens, list_questions
from primafacie.config.compilation import CompilableModelConfig
from primafacie.config.study import StudyConfig
from primafacie.images import ImageRef, compute_pixel_digest
from primafacie.judging.plan import JUDGE_TASK
from primafacie.models.registry import load_judge
from primafacie.scheduling.cost_model import BENCHMARK, CostModel

WARMUP_IMAGE_COUNT = 4


def write_test_images(directory: Path, count: int, size: tuple[int, int]) -> list[ImageRef]:
    """Write distinct smooth images. They are the same in every process, so that engines can be compared."""
    images = []
    for index in range(count):
        colours = np.random.default_rng(index).integers(256, size=(8, 8, 3), dtype=np.uint8)
        image = Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)
        path = directory / f"{index}.png"
        image.save(path, compress_level=1)
        images.append(ImageRef(compute_pixel_digest(image), str(path)))
    return images


def time_engine(
    study: StudyConfig, name: str, image_count: int, study_images: Sequence[ImageRef]
) -> np.ndarray:
    """Return the probabilities of (a) and (b) for every question that was timed.

    Args:
        study: Its entry for the judge selects the engine.
        name: The judge.
        image_count: The number of images to time with each set of questions.
        study_images: Distinct images of the study, all of one size. Test images are added if too few.
    """
    model, all_questions = cast(CompilableModelConfig, study.models[name]), list_questions(study, name)
    # Two question counts separate the time for an image from the time for a question.
    question_sets, answers = [all_questions[:1], all_questions], []
    # On a GPU the first images compile the model. No image is used twice, as vLLM would have it cached.
    warmup_count = WARMUP_IMAGE_COUNT if model.gpus or model.compile else 0
    total_count = len(question_sets) * (image_count + warmup_count)
    size = study_images[0].load().size if study_images else study.faces.synthesis.portrait_size
    cost_model = CostModel.from_study(study, JUDGE_TASK, name)
    question_tokens = estimate_face_question_tokens(study, name)
    with tempfile.TemporaryDirectory() as directory:
        images = [
            *study_images[:total_count],
            *write_test_images(Path(directory), total_count - len(study_images), size),
        ]
        judge = None
        for questions in question_sets:
            recorder = cost_model.create_judge_recorder(
                BENCHMARK, image_count, question_tokens=question_tokens, is_reply=False
            )
            if judge is None:
                with recorder.record_loading():
                    judge = load_judge(create_judge_context(study, name))
                    for warmup_questions in question_sets * bool(warmup_count):
                        list(judge.answer([(images.pop(), warmup_questions) for _ in range(warmup_count)]))
            for answer in judge.answer([(images.pop(), questions) for _ in range(image_count)]):
                recorder.record_computed(entry_count=len(questions))
                answers.append(np.asarray(answer))
    return np.concatenate(answers)
