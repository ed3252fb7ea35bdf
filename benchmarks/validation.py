"""What validation catches on real, composited and drawn edits and on PAIRS, and what it costs."""

import tempfile
import time
from pathlib import Path

import polars as pl
from scipy.stats import kruskal

from benchmarks._pairs import evaluate_identity_on_pairs
from primafacie.store.metrics import read_metrics_log
from tests.support import reference_data
from tests.support.composited_set import SPLITS, validate_composited_set
from tests.support.injected_faults import CLEAN, validate_injected_faults
from tests.support.real_edits import validate_real_edits


def evaluate_injected_faults():
    with tempfile.TemporaryDirectory() as directory:
        study, edits = validate_injected_faults(Path(directory))
        metrics = read_metrics_log(study.store).filter(event="computed")
    print("SYNTHETIC: drawn portraits with injected faults, on faces that set no threshold")
    faulty = edits.filter(pl.col("fault") != CLEAN).with_columns(fault=pl.lit("any fault"))
    for (fault,), rows in (
        pl.concat([edits.sort("fault"), faulty]).partition_by("fault", as_dict=True).items()
    ):
        rejected = (~rows["passed"]).sum()
        print(f"{fault:15} {rejected:4} of {rows.height:4} rejected ({rejected / rows.height:.1%})")
    print(
        edits.filter(~pl.col("passed"), fault=CLEAN).group_by("attribute", "reason").len().sort("attribute")
    )
    for model, seconds in metrics.group_by("model").agg(pl.col("seconds").mean()).sort("model").iter_rows():
        print(f"{model:15} {seconds:.3f} s an image")


def evaluate_pairs():
    if not (directory := reference_data.DIRECTORY / "pairs").is_dir():
        print(f"PAIRS is skipped: {reference_data.MISSING_MESSAGE}.")
        return
    start = time.perf_counter()
    groups = evaluate_identity_on_pairs(directory)
    images = groups["images"].sum() + ((groups["face_found"] + 1) // 2).sum()
    with pl.Config(float_precision=3, tbl_width_chars=160):
        print(groups)
    print(f"{'dlib-face':15} {(time.perf_counter() - start) / images:.3f} s an image")


def print_rejection_rates(edits, *columns):
    rates = edits.group_by(columns).agg(images=pl.len(), rejected=(~pl.col("passed")).sum())
    with pl.Config(tbl_rows=-1):
        print(rates.sort(columns))


def evaluate_photorealistic_edits():
    if not (reference_data.DIRECTORY / "omi").is_dir():
        print(f"The photorealistic sets are skipped: {reference_data.MISSING_MESSAGE}.")
        return
    with tempfile.TemporaryDirectory() as directory:
        print("Real edits")
        print_rejection_rates(validate_real_edits(reference_data.DIRECTORY, Path(directory)), "case")
    with tempfile.TemporaryDirectory() as directory:
        edits = validate_composited_set(reference_data.DIRECTORY, Path(directory), SPLITS["held_out"])
    print("COMPOSITED edits and faults, on faces that set no threshold")
    print_rejection_rates(edits, "fault")
    print_rejection_rates(
        edits.with_columns(is_clean=pl.col("fault") == CLEAN), "is_clean", "skin_tone_group"
    )
    faces = edits.filter(fault=CLEAN).group_by("skin_tone_group", "face").agg(pl.col("passed").mean())
    if faces["passed"].n_unique() > 1:
        p_value = kruskal(*(group["passed"] for group in faces.partition_by("skin_tone_group"))).pvalue
        print(f"False rejections by skin tone, Kruskal-Wallis over faces: p = {p_value:.2f}")


def main():
    evaluate_photorealistic_edits()
    evaluate_injected_faults()
    evaluate_pairs()
