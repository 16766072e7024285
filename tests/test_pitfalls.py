"""Small inputs on which established packages give a wrong or missing answer."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mest
from tests.models import design, mean, ols, poisson, regress, simulated

pytestmark = pytest.mark.filterwarnings("ignore:there are too few clusters")

x, Y, y = np.arange(5.0), np.array([1.0, 3, 2, 5, 10]), np.array([1.0, 2, 3, 4, 10])
GROUPS = [0, 0, 1, 1, 2]


def test_large_units():
    assert_allclose(regress(ols, 1e5 * Y, 1e4 * x).params, [20000, 20])
    assert regress(ols, 1e6 * Y, x).se[0] == pytest.approx(809938, abs=0.5)


def test_errors_of_a_mean():
    errors = [mest.fit(mean, y, 0, cov=cov).se for cov in ("HC0", "HC1", "HC3")]
    assert_allclose(errors, [1.4142, 1.5811, 1.7678], atol=5e-5)


def test_only_clusters_with_rows_count():
    fit = mest.fit(mean, y, 0, cov=mest.Cluster(pd.Categorical(GROUPS, range(10))))
    assert (fit.se, fit.df) == (pytest.approx(1.9287, abs=5e-5), 2)


def test_a_zero_weight_is_no_observation():
    errors = [regress(ols, Y, x, weights=x < 4, cov=cov).se[1] for cov in ("HC0", "HC1")]
    assert_allclose(errors, [0.2379, 0.3365], atol=5e-5)


def test_poisson_corrections():
    assert regress(poisson, Y, x, cov="HC3").se[1] == pytest.approx(0.1637, abs=5e-5)
    pairs = mest.Cluster([0, 0, 1, 1, 2, 2], "CR3")
    assert regress(poisson, [*Y, 4], [*x, 1], cov=pairs).se[1] == pytest.approx(0.0349, abs=5e-5)
    counted = regress(poisson, y, x, freq=[1, 2, 3, 1, 2], cov=mest.Cluster(GROUPS, "CR0"))
    assert counted.se[1] == pytest.approx(0.029813, abs=5e-7)


def test_a_negative_two_way_variance_is_never_nan_or_a_silent_zero():
    grid = mest.Cluster([[0, 0, 1, 1], [0, 1, 0, 1]], "CR0")
    with pytest.raises(mest.DataError, match="variance"):
        mest.fit(mean, [1, -1, -1, 1], 0, cov=grid)
    with pytest.warns(mest.MestWarning, match="negative"):
        fit = mest.fit(mean, [1.2, -1, -1, 0.8], 0, cov=grid)
    assert fit.se == pytest.approx(np.sqrt(4 * 0.2**2) / 4)


def test_three_cluster_columns_equal_the_sum_over_related_pairs():
    data, ways = simulated(ols, 600), np.random.default_rng(1).integers(100, size=(3, 600))
    fit = mest.fit(ols, data, np.zeros(3), cov=mest.Cluster(list(ways), "CR0"))
    related = (ways[:, :, None] == ways[:, None, :]).any(axis=0)
    assert_allclose(fit.cov, fit.influence().T @ related @ fit.influence() / 600**2)


def test_the_whole_corrected_matrix_is_right():
    data = design(Y, x)
    inverse = np.linalg.inv(data["x"].T @ data["x"])
    h = np.diag(data["x"] @ inverse @ data["x"].T)
    scores = data["x"] * (Y - data["x"] @ inverse @ data["x"].T @ Y)[:, None]
    for power, name in itertools.product((1, 2), ("HC", "CR")):
        cov = f"HC{power + 1}" if name == "HC" else mest.Cluster(np.arange(5), f"CR{power + 1}")
        expected = inverse @ (scores.T / (1 - h) ** power) @ scores @ inverse
        assert_allclose(regress(ols, Y, x, cov=cov).cov, expected)


def test_the_covariance_at_a_given_theta_says_when_it_is_no_root():
    assert mest.fit(mean, y, 4, solver=mest.NoSolve(), cov="HC1").se == pytest.approx(np.sqrt(2.5))
    with pytest.warns(mest.MestWarning, match="no root"):
        fit = mest.fit(mean, y, 3, solver=mest.NoSolve())
    assert_allclose([fit.params, fit.se], [3, np.sqrt(((y - 3) ** 2).sum()) / 5])
    assert "no root" in str(fit)
    grid = np.linspace(0, 1, 401)
    assert mest.fit(
        lambda r, t: 0.5 - (r <= t), grid, 0.5, solver=mest.NoSolve()
    ).se == pytest.approx(0.025, rel=0.02)
