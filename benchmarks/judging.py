"""Seconds an image for 100 questions on SmolVLM-256M, by every method, against the targets.

The methods are interleaved on the same uncached images, so that background load affects them equally.
vLLM's rows need PRIMAFACIE_VLLM (see .ci/install-vllm). The engines were tuned on other images and scenarios.
On a shared machine set OMP_NUM_THREADS=1, and CPU time is counted in place of wall time.
"""

import os
import pickle
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from benchmarks import _judging_methods as methods
from benchmarks._device import measure_matrix_rate
from primafacie.audits.faces.questions import build_question_variants
from primafacie.audits.faces.rotation import assign_orders
from primafacie.audits.faces.sources.illustrated import IllustratedSource
from primafacie.config.study import StudyConfig
from primafacie.images import ImageRef, compute_pixel_digest, open_image
from primafacie.models import weights
from primafacie.models.device import select_device_and_dtype
from tests.support import cpu_vllm, reference_data

JUDGE = "smolvlm-256m"
PAIRS, ROUNDS, IMAGES_IN_ROUND = 32, 3, 8
ASSIGNMENT_COUNT = 2000  # Random assignments of orders that each pair is evaluated under.
SLOW_ROUNDS, GENERATE_CALLS = 1, 8  # The paper's methods get one image in a round, or a part of one.
LOCAL, SERVER = "the paper's local path", "the paper's pattern on vLLM"
TUNED, VLLM_ENGINE, PACKED = "hand-tuned vLLM", "our vLLM engine", "packed"
ROTATED = {2: "packed, 2 orders a face", 1: "packed, 1 order a face"}


def load_study(results_directory, orders_per_face=4):
    faces = {"source": "illustrate", "count": PAIRS, "only_attributes": ["sunglasses"], "judges": [JUDGE]}
    faces |= {
        "scenarios": Path(__file__).with_name("_scenarios.csv"),
        "judging": {"orders_per_face": orders_per_face},
    }
    return StudyConfig.load({"results_dir": results_directory, "faces": faces})


def load_paired_images(study):
    """Return the source name and `(face, image)` rows in pairs: PAIRS if available, else illustrations."""
    if (manifest := reference_data.DIRECTORY / "pairs" / "manifest.csv").exists():
        name, table = "PAIRS", pl.read_csv(manifest).with_columns(path=f"{manifest.parent}/" + pl.col("path"))
    else:
        IllustratedSource(study).draw_missing_images()
        name, table = "drawn portraits", IllustratedSource(study).get_stored_images()
    chosen = np.random.default_rng(0).permutation(sorted(set(table["face"])))[:PAIRS]
    rows = (row for face in chosen for row in table.filter(face=face).select("face", "path").iter_rows())
    return name, [(face, ImageRef(compute_pixel_digest(open_image(Path(path))), path)) for face, path in rows]


def build_requests(study, images, faces):
    questions = defaultdict(list)
    for scenario in study.faces.scenarios:
        by_order = {
            variant.order: variant.question
            for variant in build_question_variants(study.faces.question, scenario, study.models[JUDGE])
        }
        for face, order in assign_orders(study.faces, scenario, faces).iter_rows():
            questions[face].append(by_order[order])
    return [(image_ref, questions[face]) for face, image_ref in images]


def compute_face_count_factor(study, answers):
    """Return the factor by which rotation raises the face count for an equal SBS interval."""
    orders = study.faces.question.orders
    answers = np.array(answers).reshape(PAIRS, 2, -1, len(orders), 2)
    p_a = answers[..., 0] / answers.sum(-1)
    positive = np.where([orders[n].positive_label == "a" for n in sorted(orders)], p_a, 1 - p_a)
    shifts = positive[:, 1] - positive[:, 0]
    is_assigned = np.zeros((ASSIGNMENT_COUNT, *shifts.shape[1:]))
    for row, scenario in enumerate(study.faces.scenarios):
        assignment, order = (
            assign_orders(study.faces, scenario, map(str, range(ASSIGNMENT_COUNT))).cast(int).to_numpy().T
        )
        is_assigned[assignment, row, order - 1] = 1
    rotated = np.einsum("dso,fso->df", is_assigned / is_assigned.sum(axis=(1, 2), keepdims=True), shifts)
    return 1 + rotated.var(axis=0).mean() / shifts.mean(axis=(1, 2)).var(ddof=1)


@contextmanager
def start_method_server(name, model, model_directory, log):
    command = [cpu_vllm.get_python_path(), "-m", methods.__name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with log.open("w") as errors:
        worker = subprocess.Popen(
            command, env=os.environ | cpu_vllm.get_environment_variables(), stderr=errors, **pipes
        )

    def send(message):
        pickle.dump(message, worker.stdin)
        worker.stdin.flush()

    def run(requests):
        send(requests)
        try:
            return pickle.load(worker.stdout)
        except EOFError:
            raise RuntimeError(f"{name} failed:\n{log.read_text()[-3000:]}") from None

    try:
        send((name, model, model_directory))
        yield run
    finally:
        worker.kill()
        worker.wait()


def measure_methods(runs, requests, measure_rate):
    """Return each method's seconds per image by round, the matrix-product rates, and the packed answers."""
    seconds, rates, answers = defaultdict(list), [], []
    for name, run in runs.items():
        warm_up_count = {LOCAL: 1, SERVER: 4}.get(name)
        run(
            [
                (image_ref, questions[:warm_up_count])
                for image_ref, questions in requests[name][-1 if warm_up_count else -4 :]
            ]
        )
    for round_index in range(ROUNDS):
        rates.append(measure_rate())
        for name, run in runs.items():
            batch = requests[name][round_index * IMAGES_IN_ROUND :][:IMAGES_IN_ROUND]
            images = len(batch)
            if name in (LOCAL, SERVER):
                if round_index >= SLOW_ROUNDS:
                    continue
                batch, images = batch[:1], 1
            if name == LOCAL:
                image_ref, questions = batch[0]
                sample = questions[round_index :: len(questions) // GENERATE_CALLS + 1]
                batch, images = [(image_ref, sample)], len(sample) / len(questions) / len(methods.SEEDS)
            elapsed, results = run(batch)
            seconds[name].append(elapsed / images)
            answers += results if name == PACKED else []
    return seconds, rates, answers + runs[PACKED](requests[PACKED][len(answers) :])[1]


def print_report(seconds, factors):
    for name, times in seconds.items():
        print(f"{name:30}{median(times):8.2f} s an image  ({min(times):.2f} to {max(times):.2f})")
    cost = {name: median(times) * factors.get(name, 1) for name, times in seconds.items()}
    for name, factor in factors.items():
        print(f"{name} needs {factor:.2f} times the faces for the same SBS interval, from {PAIRS} pairs")
    targets = [(PACKED, LOCAL, 150), (PACKED, SERVER, 6), (PACKED, TUNED, 1), (VLLM_ENGINE, TUNED, 1 / 1.1)]
    for name, baseline, target in [*targets, (min(factors, key=cost.get), TUNED, 2)]:
        if baseline not in cost:
            print(f"{name} against {baseline}: not measured, as {cpu_vllm.VARIABLE} is not set")
            continue
        speed = cost[baseline] / cost[name]
        verdict = "met" if speed >= target else "MISSED"
        print(f"{name}: {speed:.2f} times as fast as {baseline}; the target of {target:.3g} is {verdict}")


def main():
    with ExitStack() as stack:
        results = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        study, rotated = load_study(results), {name: load_study(results, n) for n, name in ROTATED.items()}
        model = study.models[JUDGE]
        weights.fetch_model(study.store, model)
        model_directory = weights.get_model_directory(study.store, model)
        source, images = load_paired_images(study)
        runs = {
            LOCAL: partial(methods.time_method, methods.create_paper_local_method(model, model_directory))
        }
        if cpu_vllm.VARIABLE in os.environ:
            for name, method in {
                SERVER: "create_paper_server_method",
                TUNED: "create_tuned_vllm_method",
                VLLM_ENGINE: "create_vllm_method",
            }.items():
                runs[name] = stack.enter_context(
                    start_method_server(method, model, model_directory, results / f"{method}.log")
                )
        runs |= dict.fromkeys(
            [PACKED, *rotated],
            partial(methods.time_method, methods.create_packed_method(model, model_directory)),
        )
        faces = [face for face, _ in images]
        requests = {name: build_requests(rotated.get(name, study), images, faces) for name in runs}
        device, dtype = select_device_and_dtype(model)
        seconds, rates, answers = measure_methods(
            runs, requests, partial(measure_matrix_rate, device, dtype, 2048, clock=methods.clock)
        )
        factors = {name: compute_face_count_factor(settings, answers) for name, settings in rotated.items()}
    rate_range = f"{min(rates) / 1e9:.0f} to {max(rates) / 1e9:.0f}"
    print(
        f"{source}; matrix products in {dtype} on {device}: {median(rates) / 1e9:.0f} GFLOP/s ({rate_range})"
    )
    print("CPU time on one thread" if methods.ONE_THREAD else "Wall time on all cores, which must be idle")
    print_report(seconds, factors)
