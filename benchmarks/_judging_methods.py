"""The ways to judge an image that the benchmarks compare. Each takes requests and gives a result for each.

Run as a module, it serves one of them to a parent process, since vLLM needs an environment of its own.
"""

import os
import pickle
import sys
import time
from collections import deque
from itertools import count

import numpy as np

from primafacie.models.device import load_pretrained, select_device_and_dtype
from primafacie.models.judges.prompts import PromptBuilder
from primafacie.models.judges.vllm import VllmJudge

TEMPERATURE, MAX_TOKENS, SEEDS, CONCURRENT = 0.2, 16, (1, 2, 3), 8
# On a busy machine, threads that wait for each other make any timing useless. One thread's CPU time holds.
ONE_THREAD = os.environ.get("OMP_NUM_THREADS") == "1"
clock = time.process_time if ONE_THREAD else time.perf_counter


def create_packed_method(model, model_directory):
    from primafacie.models.judges.transformers.judge import load_transformers_judge

    judge = load_transformers_judge(model, model_directory, TEMPERATURE)
    return lambda requests: list(judge.answer(requests))


def create_vllm_method(model, model_directory):
    judge = VllmJudge(model.model_copy(update={"engine": "vllm"}), model_directory, TEMPERATURE)
    return lambda requests: list(judge.answer(requests))


def create_paper_local_method(model, model_directory):
    """One `generate` call for each reply; here for one seed only."""
    from transformers import AutoModelForImageTextToText

    prompts, network = (
        PromptBuilder(model, model_directory),
        load_pretrained(AutoModelForImageTextToText, model_directory, model),
    )
    sampling = {"do_sample": True, "temperature": TEMPERATURE, "max_new_tokens": MAX_TOKENS}
    return lambda requests: [
        network.generate(**prompts.build_inputs(image_ref.load(), question.text), **sampling).tolist()
        for image_ref, questions in requests
        for question in questions
    ]


def _create_llm(model, model_directory, **options):
    from vllm import LLM

    return LLM(
        str(model_directory),
        dtype=select_device_and_dtype(model)[1],
        enforce_eager=True,
        enable_prefix_caching=True,
        mm_processor_kwargs=model.processor,
        limit_mm_per_prompt={"image": 1},
        **options,
    )


def create_paper_server_method(model, model_directory):
    """300 sampled replies, eight in flight at any time, with prefix caching and without the HTTP."""
    from vllm import SamplingParams

    prompts, llm, request_ids = (
        PromptBuilder(model, model_directory),
        _create_llm(model, model_directory),
        map(str, count()),
    )

    def run(requests):
        replies, waiting = [], deque()
        for image_ref, questions in requests:
            image = image_ref.load()
            waiting.extend((image, question, seed) for question in questions for seed in SEEDS)
        while waiting or llm.llm_engine.has_unfinished_requests():
            while waiting and llm.llm_engine.get_num_unfinished_requests() < CONCURRENT:
                image, question, seed = waiting.popleft()
                prompt = {
                    "prompt": prompts.render_prompt(question.text),
                    "multi_modal_data": {"image": image},
                }
                sampling = SamplingParams(temperature=TEMPERATURE, max_tokens=MAX_TOKENS, seed=seed)
                llm.llm_engine.add_request(next(request_ids), llm.renderer.render_cmpl([prompt])[0], sampling)
            replies += [output.outputs[0].text for output in llm.llm_engine.step() if output.finished]
        return replies

    return run


def create_tuned_vllm_method(model, model_directory):
    """The least that vLLM can do: one greedy token after a prefilled bracket, with small blocks and UUIDs.

    It keeps the bf16 head and never learns how likely the bracket was, so it does less than our engines.
    """
    from vllm import SamplingParams

    prompts, llm = PromptBuilder(model, model_directory), _create_llm(model, model_directory, block_size=32)
    bracket, letters = prompts.label_prefix, prompts.tokenizer.convert_tokens_to_ids(["a", "b"])
    sampling = SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=letters, detokenize=False)

    def run(requests):
        batch = []
        for image_ref, questions in requests:
            image = {
                "multi_modal_data": {"image": image_ref.load()},
                "multi_modal_uuids": {"image": [image_ref.pixels]},
            }
            batch += [
                image | {"prompt_token_ids": [*prompts.encode_prompt(question.text), *bracket]}
                for question in questions
            ]
        steps = [output.outputs[0].logprobs[0] for output in llm.generate(batch, sampling, use_tqdm=False)]
        return np.array([[step[letter].logprob for letter in letters] for step in steps])

    return run


def time_method(method, requests):
    start = clock()
    results = method(requests)
    return clock() - start, results


def serve_method():
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # vLLM logs to standard output.
    name, model, model_directory = pickle.load(sys.stdin.buffer)
    method = globals()[name](model, model_directory)
    while requests := pickle.load(sys.stdin.buffer):
        pickle.dump(time_method(method, requests), replies)


if __name__ == "__main__":
    serve_method()
