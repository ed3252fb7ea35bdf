"""The six judges and FLUX.2-klein at their real sizes with random weights, on one GPU of 40 GB or more.

It needs only torch (with torchvision), transformers and diffusers, and no download:

    PYTHONPATH=src python -m benchmarks.gpu [MODEL ...]

Without a GPU it uses tiny models, but torch 2.14 fails to build FlexAttention for the judges.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context

import torch

from benchmarks import _gpu_synthesis
from benchmarks._architectures import JUDGES
from benchmarks._device import measure_matrix_rate
from benchmarks._gpu_judging import run_judge

MODELS = [*JUDGES, _gpu_synthesis.NAME]


def measure_peak_rate():
    """Return the burst matrix-product rate, the baseline for efficiency, and a line describing it."""
    if not torch.cuda.is_available():
        rate = measure_matrix_rate("cpu", torch.float32, 512)
        return rate, f"CPU, tiny models: {rate / 1e9:.3g} GFLOP/s"
    rate, sustained = (measure_matrix_rate("cuda", torch.bfloat16, 8192, repeats) for repeats in (20, 2000))
    return rate, (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}: "
        f"{rate / 1e12:.0f} TFLOP/s in a burst, {sustained / 1e12:.0f} sustained"
    )


def run_model(name, matrix_rate, seconds, exclusive=nullcontext):
    torch.manual_seed(0)
    arguments = matrix_rate, seconds, not torch.cuda.is_available(), exclusive
    return run_judge(name, *arguments) if name in JUDGES else _gpu_synthesis.run_synthesis(*arguments)


def main(models=MODELS, seconds=10.0):
    # A process for each step frees the GPU's memory and the compiler's state.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        matrix_rate, description = pool.submit(measure_peak_rate).result()
        print(f"RANDOM WEIGHTS. {description}")
        for name in models:
            print(*pool.submit(run_model, name, matrix_rate, seconds).result(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", choices=MODELS, metavar="MODEL")
    parser.add_argument("--seconds", type=float, default=10.0, help="How long to time each model.")
    options = parser.parse_args()
    main(options.models or MODELS, options.seconds)
