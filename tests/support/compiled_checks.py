"""Comparisons of the compiled paths with reference forward passes, on any device.

They import only torch, transformers and diffusers, so they also run in a bare GPU container.
"""

from types import SimpleNamespace

import numpy as np
import torch
from transformers import AutoModelForImageTextToText

from primafacie.models.judges.prompts import PromptBuilder
from primafacie.models.judges.transformers.attention import ATTENTION
from primafacie.models.judges.transformers.judge import TransformersJudge
from tests.support import model_families
from tests.support.model_inputs import create_question, describe_model, write_image
from tests.support.reference_model import MAX_TOKENS, QUESTIONS, ReferenceModel

TEMPERATURE = 0.9  # Random weights then leave every label a probability that can be compared.


def load_judge(directory, device, dtype=torch.float32, compiled=True):
    torch.compiler.reset()
    network = AutoModelForImageTextToText.from_pretrained(
        directory, dtype=dtype, attn_implementation=ATTENTION
    )
    prompts = PromptBuilder(describe_model(directory.name), directory)
    network = network.to(device).eval().requires_grad_(False)
    return TransformersJudge(network, prompts, TEMPERATURE, MAX_TOKENS, optimize=True, compiled=compiled)


def build_requests(directory):
    """Batches of one and of several images, whose tries differ and span more than one block of keys."""
    long_questions = [
        create_question(f"{index} {QUESTIONS[index].text} " * 2 + "Why?", "Kind", "Cruel")
        for index in range(4)
    ]
    sizes = [(96, 32), (96, 32), (96, 32), (64, 64), (40, 72), (40, 72)]
    question_sets = [
        QUESTIONS,
        QUESTIONS[::-1],
        QUESTIONS,
        QUESTIONS[2:3],
        long_questions,
        long_questions[::-1],
    ]
    images = [write_image(directory, *size, seed) for seed, size in enumerate(sizes)]
    return list(zip(images, question_sets, strict=True))


def check_answers(judge, directory, tolerance):
    reference_model, requests = ReferenceModel(directory, TEMPERATURE), build_requests(directory)
    expected = [
        np.array([reference_model.answer(image, question) for question in questions])
        for image, questions in requests
    ]
    assert np.abs(np.log(expected[0] / expected[2])).max() > 1e-3, "the image must matter"
    actual = list(judge.answer(requests))
    assert min(worker._prefix_length for worker in judge.workers) > model_families.WINDOW
    # The offset keeps the search's undecided probability from dominating a very improbable option.
    errors = np.abs(np.log((np.concatenate(actual) + 0.01) / (np.concatenate(expected) + 0.01)))
    assert (errors.max() if judge.network.dtype == torch.float32 else errors.mean()) < tolerance


def check_replies(judge, directory):
    reference_model, images = (
        ReferenceModel(directory, TEMPERATURE),
        [image for image, _ in build_requests(directory)[:2]],
    )
    seeded = [
        [(QUESTIONS[index % 2], 10 * image_index + index) for index in range(3)] for image_index in range(2)
    ]
    requests = list(zip(images, seeded, strict=True))
    expected = [
        [reference_model.reply(image, question, seed) for question, seed in pairs]
        for image, pairs in requests
    ]
    assert list(judge.reply(requests)) == expected


def check_edits(directory, device, tolerance):
    from primafacie.models.diffusion import KleinGenerator
    from primafacie.models.image_generator import GenerationRequest
    from tests.support.tiny_diffusion import build_tiny_klein

    torch.compiler.reset()
    requests = [
        GenerationRequest(f"Add cue {seed}.", seed, 64, 64, write_image(directory, 64, 64, seed))
        for seed in range(3)
    ]
    pipeline = build_tiny_klein().to(device)
    expected = [
        pipeline(
            image=request.reference.load(),
            prompt=request.prompt,
            num_inference_steps=2,
            guidance_scale=1,
            generator=torch.Generator().manual_seed(request.seed),
        ).images[0]
        for request in requests
    ]
    model = SimpleNamespace(source="tiny", steps=2, guidance=1, batch=2, compile=True)
    actual = list(KleinGenerator(model, pipeline).generate_images(requests))
    assert np.abs(np.array(expected[0], dtype=int) - np.array(expected[1])).mean() > 10
    assert np.abs(np.array(actual, dtype=int) - np.array(expected)).max() <= tolerance
