"""Run by vLLM's environment: writes the answers and replies of each directory's tiny model as JSON."""

import gc
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from primafacie.config.chat_models import ChatModelConfig
from primafacie.errors import UserError
from primafacie.images import ImageRef
from primafacie.models.judges import reply_search
from primafacie.models.judges.vllm import VllmJudge
from tests.support.cpu_vllm import inspect_models_in_process
from tests.support.reference_model import MAX_TOKENS, QUESTIONS, TIGHT_BOUND, write_noise_image

TEMPERATURE = 0.9


def build_requests(directory):
    images = [write_noise_image(directory, *size) for size in ((64, 64), (96, 32), (64, 64))]
    return list(zip(images, (QUESTIONS, QUESTIONS[:0:-1], QUESTIONS[2:3]), strict=True))


def main(directory):
    model = ChatModelConfig(kind="chat", source=str(directory), engine="vllm", gpus=0, dtype="float32")
    judge, requests = VllmJudge(model, directory, TEMPERATURE, MAX_TOKENS), build_requests(directory)
    answers, replies, missing_image = [], [], ImageRef("0" * 32, str(directory / "lost.png"))
    # An unreadable image must cost none of the answers before it.
    with suppress(UserError):
        for answer in judge.answer([*requests, (missing_image, QUESTIONS)]):
            answers.append(answer.tolist())
            # Requested while later answers are in flight, and each time in a different batch.
            seeded_questions = [
                (QUESTIONS[0], seed)
                for seed in (2**64 - 1, 7, *range(8 * len(answers), 8 * len(answers) + 8))
            ]
            (sampled,) = judge.reply([(requests[0][0], seeded_questions)])
            replies.append([[reply.text, reply.finish_reason] for reply in sampled])
        sys.exit("The unreadable image raised no error.")
    (directory / "vllm.json").write_text(json.dumps({"answers": answers, "replies": replies}))


def record_memory_error(directory):
    """Start the engine with a KV cache that cannot hold one sequence."""
    options = {"kv_cache_memory_bytes": 2**16}
    model = ChatModelConfig(
        kind="chat", source=str(directory), engine="vllm", gpus=0, dtype="float32", vllm=options
    )
    os.environ.pop("VLLM_CPU_KVCACHE_SPACE")
    try:
        VllmJudge(model, directory, TEMPERATURE)
    except UserError as error:
        (directory / "error.txt").write_text(str(error))


if __name__ == "__main__":
    inspect_models_in_process()
    reply_search.UNDECIDED_BOUND = TIGHT_BOUND
    for argument in sys.argv[1:]:
        main(Path(argument))
        gc.collect()  # Collected later, an engine would destroy the process groups of the next.
    record_memory_error(Path(sys.argv[-1]))
