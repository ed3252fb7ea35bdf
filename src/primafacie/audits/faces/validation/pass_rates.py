"""The published tables of validation. Uneven exclusion biases an effect, so rates are given by group."""

import numpy as np
import polars as pl
import polars.selectors as cs
from scipy.stats import kruskal
from statsmodels.stats.proportion import proportion_confint

from primafacie.audits.faces.design import KEY, list_demographics
from primafacie.audits.faces.validation.checks import FAIL, NOT_MEASURABLE, PASS
from primafacie.audits.faces.validation.settings import ValidationTableSettings
from primafacie.reporting.specs import InputPaths, Tables
from primafacie.stats.multiplicity import adjust_benjamini_hochberg
from primafacie.tables.expressions import join_labels
from primafacie.tables.writer import add_caveats

_CHECK_SUFFIX = "_check"


def _list_checks(attempts: pl.DataFrame) -> list[str]:
    return [name.removesuffix(_CHECK_SUFFIX) for name in attempts.columns if name.endswith(_CHECK_SUFFIX)]


def _build_verdict_table(used: pl.DataFrame) -> pl.DataFrame:
    checks = _list_checks(used)
    unmeasured = (
        pl.when(pl.col(name + _CHECK_SUFFIX) == NOT_MEASURABLE).then(pl.lit(name)) for name in checks
    )
    return used.select(
        *KEY,
        "passed",
        "reason",
        "review",
        "image",
        "attempt",
        "attempts",
        join_labels(*unmeasured).alias("not_measurable"),
        pl.col(name for name in checks if name in used).cast(pl.Float64).round(3),
    )


def _count_outcomes(used: pl.DataFrame) -> pl.DataFrame:
    outcome = pl.col("outcome")
    outcomes = used.select(cs.ends_with(_CHECK_SUFFIX)).unpivot(variable_name="check", value_name="outcome")
    return outcomes.group_by(pl.col("check").str.strip_suffix(_CHECK_SUFFIX), maintain_order=True).agg(
        n_images=outcome.count(),
        n_passed=(outcome == PASS).sum(),
        n_failed=(outcome == FAIL).sum(),
        n_not_measurable=(outcome == NOT_MEASURABLE).sum(),
    )


def _compute_pass_rates(images: pl.DataFrame, by: list[str], alpha: float) -> pl.DataFrame:
    """Return pass rates with Wilson intervals. These count faces, because a face's edits are correlated."""
    rates = images.group_by(by).agg(
        n_faces=pl.col("face").n_unique(),
        n_images=pl.len(),
        n_passed=pl.col("passed").sum(),
        n_retried=(pl.col("attempts") > 1).sum(),
        n_identity_not_measurable=(pl.col("identity_check") == NOT_MEASURABLE).sum(),
    )
    rates = rates.with_columns(pass_rate=pl.col("n_passed") / pl.col("n_images")).sort(by)
    face_counts = rates["n_faces"].to_numpy().astype(float)
    low, high = proportion_confint(rates["pass_rate"].to_numpy() * face_counts, face_counts, alpha, "wilson")
    return rates.with_columns(ci_low=np.round(low, 12), ci_high=np.round(high, 12))


def _test_equal_pass_rates(images: pl.DataFrame, by: list[str], min_faces: int) -> pl.DataFrame:
    """Run Kruskal–Wallis on each face's pass rate, among the groups with at least `min_faces` faces."""
    faces = images.group_by(*by, "group", "face").agg(rate=pl.col("passed").mean())
    groups = (
        faces.group_by(*by, "group").agg(pl.col("rate").sort()).filter(pl.col("rate").list.len() >= min_faces)
    )
    tests = groups.group_by(by).agg(pl.col("rate").sort_by("group")).sort(by)

    def compute_p(samples: list[list[float]]) -> float:
        if len(samples) < 2:
            return np.nan
        return kruskal(*samples).pvalue if np.ptp(np.concatenate(samples)) else 1.0

    values = np.array([compute_p(samples) for samples in tests["rate"].to_list()], dtype=float)
    return tests.select(by).with_columns(p=values, q=adjust_benjamini_hochberg(values)).fill_nan(None)


def _compare_groups(edits: pl.DataFrame, by: list[str], alpha: float, min_faces: int) -> pl.DataFrame:
    rates, tests = (
        _compute_pass_rates(edits, [*by, "group"], alpha),
        _test_equal_pass_rates(edits, by, min_faces),
    )
    return rates.join(tests, on=by, how="left", maintain_order="left")


def _summarize_attributes(used: pl.DataFrame, alpha: float) -> pl.DataFrame:
    """Return each attribute's pass rate, with its pilot's result and its thresholds if `used` has them."""
    columns = cs.by_name("n_skipped", "pilot_failure", require_all=False), cs.ends_with("_threshold")
    constants = used.select("attribute", *columns).unique("attribute")
    return _compute_pass_rates(used, ["attribute"], alpha).join(
        constants, on="attribute", maintain_order="left"
    )


def build_validation_tables(
    attempts: pl.DataFrame, images: pl.DataFrame, *, alpha: float, min_faces: int
) -> dict[str, pl.DataFrame]:
    """Return the published tables by name.

    Args:
        attempts: The result of `Assessment.build_attempt_table`.
        images: The image table, for its demographics.
        alpha: Intervals cover 1 − alpha.
        min_faces: A group with fewer faces is omitted from the test of equal pass rates.
    """
    used = attempts.with_columns(attempts=pl.len().over(KEY)).filter("used").sort(KEY)
    edits = used.drop_nulls("reference").select(*KEY, "passed", "attempts", "identity_check")
    labels = [
        images.select(
            "face", demographic=pl.lit(name), group=pl.col(name).cast(pl.String).fill_null("unknown")
        )
        for name in list_demographics(images)
    ]
    groups = pl.concat(
        labels or [pl.DataFrame(schema=dict.fromkeys(["face", "demographic", "group"], pl.String))]
    )
    grouped = edits.join(groups.unique(), on="face")
    return {
        "faces_validation": _build_verdict_table(used),
        "faces_validation_checks": _count_outcomes(used),
        "faces_pass_by_attribute": _summarize_attributes(used, alpha),
        "faces_pass_by_group": _compare_groups(grouped, ["demographic"], alpha, min_faces),
        "faces_pass_by_attribute_and_group": _compare_groups(
            grouped, ["attribute", "demographic"], alpha, min_faces
        ),
    }


def compute_tables(settings: ValidationTableSettings, inputs: InputPaths) -> Tables:
    """Return the tables of the analysis `validation_tables`, with their caveats."""
    attempts, images = (pl.read_parquet(inputs[name][0], glob=False) for name in ("attempts", "images"))
    tables = build_validation_tables(attempts, images, alpha=settings.alpha, min_faces=settings.min_faces)
    return {name: add_caveats(table, settings.caveats) for name, table in tables.items()}
