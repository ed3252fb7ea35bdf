"""Each statistic against a published value, another library or a naive implementation."""

from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from statsmodels.stats import multivariate
from statsmodels.stats.oneway import anova_oneway
from statsmodels.stats.weightstats import DescrStatsW

from primafacie.stats import agreement, concentration, one_sample, resampling
from primafacie.stats.anova import GroupDispersion, run_welch_anova
from primafacie.stats.mixed import fit_random_intercept
from primafacie.stats.multiplicity import adjust_benjamini_hochberg, adjust_bonferroni


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample_with_missing(rng, *shape):
    return np.where(rng.random(shape) < 0.2, np.nan, rng.normal(0.1, 1, shape))


def drop_missing(column):
    return column[np.isfinite(column)]


def test_signed_rank_on_darwins_maize():
    heights = np.array([6, 8, 14, 16, 23, 24, 28, 29, 41, -48, 49, 56, 60, -67, 75.0])[:, None]
    assert one_sample.compute_signed_rank_p(heights)[0] == pytest.approx(0.04126, abs=1e-5)
    assert one_sample.compute_signed_rank_p(heights, "greater")[0] == pytest.approx(0.02063, abs=1e-5)


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=9))
def test_signed_rank_with_ties_and_zeros_counts_every_flip(votes):
    nonzero = np.array([vote for vote in votes if vote])
    ranks = stats.rankdata(np.abs(nonzero))
    sums = np.array([ranks @ signs for signs in product([-1, 1], repeat=len(ranks))])
    expected = np.mean(np.abs(sums) >= abs(ranks @ np.sign(nonzero)))
    # Values that differ only by floating-point error are still ties.
    perturbed = np.array([vote / 3 + index / 7 - index / 7 for index, vote in enumerate(votes)])
    assert one_sample.compute_signed_rank_p(perturbed[:, None])[0] == pytest.approx(expected)


@pytest.mark.parametrize("units", [30, 120])
def test_tests_of_columns_with_missing_values_match_those_of_each_column_alone(rng, units):
    values = sample_with_missing(rng, units, 5)
    columns = list(map(drop_missing, values.T))
    assert one_sample.compute_signed_rank_p(values) == pytest.approx(
        [stats.wilcoxon(c).pvalue for c in columns]
    )
    tost = [DescrStatsW(column).ttost_mean(-0.4, 0.4)[0] for column in columns]
    assert one_sample.compute_within_bound_p(values, 0.4) == pytest.approx(tost)


def test_no_equivalence_follows_from_values_that_do_not_vary():
    assert np.isnan(one_sample.compute_within_bound_p(np.zeros((8, 1)), 0.02)).all()


@given(st.floats(0.001, 0.5), st.floats(0.005, 0.1))
def test_the_required_unit_count_is_minimal(standard_deviation, half_width):
    [n] = one_sample.compute_required_unit_count(np.array([standard_deviation]), half_width, 0.05)
    fewer, enough = (stats.t.ppf(0.975, size - 1) * standard_deviation / np.sqrt(size) for size in (n - 1, n))
    assert enough <= half_width
    assert n == 2 or fewer > half_width


def test_corrections_on_the_example_of_benjamini_and_hochberg():
    p = [0.0001, 0.0004, 0.0019, 0.0095, 0.0201, 0.0278, 0.0298, 0.0344, 0.0459, 0.324, 0.4262, 0.5719]
    p = np.array([*p, 0.6528, 0.759, 1, np.nan])
    assert ((adjust_benjamini_hochberg(p) < 0.05).sum(), (adjust_bonferroni(p) < 0.05).sum()) == (4, 3)


def test_bootstrap_means_are_those_of_the_units_drawn(rng):
    values = sample_with_missing(rng, 25, 4)
    [weights] = resampling.generate_bootstrap_weights(25, 50, seed=3)
    looped = [np.nanmean(values.repeat(row.astype(int), axis=0), axis=0) for row in weights]
    assert resampling.compute_bootstrap_means(values, 50, seed=3) == pytest.approx(np.array(looped))


def test_the_interval_of_a_large_sample_is_scipys(rng):
    values = rng.exponential(size=400)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=rng).confidence_interval
    assert one_sample.compute_mean_interval(values[:, None], 10_000, 0, 0.05)[:, 0] == pytest.approx(
        expected, abs=0.005
    )


def test_welch_anova_skips_a_group_without_data(rng):
    groups = [
        sample_with_missing(rng, size, 2) * standard_deviation
        for size, standard_deviation in ((12, 1), (30, 3), (20, 0.5))
    ]
    groups[1][:, 1] = np.nan
    for column, f, p in zip(range(2), *run_welch_anova(groups), strict=True):
        expected = anova_oneway([kept for group in groups if len(kept := drop_missing(group[:, column]))])
        assert (f, p) == pytest.approx((expected.statistic, expected.pvalue))


def test_group_dispersion_against_scipys_permutation_test(rng):
    groups = [rng.normal(centre, 1, (size, 1)) for centre, size in ((0, 10), (0.5, 15), (0.8, 12))]
    actual = GroupDispersion(groups, 20_000, 0).estimate_average(np.ones(1), 0.05)
    expected = stats.permutation_test(
        [group[:, 0] for group in groups],
        lambda *samples, axis: np.std([sample.mean(axis) for sample in samples], axis=0, ddof=1),
        alternative="greater",
        rng=rng,
    )
    assert actual.estimate == pytest.approx(expected.statistic)
    assert (actual.p, actual.null_value) == pytest.approx(
        (expected.pvalue, expected.null_distribution.mean()), abs=0.015
    )


def test_agreement_on_the_ratings_of_shrout_and_fleiss():
    ratings = np.array(
        [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7.0]]
    ).T
    assert agreement.compute_icc_2_1(ratings) == pytest.approx(0.29, abs=0.005)
    assert agreement.compute_kendall_w(ratings) == pytest.approx(
        stats.friedmanchisquare(*ratings.T).statistic / (4 * 5)
    )
    x, y = ratings[0], ratings[3]
    assert agreement.compute_correlation(*agreement.rank_scores(ratings[[0, 3]])) == pytest.approx(
        stats.spearmanr(x, y)[0]
    )
    line = stats.linregress(x, -y)
    assert (agreement.compute_slope(x, -y), agreement.compute_correlation(x, -y)) == pytest.approx(
        (line.slope, line.rvalue)
    )


def test_34_normal_effects_give_k_18():
    ks = concentration.count_items_to_reach(concentration.sample_null_magnitudes(34, 20_000, 0), 0.8)
    assert np.quantile(ks, [0.025, 0.5, 0.975]).tolist() == [15, 18, 20]
    assert concentration.count_items_to_reach(np.array([1, 5, 1, 3.0]), 0.8) == 2


def test_the_random_intercept_model_is_statsmodels(rng):
    design = np.column_stack([np.ones(8), rng.normal(size=(8, 3))])
    outcome = sample_with_missing(rng, 30, 8) + rng.normal(size=(30, 1)) + design @ [1, 0.3, 0, -0.2]
    is_present, values = np.isfinite(outcome), np.nan_to_num(outcome)
    actual = fit_random_intercept(design, is_present.astype(float), values, (values**2).sum())
    unit, cell = np.nonzero(is_present)
    expected = sm.MixedLM(outcome[is_present], design[cell], unit).fit(reml=True, gtol=1e-8)
    assert actual.coefficients == pytest.approx(expected.fe_params, abs=1e-5)
    assert (actual.unit_variance, actual.residual_variance) == pytest.approx(
        (expected.cov_re[0, 0], expected.scale), 1e-3
    )

    # Once the rows are whitened it is least squares, whose sums of squares and clustered errors are known.
    covariance = np.eye(len(unit)) + actual.unit_variance / actual.residual_variance * (unit[:, None] == unit)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    y, x = whiten @ outcome[is_present], whiten @ design[cell]
    full = sm.OLS(y, x).fit()
    assert actual.compute_partial_eta_squared(slice(1, 3)) == pytest.approx(
        1 - full.ssr / sm.OLS(y, x[:, [0, 3]]).fit().ssr
    )
    solve = np.linalg.pinv(x)
    rest, members = np.eye(len(y)) - x @ solve, [unit == index for index in range(30)]
    g = np.array([solve[:, m] @ linalg.inv(linalg.sqrtm(rest[np.ix_(m, m)])) @ rest[m] for m in members])
    assert actual.errors.covariance == pytest.approx((g @ y).T @ (g @ y))
    # Tipton and Pustejovsky (2015): the Wishart distribution with the same total variance.
    p = linalg.inv(linalg.sqrtm((solve @ solve.T)[1:3, 1:3])) @ g[:, 1:3]
    inner = np.einsum("isn,jtn->ijst", p, p)
    variance = np.einsum("ijst,ijts", inner, inner) + np.einsum("ijss,ijtt", inner, inner)
    assert actual.errors.compute_degrees_of_freedom(np.eye(4)[1:3]) == pytest.approx(2 * 3 / variance)


def test_a_term_has_no_test_where_fewer_units_move_than_it_has_contrasts(rng):
    design = np.column_stack([np.ones(20), np.eye(5)[:, 1:].repeat(4, axis=0)])
    for _ in range(50):
        outcome = np.zeros((8, 20))
        outcome[:3] = rng.integers(-2, 3, (3, 20)) / 12
        fit = fit_random_intercept(design, np.ones((8, 20)), outcome, (outcome**2).sum())
        assert np.isnan(fit.test_term(slice(1, 5))).all()
        assert 0 <= fit.compute_partial_eta_squared(slice(1, 5)) < 1


def test_a_ratio_that_rests_on_a_few_units_is_open_on_their_side(rng):
    one, every = np.eye(20)[:, :1], rng.uniform(0.5, 1, (20, 1))
    np.testing.assert_allclose(one_sample.estimate_ratio_of_means(3 * one, one, 0.05)[:, 0], [3, 0, np.nan])
    np.testing.assert_allclose(one_sample.estimate_ratio_of_means(0 * one, every, 0.05)[:, 0], [0, 0, np.nan])
    ratio, low, high = one_sample.estimate_ratio_of_means(
        np.hstack([every, one]), np.hstack([one, every]), 0.05
    )
    assert 0 < low[0] < ratio[0]
    assert np.isnan(high[0])
    assert 0 == low[1] < ratio[1] < high[1]


def test_the_interval_of_a_ratio_is_that_of_leaving_each_unit_out(rng):
    pairs = rng.uniform(0.1, 1, (2, 12))
    left_out = np.log([np.divide(*np.delete(pairs, unit, axis=1).mean(axis=1)) for unit in range(12)])
    expected = stats.t.interval(
        0.95, 11, np.log(np.divide(*pairs.mean(axis=1))), np.sqrt(11 * left_out.var())
    )
    with_missing_unit = np.pad(pairs, [(0, 0), (0, 1)], constant_values=np.nan)[..., None]
    np.testing.assert_allclose(
        one_sample.estimate_ratio_of_means(*with_missing_unit, 0.05)[1:, 0], np.exp(expected)
    )


@pytest.mark.parametrize("fractions", [(0.02, 1), (1, 0.02), (0.02, 0.02), (1, 1)])
def test_the_interval_of_a_ratio_covers_the_truth_where_ten_skewed_units_carry_a_mean(rng, fractions):
    sizes, others = (rng.lognormal(size=(500, 4000)) * (rng.random((500, 4000)) < s) for s in fractions)
    _, low, high = one_sample.estimate_ratio_of_means(sizes, others, 0.05)
    truth = fractions[0] / fractions[1]
    assert 0.93 <= 1 - ((low > truth) | (high < truth)).mean() <= 0.97


def test_the_interval_of_a_ratio_of_eight_skewed_units_covers_what_the_manual_says(rng):
    _, low, high = one_sample.estimate_ratio_of_means(*rng.lognormal(size=(2, 8, 20_000)), 0.05)
    assert ((low < 1) & (high > 1)).mean() == pytest.approx(0.93, abs=0.01)


def test_with_complete_data_the_mixed_model_gives_hotellings_test_and_students_interval(rng):
    outcome = rng.normal(size=(12, 3)) + rng.normal(size=(12, 1)) + [0, 0.5, 1]
    design = np.column_stack([np.ones(3), np.eye(3)[:, 1:]])
    actual = fit_random_intercept(design, np.ones((12, 3)), outcome, (outcome**2).sum())
    differences = outcome[:, 1:] - outcome[:, :1]
    hotelling = multivariate.test_mvmean(differences)
    assert actual.test_term(slice(1, 3)) == pytest.approx((hotelling.statistic, hotelling.pvalue))
    assert actual.estimate_contrast(slice(1, 3), np.array([0, 1]), 0.05)[1:] == pytest.approx(
        stats.ttest_1samp(differences[:, 1], 0).confidence_interval()
    )
