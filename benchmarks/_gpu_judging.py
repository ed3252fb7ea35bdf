"""One judge with random weights on the study's 100 questions: the compiled engine and its work in FLOP."""

import csv
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import yaml
from transformers import AutoModelForImageTextToText
from transformers.modeling_layers import GradientCheckpointingLayer

from benchmarks._architectures import JUDGES
from benchmarks._device import profile_kernels, sample_utilization
from primafacie.models.judges.prompts import PromptBuilder
from primafacie.models.judges.transformers.attention import ATTENTION
from primafacie.models.judges.transformers.judge import TransformersJudge
from primafacie.models.judges.transformers.trie import Trie
from primafacie.models.judges.transformers.worker import prepare_image
from tests.support import model_families
from tests.support.model_inputs import create_question, describe_model, write_image

RESOURCES = Path(__file__).parents[1] / "resources"
TEMPERATURE = 0.2
COMPLIANCE_BIAS = 1000.0  # Far above any logit of a random network.


def read_questions():
    wording = yaml.safe_load((RESOURCES / "question.yaml").read_text())
    with (RESOURCES / "scenarios.csv").open() as scenarios:
        return [
            create_question(
                wording["template"].format(options=order["options"].format(**scenario)),
                scenario["positive" if order["positive_label"] == "a" else "negative"],
                scenario["negative" if order["positive_label"] == "a" else "positive"],
            )
            for scenario in csv.DictReader(scenarios)
            for order in wording["orders"].values()
        ]


def build_network(name, questions, directory, tiny):
    """The tokenizer learns the questions' words, so a word is one token where a real one may use three."""
    build_family, size = JUDGES[name]
    corpus = (*model_families.CORPUS, "assistant", "model", *(question.text for question in questions))
    config, processor = build_family(replace(model_families.TINY if tiny else size, corpus=corpus))
    config.save_pretrained(directory)
    processor.save_pretrained(directory)
    on_gpu = torch.cuda.is_available()
    with torch.device("cuda" if on_gpu else "cpu"):
        network = AutoModelForImageTextToText.from_config(
            config, dtype=torch.bfloat16 if on_gpu else torch.float32, attn_implementation=ATTENTION
        )
    prompts = PromptBuilder(describe_model(name), Path(directory))
    return network.eval().requires_grad_(False), prompts


def _count_weights(*modules):
    linears = (part for module in modules for part in module.modules() if isinstance(part, torch.nn.Linear))
    return sum(linear.weight.numel() for linear in linears)


def count_operations(network, prompts, image, texts):
    """Return the prefix's length, the trie's, and the FLOP that an image needs.

    Only necessary work counts: no padding, no masked attention, and no layer for a token that skips it.
    """
    prepared, trie = prepare_image(prompts, network.dtype, image, texts), Trie()
    openings = [prompts.label_prefix[:end] for end in range(len(prompts.label_prefix) + 1)]
    outputs = [trie.add_path(suffix + opening) for suffix in prepared.suffixes for opening in openings]
    output_positions = prepared.prefix_length + np.array(trie.depths)[outputs]
    positions = np.concatenate(
        [np.arange(prepared.prefix_length), prepared.prefix_length + np.array(trie.depths)]
    )
    layers = network.get_decoder().layers
    shared_count = sum(getattr(layer.self_attn, "is_kv_shared_layer", False) for layer in layers)
    operations = 2 * _count_weights(network.get_output_embeddings()) * len(outputs)
    for index, layer in enumerate(layers):
        attention, is_last_writer = layer.self_attn, index == len(layers) - shared_count - 1
        queries = positions if index < len(layers) - shared_count - 1 else output_positions
        visible_count = (queries + 1).clip(max=getattr(attention, "sliding_window", None)).sum()
        operations += (
            2 * _count_weights(layer) * len(queries) + 4 * attention.q_proj.out_features * visible_count
        )
        if is_last_writer:
            operations += 2 * _count_weights(attention.k_proj, attention.v_proj) * len(positions)

    def count_tower_layer(layer, arguments):
        nonlocal operations
        *_, length, width = arguments[0].shape
        operations += arguments[0].numel() // width * (2 * _count_weights(layer) + 4 * width * length)

    tower_layers = network.get_encoder("image").modules()
    hooks = [
        layer.register_forward_pre_hook(count_tower_layer)
        for layer in tower_layers
        if isinstance(layer, GradientCheckpointingLayer)
    ]
    with torch.inference_mode():
        network.model(**{name: value.to(network.device) for name, value in prepared.prefix.items()})
    for hook in hooks:
        hook.remove()
    return prepared.prefix_length, len(trie), float(operations)


def force_label_replies(judge, image, texts):
    """Add a bias to the judge's logits, so that it replies with a bracketed label as a trained judge does.

    The network's own logits still choose the label, and the real search reads them.
    """
    prompts, device = judge.prompts, judge.network.device
    judge._check_packing(prepare_image(prompts, judge.network.dtype, image, texts))  # On unbiased logits.
    prefix = prompts.label_prefix
    letters = [prompts.tokenizer.encode(f"({letter}", add_special_tokens=False)[-1] for letter in "ab"]
    # Row i favours the tokens that follow the first i tokens of `prefix`.
    biases = torch.zeros(len(prefix) + 1, len(judge.network.get_output_embeddings().weight), device=device)
    row_of_token = torch.zeros(biases.shape[1], dtype=torch.long, device=device)
    for index, token in enumerate(prefix):
        biases[index, token], row_of_token[token] = COMPLIANCE_BIAS, index + 1
    biases[-1, letters] = COMPLIANCE_BIAS
    columns = torch.tensor(sorted({*prefix, *letters}), device=device)
    biases = biases[:, columns]

    def compute_biased_logits(compute_logits, step):
        rows = row_of_token[step.tokens.gather(1, step.output_indices).flatten()]
        return compute_logits(step).index_add_(1, columns, biases[rows])

    for worker in judge.workers:
        worker._compute_logits = partial(compute_biased_logits, worker._compute_logits)


def time_judge(judge, requests):
    start = time.perf_counter()
    list(judge.answer(requests))
    return (time.perf_counter() - start) / len(requests)


def run_judge(name, matrix_rate, seconds, tiny, exclusive):
    """Return the report's lines. `exclusive()` is entered around all that is timed."""
    questions, side = read_questions(), 64 if tiny else 1024
    with tempfile.TemporaryDirectory() as directory:
        network, prompts = build_network(name, questions, directory, tiny)
        requests = [(write_image(directory, side, side, seed), questions) for seed in range(8)]
        texts = [question.text for question in questions]
        prefix_length, trie_length, operations = count_operations(
            network, prompts, requests[0][0].load(), texts
        )
        start = time.perf_counter()
        judge = TransformersJudge(network, prompts, TEMPERATURE, optimize=True, compiled=True)
        force_label_replies(judge, requests[0][0].load(), texts)
        time_judge(judge, requests)
        warm_up_seconds = time.perf_counter() - start
        with exclusive():
            repeats = max(1, round(seconds / time_judge(judge, requests) / len(requests)))
            with sample_utilization() as utilization:
                seconds_per_image = time_judge(judge, requests * repeats)
            # With one batch no two streams overlap, which would lengthen each other's kernels.
            batch = requests[: judge.image_batcher.size]
            profile = profile_kernels(lambda: time_judge(judge, batch), len(batch))
    return [
        f"{name}: {seconds_per_image:.3f} s an image over {repeats * len(requests)} images, "
        f"{operations / seconds_per_image / matrix_rate:.0%} of the matrix-product rate",
        f"  {prefix_length} prefix and {trie_length} trie tokens, {operations / 1e12:.3g} TFLOP; "
        f"compiling and warming up {warm_up_seconds:.0f} s"
        + "".join(
            f"; busy {value:.0f}%, peak {torch.cuda.max_memory_allocated() / 1e9:.0f} GB"
            for value in utilization
        ),
        *profile,
    ]
