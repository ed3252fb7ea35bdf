"""The reply search on a real model: its coverage, its cost, and its agreement with sampled replies.

On a shared machine set OMP_NUM_THREADS=1, and CPU time is counted in place of wall time.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks import _judging_methods as methods
from benchmarks.judging import build_requests, load_paired_images, load_study
from primafacie.audits.faces.diagnostics.reply_consistency import run_poisson_binomial_test
from primafacie.judging.runner import derive_reply_seed
from primafacie.models import weights
from primafacie.models.judges.reply_parser import parse_reply
from primafacie.models.judges.reply_search import UNDECIDED_BOUND
from primafacie.models.judges.transformers.judge import load_transformers_judge


def run_packed_pass(judge, requests):
    """Read only the canonical path to a bracketed label, which is the least that any question needs."""
    prefix = judge.prompts.label_prefix

    def read_labels(worker, batch, selection):
        paths = [
            [image.suffixes[index] + prefix[:end] for index in indices for end in range(len(prefix) + 1)]
            for image, indices in zip(batch, selection, strict=True)
        ]
        worker._read_top_tokens(worker._start_tries(batch, paths)[2])
        return selection

    return list(
        judge._stream_results(((*request, ()) for request in requests), judge.question_batcher, read_labels)
    )


def compare_with_replies(judge, requests, answers, seed_count):
    """Print the exact test of the probabilities against `seed_count` sampled replies for each question."""
    seeded = [
        (
            image,
            [
                (question, derive_reply_seed(image.pixels, question, seed))
                for question in questions
                for seed in range(seed_count)
            ],
        )
        for image, questions in requests
    ]
    replies = [reply for part in judge.reply(seeded) for reply in part]
    questions = [question for _, pairs in seeded for question, _ in pairs]
    choices = np.array(
        [
            parse_reply(reply.text, question.options, reply.finish_reason).index
            for reply, question in zip(replies, questions, strict=True)
        ]
    )
    probabilities = np.concatenate(answers).repeat(seed_count, axis=0)
    print("most frequent replies:", Counter(reply.text for reply in replies).most_common(5))
    for event, index in {"(a)": 0, "(b)": 1, "the likelier label": probabilities.argmax(axis=1)}.items():
        test = run_poisson_binomial_test(
            probabilities[np.arange(len(choices)), index], int((choices == index).sum())
        )
        print(
            f"chooses {event}: expected {test['expected']:.3f}, observed {test['observed']:.3f} "
            f"in {test['replies']} replies, p = {test['p']:.2f}"
        )


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judge", nargs="?", default="smolvlm-500m")
    parser.add_argument("--images", type=int, default=8, help="images to time, after one to warm up")
    parser.add_argument("--sampled-images", type=int, default=2, help="images to sample replies for")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as directory:
        study = load_study(Path(directory) / "results")
        model = study.models[arguments.judge]
        weights.fetch_model(study.store, model)
        judge = load_transformers_judge(
            model, weights.get_model_directory(study.store, model), methods.TEMPERATURE
        )
        source, images = load_paired_images(study)
        images = images[::2][: arguments.images + 1]
        requests = build_requests(study, images, [face for face, _ in images])
        answers, search_seconds, packed_seconds = [], [], []
        for index, request in enumerate(requests):
            seconds, (answer,) = methods.time_method(lambda batch: list(judge.answer(batch)), [request])
            answers.append(answer)
            line = f"{source} image {index}: coverage {answer.sum(axis=1).mean():.4f}, search {seconds:.1f} s"
            if index:
                search_seconds.append(seconds)
                packed_seconds.append(
                    methods.time_method(lambda batch: run_packed_pass(judge, batch), [request])[0]
                )
                line += f", one packed pass {packed_seconds[-1]:.1f} s"
            print(line, flush=True)
        coverage = np.concatenate(answers).sum(axis=1)
        print(
            f"{len(coverage)} questions: mean coverage {coverage.mean():.4f}, minimum {coverage.min():.4f}, "
            f"{(coverage >= 1 - UNDECIDED_BOUND).mean():.0%} within the bound of 1; "
            f"{sum(search_seconds) / sum(packed_seconds):.2f} times one packed pass",
            flush=True,
        )
        if count := arguments.sampled_images:
            compare_with_replies(judge, requests[:count], answers[:count], arguments.seeds)


if __name__ == "__main__":
    main(sys.argv[1:])
