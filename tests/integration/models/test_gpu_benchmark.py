import re
import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForImageTextToText

from benchmarks import _gpu_judging, gpu
from benchmarks._architectures import JUDGES
from primafacie.models import diffusion, torch_private
from primafacie.models.judges.transformers import judge
from tests.support.model_inputs import write_image

# Billions of parameters, as the model cards round them. Gemma 4's 8 include an audio tower that is not built.
PUBLISHED_SIZES = {"gemma-3-12b": 12.2, "llava-1.6-7b": 7.57, "qwen3-vl-8b": 8.77, "pixtral-12b": 12.7}


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_architectures_have_the_published_size(name):
    build_family, size = JUDGES[name]
    with torch.device("meta"):
        network = AutoModelForImageTextToText.from_config(build_family(size)[0])
    assert network.num_parameters() / 1e9 == pytest.approx(PUBLISHED_SIZES[name], rel=0.003)


@pytest.mark.parametrize("name", ["internvl3.5-8b", "llava-1.6-7b"])
def test_counted_operations_are_at_most_those_that_the_engine_executes(name, tmp_path, monkeypatch):
    questions = _gpu_judging.read_questions()[:4]
    network, prompts = _gpu_judging.build_network(name, questions, tmp_path, tiny=True)
    image, texts = write_image(tmp_path, 64, 64, 0).load(), [question.text for question in questions]
    *_, operations = _gpu_judging.count_operations(network, prompts, image, texts)
    monkeypatch.setattr(torch_private, "can_prepack", lambda _: False)  # The counter does not cover oneDNN.
    biased_judge = judge.TransformersJudge(network, prompts, 0.2, optimize=True, compiled=False)
    _gpu_judging.force_label_replies(biased_judge, image, texts)
    prepared = judge.prepare_image(
        prompts, network.dtype, image, texts, [question.options for question in questions]
    )
    passes = []
    network.get_decoder().register_forward_pre_hook(lambda *_: passes.append(None))
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        (answers,) = biased_judge.workers[0].answer([prepared], [range(4)])
    assert len(passes) == 2, "one pass for the prefix and one for the questions"
    assert [p_a + p_b for p_a, p_b, _ in answers] == pytest.approx([1] * 4, abs=1e-3)
    assert 0.5 < operations / counter.get_total_flops() <= 1


@pytest.mark.parametrize("name", ["qwen3-vl-8b", "flux2-klein-4b"])
def test_report_has_the_time_the_efficiency_and_the_profile(name, monkeypatch):
    questions = _gpu_judging.read_questions()[:4]
    monkeypatch.setattr(_gpu_judging, "read_questions", lambda: questions)
    for module in (judge, diffusion):
        monkeypatch.setattr(module, "COMPILER_BACKEND", "eager")
    torch.compiler.reset()
    report = "\n".join(gpu.run_model(name, matrix_rate=1e9, seconds=0))
    assert re.search(rf"{name}: [\d.]+ s an .* \d+% of the matrix-product rate", report)
    assert re.search(r"kernels: .*matrix products \d+%", report)


def test_the_gpu_benchmark_and_tests_import_none_of_the_workflow_dependencies():
    code = "import sys; sys.modules.update(polars=None, pydantic=None, snakemake=None); import "
    modules = "benchmarks.gpu, tests.integration.models.test_gpu_paths"
    subprocess.run([sys.executable, "-c", code + modules], check=True)
