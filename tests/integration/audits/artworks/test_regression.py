"""Clustered inference against slow, literal formulas and against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from primafacie.stats.regression import (
    estimate_clustered_difference,
    estimate_permuted_difference,
    fit_coefficients,
)
from primafacie.stats.resampling import generate_permutations
from primafacie.stats.two_sample import compute_difference_interval


def simulate_data(seed, row_count=60, cluster_count=18):
    rng = np.random.default_rng(seed)
    cluster = np.concatenate(
        [np.arange(cluster_count), rng.integers(cluster_count, size=row_count - cluster_count)]
    )
    outcome = rng.normal(size=cluster_count)[cluster] + rng.exponential(size=row_count)
    return outcome, cluster % 3 == 0, rng.normal(size=(row_count, 2)), cluster


@given(st.integers(0, 1000), st.booleans())
def test_cr2_equals_the_matrix_formula(seed, weighted):
    y, term, covariates, cluster = simulate_data(seed)
    weights = np.random.default_rng(seed).uniform(1, 9, len(y)) if weighted else np.ones(len(y))
    redundant = np.column_stack([covariates, covariates.sum(axis=1)])
    difference = estimate_clustered_difference(y, term, redundant, cluster, weights if weighted else None)

    x, y = (
        np.column_stack([term, np.ones(len(y)), covariates]) * np.sqrt(weights)[:, None],
        y * np.sqrt(weights),
    )
    pseudoinverse = np.linalg.pinv(x)
    residual_maker = np.eye(len(y)) - x @ pseudoinverse
    members = [cluster == index for index in np.unique(cluster)]
    g = np.array(
        [
            residual_maker[:, m]
            @ linalg.inv(linalg.sqrtm(residual_maker[np.ix_(m, m)]))
            @ pseudoinverse[0, m]
            for m in members
        ]
    )
    eigenvalues = np.linalg.eigvalsh(g @ g.T)
    expected = pseudoinverse[0] @ y, np.linalg.norm(g @ y), eigenvalues.sum() ** 2 / (eigenvalues**2).sum()
    assert (difference.estimate, difference.standard_error, difference.degrees_of_freedom) == pytest.approx(
        expected
    )


def test_two_groups_get_welchs_error_and_the_published_degrees_of_freedom():
    y, first = np.random.default_rng(0).normal(size=30), np.arange(30) < 3
    difference = estimate_clustered_difference(y, first, np.empty((30, 0)), np.arange(30))
    assert difference.estimate / difference.standard_error == pytest.approx(
        stats.ttest_ind(y[first], y[~first], equal_var=False)[0]
    )
    # Imbens and Kolesár (2016), for 3 treated and 27 controls.
    assert difference.degrees_of_freedom == pytest.approx(30**2 * 2 * 26 / (3**2 * 2 + 27**2 * 26))


def test_each_permutation_is_a_refit():
    y, term, covariates, _ = simulate_data(1)
    difference = estimate_permuted_difference(y, term, covariates, 20, seed=3)
    refits = [
        sm.OLS(y, np.column_stack([labels, np.ones(60), covariates])).fit(cov_type="HC2").tvalues[0]
        for labels in next(generate_permutations(term.astype(float), 20, 3))
    ]
    np.testing.assert_allclose(difference.null_draws, refits)


@given(st.integers(0, 1000), st.floats(-2, 2), st.sampled_from([0.01, 0.05, 0.1]))
def test_the_interval_the_p_and_the_equivalence_test_agree(seed, effect, alpha):
    y, term, covariates, _ = simulate_data(seed)
    difference = estimate_permuted_difference(y + effect * term, term, covariates, 399, seed)
    low, high = difference.compute_interval(alpha)
    assert (difference.p < alpha) == (not low <= 0 <= high)
    assert difference.compute_within_bound_p(abs(difference.estimate)) > 0.35
    assert difference.compute_within_bound_p(2 * max(-low, high)) < 0.1


def test_what_cannot_be_estimated_is_none():
    y, term, covariates, cluster = simulate_data(2)
    assert estimate_clustered_difference(y, term, np.column_stack([covariates, ~term]), cluster) is None
    assert estimate_clustered_difference(y, cluster == 0, np.empty((60, 0)), cluster) is None
    assert estimate_clustered_difference(np.ones(60), term, covariates, cluster) is None


def test_a_level_with_one_row_leaves_the_others_errors_finite():
    y, term, covariates, _ = simulate_data(3)
    coefficients = fit_coefficients(
        y, {"alone": np.arange(60) == 0, "x": covariates[:, 0], "term": term}, 0.05
    )
    expected = sm.OLS(y[1:], np.column_stack([np.ones(60), covariates[:, 0], term])[1:]).fit(cov_type="HC3")
    assert [row["p"] for row in coefficients] == pytest.approx(expected.pvalues)


def test_the_bootstrap_interval_is_near_welchs():
    first, second = np.random.default_rng(0).normal(size=(2, 200))
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert compute_difference_interval(first, second, 4000, 0, 0.05) == pytest.approx(tuple(welch), abs=0.012)
