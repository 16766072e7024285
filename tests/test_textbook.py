"""Worked results from likelihood theory, to the digits that textbooks show."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import expon, gamma, norm, poisson
from numpy.testing import assert_allclose

import mest

COIN = mest.Expected(support=[0, 1])


def bernoulli(row, p):
    return row * jnp.log(p) + (1 - row) * jnp.log1p(-p)


def test_bernoulli_and_its_log_odds():
    fit = mest.mle(bernoulli, np.arange(25) < 10, 0.5, cov="model")
    assert_allclose([fit.params, fit.se], [0.4, 0.09798], atol=5e-6)
    assert_allclose(fit.conf_int(), [[0.2080, 0.5920]], atol=5e-5)
    assert_allclose([fit.bread[0, 0], 1 / fit.cov[0, 0]], [4.1667, 104.17], rtol=5e-5)
    log_odds = fit.delta(lambda p: jnp.log(p / (1 - p)))
    assert_allclose([log_odds.params, log_odds.se], [-0.40547, 0.40825], atol=5e-6)
    assert_allclose(log_odds.conf_int(), [[-1.2056, 0.3947]], atol=5e-5)
    assert_allclose(log_odds.conf_int(transform=np.exp), [[0.2995, 1.4839]], atol=5e-5)


def test_wrong_model():
    fit = mest.mle(lambda r, mu: norm.logpdf(r, mu), 2.5 + np.tile([-2, 2], 20), 0)
    assert_allclose([fit.params, fit.bread[0, 0], fit.meat[0, 0]], [2.5, 1, 4])
    assert_allclose([fit.se, fit.with_cov("model").se], [0.3162, 0.1581], atol=5e-5)


def test_poisson_rate():
    fit = mest.mle(poisson.logpmf, [8] * 32 + [7] * 8, 1, cov="model")
    assert_allclose([fit.params, fit.se], [7.8, 0.442], atol=5e-4)
    assert_allclose(fit.conf_int(), [[6.93, 8.67]], atol=5e-3)
    none = fit.delta(lambda rate: jnp.exp(-rate))
    assert_allclose([none.params, none.se], [0.00041, 0.00018], atol=5e-6)


def test_overdispersion():
    counts = np.random.default_rng(0).negative_binomial(2, 1 / 4, 200_000)
    fit = mest.mle(poisson.logpmf, counts, 1)
    assert fit.se / fit.with_cov("model").se == pytest.approx(np.sqrt(4), rel=0.01)


@pytest.fixture(scope="module")
def coin():
    return mest.mle(bernoulli, np.arange(25) < 10, 0.5, cov="model")


@pytest.mark.parametrize(
    ("p", "wald", "ratio", "expected", "observed"),
    [(0.5, 1.0417, 1.0068, 1, 1), (0.3, 1.0417, 1.1291, 1.1905, 1)],
)
def test_three_tests(coin, p, wald, ratio, expected, observed):
    for null in ({"theta": p}, lambda t: t - p):
        scores = [coin.with_cov(cov).score_test(null) for cov in (COIN, "model", "opg", "HC0")]
        found = [test.statistic for test in (coin.wald_test(null), coin.lr_test(null), *scores)]
        assert_allclose(found, [wald, ratio, expected, observed, observed, observed], atol=5e-5)


def test_inverted_tests(coin):
    assert_allclose(coin.conf_int(method="profile"), [[0.22476, 0.59481]], atol=5e-6)
    assert_allclose(coin.with_cov(COIN).conf_int(method="score"), [[0.23403, 0.59261]], atol=5e-6)
    odds = coin.with_cov(COIN).delta(lambda p: p / (1 - p)).conf_int(method="score")
    assert_allclose(odds / (1 + odds), [[0.23403, 0.59261]], atol=5e-6)


def test_bucher():
    def log_odds_ratio(treated, control, n):
        data = {"arm": [1, 1, 0, 0], "y": [1, 0, 1, 0]}
        freq = [treated, n - treated, control, n - control]
        fit = mest.mle(
            lambda r, p: bernoulli(r["y"], mest.take(p, r["arm"])), data, [0.5, 0.5], freq=freq
        )
        return fit.delta(lambda p: jnp.diff(jnp.log(p / (1 - p)))[0])

    b, c = log_odds_ratio(20, 10, 50), log_odds_ratio(18, 15, 60)
    assert_allclose(
        [b.params, b.se**2, c.params, c.se**2], [0.9808, 0.20833, 0.2513, 0.16825], atol=5e-5
    )
    for indirect in (mest.bucher(b, c), mest.bucher(b, (c.params, c.se))):
        assert_allclose([indirect.params, indirect.se], [0.7295, 0.6137], atol=5e-5)
        assert_allclose(np.exp(indirect.conf_int()), [[0.62, 6.91]], atol=5e-3)


def on_log_grid():
    """The trapezoid rule in log y, which converges fast for a density on the positive line."""
    points = np.exp(np.arange(-40, 6, 0.05))
    return mest.Expected(points, weights=0.05 * points)


def test_information():
    def normal(row, t):
        return norm.logpdf(row, t[0], jnp.sqrt(t[1]))

    def exponential(row, rate):
        return expon.logpdf(row, scale=1 / rate)

    line = mest.Expected(np.arange(-30, 30, 0.1), weights=0.1)
    assert_allclose(mest.information(bernoulli, 0.4, COIN), [[1 / 0.24]])
    assert_allclose(
        mest.information(poisson.logpmf, 7.8, mest.Expected(np.arange(80))), [[1 / 7.8]]
    )
    assert_allclose(mest.information(exponential, 2, on_log_grid()), [[1 / 4]])
    assert_allclose(mest.information(normal, [1, 3], line), np.diag([1 / 3, 1 / 18]), atol=1e-12)
    drawn = mest.Expected(sampler=lambda rng, rate: rng.exponential(1 / rate, 1000))
    assert_allclose(mest.information(exponential, 2, drawn), [[1 / 4]], rtol=0.02)
    bound = mest.cramer_rao(exponential, 2, on_log_grid(), n=10)
    assert_allclose([bound.cov[0, 0], bound.delta(lambda rate: 1 / rate).se ** 2], [0.4, 0.025])


@pytest.mark.parametrize(("shape", "expected"), [(2, 0.575), (1, 0.388)])
def test_efficiency_of_moments_for_a_gamma_shape(shape, expected):
    def moments(y, t):
        mean = t["shape"] * t["scale"]
        return y - mean, (y - mean) ** 2 - mean * t["scale"]

    def logpdf(y, t):
        return gamma.logpdf(y, t["shape"], scale=t["scale"])

    found = mest.efficiency(moments, logpdf, {"shape": shape, "scale": 1.5}, on_log_grid())
    assert found["shape"] == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(("n", "mean", "variance"), [(10, 2.22, 0.617), (80, 2.025, 0.0526)])
def test_simulation_of_an_exponential_rate(n, mean, variance):
    estimator = mest.Estimator(mest.mle, lambda y, rate: jnp.log(rate) - rate * y, 1, cov="model")
    study = mest.simulate(lambda rng: rng.exponential(0.5, n), estimator, 2, 5000, seed=1)
    assert study.failed == 0
    assert abs(study.mean - mean) < 3 * study.mc_error["mean"]
    assert abs(study.variance - variance) < 3 * study.mc_error["variance"]
    assert abs(study.coverage - 0.955) < 3 * study.mc_error["coverage"]
    # The estimate is 2 n over a Gamma(n) variable, so each kind of miss has an exact chance.
    reach = 1.959964 * np.sqrt(n)
    assert abs(study.below - gamma.sf(n + reach, n)) < 3 * study.mc_error["below"]
    assert abs(study.above - gamma.cdf(n - reach, n)) < 3 * study.mc_error["above"]
