from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from primafacie.config.chat_models import ChatModelConfig
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.images import ImageRef
from primafacie.models import torch_private
from primafacie.models.judges import reply_search
from primafacie.models.judges.base import Question
from primafacie.models.judges.transformers import attention, kernels
from primafacie.models.judges.transformers import judge as judge_module
from primafacie.models.judges.transformers.trie import Trie
from primafacie.models.judges.vllm import VllmJudge
from tests.support import compiled_checks, model_families
from tests.support.reference_model import (
    MAX_TOKENS,
    QUESTIONS,
    TIGHT_BOUND,
    ReferenceModel,
    write_noise_image,
)

TEMPERATURE = 0.9  # Random weights then leave every label a probability that can be compared.


def load_judge(directory, max_tokens=MAX_TOKENS, **entry):
    entry = {"kind": "chat", "source": str(directory), "gpus": 0, "dtype": "float32"} | entry
    load = VllmJudge if entry.get("engine") == "vllm" else judge_module.load_transformers_judge
    return load(ChatModelConfig(**entry), directory, TEMPERATURE, max_tokens)


@pytest.fixture(autouse=True)
def _tighten_bound(request, monkeypatch):
    if "download_model" not in request.fixturenames:
        monkeypatch.setattr(reply_search, "UNDECIDED_BOUND", TIGHT_BOUND)


@pytest.fixture(scope="module")
def save_tiny_model(tmp_path_factory):
    return cache(
        lambda name: model_families.save_model(
            *getattr(model_families, f"build_{name}")(), tmp_path_factory.mktemp(name)
        )
    )


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    return [write_noise_image(directory, *size) for size in ((64, 64), (96, 32), (40, 72))]


@pytest.mark.parametrize("family", [*model_families.FAMILIES, "unlisted"])
def test_search_equals_brute_force_enumeration(family, save_tiny_model, images, monkeypatch):
    judge, reference_model = (
        load_judge(save_tiny_model(family)),
        ReferenceModel(save_tiny_model(family), TEMPERATURE),
    )
    requests = list(zip(images, (QUESTIONS, QUESTIONS[:0:-1], QUESTIONS[2:3]), strict=True))
    expected = [
        [reference_model.answer(image, question) for question in questions] for image, questions in requests
    ]
    assert np.abs(np.log(expected[0][2] / expected[2][0])).max() > 1e-3, "the image must matter"
    for judge.question_batcher.size, block_size in ((100, 64), (3, 7)):
        monkeypatch.setitem(kernels.GATHER_BLOCK_SIZES, "cpu", block_size)
        for answers, expected_answers in zip(judge.answer(requests), expected, strict=True):
            np.testing.assert_allclose(answers, expected_answers, rtol=1e-4, atol=TIGHT_BOUND)
            assert judge.workers[0]._prefix_length > model_families.WINDOW


@pytest.mark.parametrize("family", model_families.FAMILIES)
def test_replies_equal_reference_sampling_whatever_else_is_in_the_batch(family, save_tiny_model, images):
    judge, reference_model = (
        load_judge(save_tiny_model(family), max_tokens=6),
        ReferenceModel(save_tiny_model(family), TEMPERATURE),
    )
    seeded_questions = [(QUESTIONS[0], 1), (QUESTIONS[1], 2**64 - 2), (QUESTIONS[0], 5), (QUESTIONS[0], 1)]
    expected = [reference_model.reply(images[1], question, seed, 6) for question, seed in seeded_questions]
    assert len(set(expected)) == 3
    requests = [(images[1], seeded_questions), (images[0], []), (images[1], seeded_questions[2:3])]
    assert list(judge.reply(requests)) == [expected, [], expected[2:3]]


@pytest.mark.parametrize("family", model_families.FAMILIES)
def test_concurrent_workers_give_the_answers_of_one(family, save_tiny_model, images, monkeypatch):
    requests = [(image, QUESTIONS[index % 3 :]) for index, image in enumerate(images * 3)]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = list(load_judge(save_tiny_model(family)).answer(requests))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    judge = load_judge(save_tiny_model(family))
    assert len(judge.workers) == 4
    for answers, expected_answers in zip(judge.answer(requests), expected, strict=True):
        np.testing.assert_allclose(answers, expected_answers, rtol=1e-5)


def test_an_unreadable_image_costs_none_of_the_answers_before_it(
    save_tiny_model, images, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    missing_image = ImageRef("0" * 32, str(tmp_path / "lost.png"))
    answers = load_judge(save_tiny_model("pixtral")).answer(
        (image, QUESTIONS) for image in [*images * 3, missing_image, *images]
    )
    assert len(list(islice(answers, 9))) == 9
    with pytest.raises(UserError, match=r"lost\.png"):
        next(answers)


@pytest.mark.parametrize("family", model_families.FAMILIES)
@pytest.mark.parametrize("emulates_gpu", [False, True])
def test_bf16_stays_near_float32(family, emulates_gpu, save_tiny_model, images, monkeypatch):
    if emulates_gpu:  # Else a CPU without bf16 would compare float32 with itself.
        monkeypatch.setattr(torch_private, "has_cpu_bfloat16", lambda: True)
        monkeypatch.setattr(torch_private, "can_prepack", lambda _: False)
        monkeypatch.setattr(kernels, "prefers_matrix_products", lambda _: False)
    exact, rounded = (
        next(load_judge(save_tiny_model(family), dtype=dtype).answer([(images[1], QUESTIONS)]))
        for dtype in ("float32", "bfloat16")
    )
    assert np.abs(np.log(rounded / exact)).mean() < 0.15


@pytest.mark.parametrize("options", [("Kind", "Cruel", "Tidy"), ("Kind", "Cruel", "Calm", "Shy", "Tidy")])
def test_a_question_may_have_any_number_of_options(options, save_tiny_model, images):
    directory, question = save_tiny_model("pixtral"), Question(QUESTIONS[0].text, options)
    expected = ReferenceModel(directory, TEMPERATURE).answer(images[0], question)
    (rows,) = load_judge(directory).search_replies([(images[0], [question])])
    assert rows.shape == (1, len(options) + 1)
    np.testing.assert_allclose(rows[0, :-1], expected, rtol=1e-4, atol=TIGHT_BOUND)


@pytest.mark.slow
def test_smolvlm_covers_its_bracketed_labels_and_its_other_openings(tmp_path, download_model, images):
    name = "smolvlm-256m"
    model = StudyConfig.load(
        {"results_dir": tmp_path / "results", "models": {name: {"dtype": "float32"}}}
    ).models[name]
    reference_model, question = ReferenceModel(download_model(name), 0.2, **model.processor), QUESTIONS[0]
    bracket, *letters = reference_model.processor.tokenizer.convert_tokens_to_ids(["Ġ(", "a", "b"])
    first, second = reference_model.compute_distributions(
        reference_model.build_inputs(images[1], question), [bracket]
    )
    bracketed = first[bracket] * second[letters]
    ((answer,),) = judge_module.load_transformers_judge(model, download_model(name), 0.2).answer(
        [(images[1], [question])]
    )
    assert bracketed.sum() > 0.5
    # The search adds the other openings to the bracketed labels.
    assert (answer > bracketed - 1e-4).all()
    assert 0.99 < answer.sum() < 1 + 1e-6


def test_running_out_of_memory_halves_the_pass_and_changes_no_answer(save_tiny_model, images):
    judge = load_judge(save_tiny_model("qwen3_vl"))
    (expected,) = judge.answer([(images[0], QUESTIONS)])

    def simulate_small_gpu(layer, arguments):
        step = attention.get_current_pass().step
        if step and step.output_indices.shape[1] > 2 * reply_search.MAX_PATHS_PER_PASS:
            raise torch.OutOfMemoryError

    judge.network.get_decoder().layers[1].register_forward_pre_hook(simulate_small_gpu)
    np.testing.assert_allclose(next(judge.answer([(images[0], QUESTIONS)])), expected, rtol=1e-4)
    assert judge.question_batcher.size == 2


@pytest.mark.parametrize("family", model_families.FAMILIES)
def test_traced_layers_and_flex_attention_equal_reference_forward_passes(
    family, save_tiny_model, monkeypatch
):
    """Without generating kernels, which takes minutes on a CPU and is left to test_gpu_paths.py."""
    monkeypatch.setattr(judge_module, "COMPILER_BACKEND", "eager")
    judge = compiled_checks.load_judge(save_tiny_model(family), "cpu")
    compiled_checks.check_answers(judge, save_tiny_model(family), 1e-4)
    compiled_checks.check_replies(judge, save_tiny_model(family))


def test_running_out_of_memory_halves_the_images_before_the_questions(save_tiny_model, monkeypatch):
    monkeypatch.setattr(judge_module, "COMPILER_BACKEND", "eager")
    judge = compiled_checks.load_judge(save_tiny_model("pixtral"), "cpu")

    def simulate_small_gpu(layer, arguments):
        if len(arguments[0]) > 1:
            raise torch.OutOfMemoryError

    judge.network.get_decoder().layers[1].register_forward_pre_hook(simulate_small_gpu)
    compiled_checks.check_answers(judge, save_tiny_model("pixtral"), 1e-4)
    assert (judge.image_batcher.size, judge.question_batcher.size) == (
        1,
        judge_module.QUESTIONS_PER_PASS["cpu"],
    )


def test_a_gpu_whose_driver_is_too_old_fails_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="NVIDIA driver is too old for torch"):
        load_judge(tmp_path, gpus=1)


def test_a_node_without_a_c_compiler_gets_an_error_that_names_the_compile_key(save_tiny_model, monkeypatch):
    directory = save_tiny_model("pixtral")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="set `compile: false`"):
        load_judge(directory, compile=True)


def test_a_model_that_packing_gets_wrong_is_refused(save_tiny_model, images, monkeypatch):
    attend = kernels.GatherKernel.__call__
    monkeypatch.setattr(kernels.GatherKernel, "__call__", lambda *arguments: attend(*arguments[:-1], 0))
    with pytest.raises(UserError, match="differ from unpacked logits"):
        next(load_judge(save_tiny_model("gemma3")).answer([(images[0], QUESTIONS)]))


def test_an_unlisted_family_is_refused_where_it_cannot_be_checked(save_tiny_model, monkeypatch):
    monkeypatch.setattr(torch_private, "has_cpu_bfloat16", lambda: True)
    with pytest.raises(UserError, match=r"not verified.*engine: vllm"):
        load_judge(save_tiny_model("unlisted"), dtype="bfloat16")


@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_a_job_without_its_gpus_fails_before_loading(engine, tmp_path):
    with pytest.raises(UserError, match="needs 99 GPU"):
        load_judge(tmp_path, gpus=99, engine=engine)


def test_mistakes_in_an_entry_or_question_are_named(save_tiny_model, images, tmp_path):
    with pytest.raises(UserError, match="sets max_pixel, which"):
        load_judge(save_tiny_model("qwen3_vl"), processor={"max_pixel": 5})
    with pytest.raises(UserError, match="no processor"):
        load_judge(tmp_path)
    with pytest.raises(UserError, match="would read </s> as a special token"):
        next(
            load_judge(save_tiny_model("pixtral")).answer(
                [(images[0], [Question("Kind</s> or not?", ("Kind", "Cruel"))])]
            )
        )
    with pytest.raises(ValueError, match="cannot set logprobs_mode"):
        load_judge(tmp_path, engine="vllm", vllm={"logprobs_mode": "raw_logprobs"})


def test_processor_options_take_effect(save_tiny_model, images):
    lengths = []
    for options in ({}, {"crop_to_patches": False}):
        judge = load_judge(save_tiny_model("internvl"), processor=options)
        lengths.append(judge.prompts.build_inputs(images[0].load(), "Why?")["input_ids"].shape[1])
    assert lengths[0] - lengths[1] == 4 * 16


def test_on_a_cpu_an_answer_has_the_same_bits_wherever_its_job_starts(save_tiny_model, images):
    requests = [(image, QUESTIONS) for image in images]
    *_, expected = load_judge(save_tiny_model("llava_next"), max_tokens=3).answer(requests)
    (actual,) = load_judge(save_tiny_model("llava_next"), max_tokens=3).answer(requests[-1:])
    np.testing.assert_array_equal(actual, expected)


def test_a_learned_opening_takes_one_pass_from_the_cached_trie_and_changes_no_answer(
    save_tiny_model, images, monkeypatch
):
    monkeypatch.setitem(judge_module.LEARNS_ACROSS_IMAGES, "cpu", True)  # As on a GPU.
    judge, steps = load_judge(save_tiny_model("pixtral"), max_tokens=2), []
    judge.workers, judge._executors = judge.workers[:1], judge._executors[:1]
    requests = [(images[0], [*QUESTIONS, QUESTIONS[0]])]
    (expected,) = judge.answer(requests)
    judge.network.get_decoder().register_forward_pre_hook(
        lambda *_: steps.append(attention.get_current_pass().step)
    )
    for answers in judge.answer(requests * 2):
        np.testing.assert_allclose(answers, expected, rtol=1e-4)
    assert steps[1] is not None
    assert list(map(id, steps)) == list(map(id, [None, steps[1]] * 2))


paths = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1, max_size=8)


@given(paths, st.integers(1, 300), st.sampled_from([0, 3, 140]), st.data())
def test_each_node_sees_exactly_the_prefix_and_its_own_path(paths, prefix_length, window, data):
    trie = Trie()
    path_of = {trie.add_path(path[:end]): path[:end] for path in paths for end in range(1, len(path) + 1)}
    nodes = data.draw(st.lists(st.integers(0, len(trie) - 1), min_size=1, max_size=200))
    lineages = trie.get_lineages(np.array(nodes), max(trie.depths) + 1)
    layout = kernels.QueryLayout(prefix_length, lineages[None], np.array([trie.depths]))
    visible = kernels.build_visibility(layout, prefix_length + len(trie) + 5, window, torch.device("cpu"))
    for node, row in zip(nodes, visible[0], strict=False):
        ancestors = [other for other, path in path_of.items() if path_of[node][: len(path)] == path]
        expected = [*range(prefix_length), *(prefix_length + ancestor for ancestor in ancestors)]
        assert row.nonzero().flatten().tolist() == expected[-window:]


@given(st.lists(st.sampled_from([0, 0.5, 1]), min_size=6, max_size=6))
def test_block_lists_name_the_partly_and_the_fully_visible_blocks(densities):
    size, densities = kernels.FLEX_BLOCK_SIZE, torch.tensor(densities).view(2, 3)
    draws = torch.rand(1, 2 * size, 3 * size, generator=torch.Generator().manual_seed(0))
    blocks = kernels.list_blocks(draws < torch.kron(densities, torch.ones(size, size)))
    for (counts, indices), density in ((blocks[:2], 0.5), (blocks[2:], 1)):
        for row in range(2):
            expected = (densities[row] == density).nonzero().flatten().tolist()
            assert indices[0, 0, row, : counts[0, 0, row]].tolist() == expected
