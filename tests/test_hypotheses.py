"""Tests, inverted intervals, bands and checks of the model, against brute force."""

import pickle

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest
from jax.scipy.stats import bernoulli, norm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import mest
from tests.models import logit, logit_logpdf, mean, ols, poisson, poisson_logpdf, simulated

matplotlib.use("agg")
DATA = simulated(poisson, 200)


@pytest.fixture(scope="module")
def fit():
    return mest.mle(poisson_logpdf, DATA, np.zeros(3))


def deviance(fit, theta):
    eta = DATA["x"] @ theta
    return 2 * (fit.loglik - stats.poisson.logpmf(DATA["y"], np.exp(eta)).sum())


def test_a_nonlinear_null_equals_the_reparametrised_model(fit):
    def embed(t):
        return np.array([t[0], t[1], -0.2 / t[0]])

    best = optimize.minimize(
        lambda t: deviance(fit, embed(t)), fit.vector[:2], method="Nelder-Mead", tol=1e-12
    )
    assert fit.lr_test(lambda b: b[0] * b[2] + 0.2).statistic == pytest.approx(best.fun, rel=1e-7)

    def product(row, t):
        return poisson_logpdf(row, jnp.array([t[0], t[1], t[2] / t[0]]))

    other = mest.mle(product, DATA, [1, 0, 0], cov="opg")
    expected = other.score_test({2: -0.2}).statistic
    for null in (lambda b: b[0] * b[2] + 0.2, lambda b: b[2] + 0.2 / b[0]):
        assert fit.with_cov("opg").score_test(null).statistic == pytest.approx(expected, rel=1e-7)
    assert_allclose(
        fit.delta(lambda b: b[0] * b[2]).conf_int(0.9, "profile"),
        other.conf_int(0.9, "profile")[2:],
    )


def test_the_score_test_uses_the_fits_meat():
    values, site = DATA["y"], np.arange(200) // 8
    fit = mest.fit(mean, values, 0, cov=mest.Cluster(site, "CR0"))
    totals = np.bincount(site, values - 1.5)
    assert fit.score_test({"theta": 1.5}).statistic == pytest.approx(
        totals.sum() ** 2 / (totals @ totals)
    )
    for limit in fit.conf_int(method="score")[0]:
        totals = np.bincount(site, values - limit)
        assert totals.sum() ** 2 / (totals @ totals) == pytest.approx(stats.chi2.ppf(0.95, 1))


def test_the_score_test_of_a_median_is_the_sign_test():
    values = np.random.default_rng(0).normal(size=101)
    fit = mest.fit(lambda r, t: 0.5 - (r <= t), values, 0)
    assert fit.score_test({"theta": 0.3}).statistic == pytest.approx(
        np.sign(values - 0.3).sum() ** 2 / 101
    )


def test_a_clustered_wald_test_agrees_with_its_t_interval(fit):
    clustered = fit.with_cov(mest.Cluster(np.arange(200) // 8))
    test = clustered.wald_test({1: clustered.conf_int()[1, 0]})
    assert (test.pvalue, test.denominator_df) == (pytest.approx(0.05), 24)


@pytest.mark.parametrize(
    ("method", "null", "message"),
    [
        ("wald_test", {"slope": 0}, "not a parameter"),
        ("wald_test", {}, "names no parameter"),
        ("wald_test", lambda b: [b[1], 2 * b[1]], "follow from the others"),
        ("lr_test", lambda b: [b[1], 2 * b[1]], "follow from the others"),
        ("lr_test", lambda b: b[1] ** 2 + 1, "cannot be met"),
        ("score_test", [0, 0, 0], "must map names to values"),
    ],
)
def test_a_bad_null_is_explained(fit, method, null, message):
    with pytest.raises(mest.MestError, match=message):
        getattr(fit, method)(null)


def test_profiles_respect_limits_and_fixed_parameters():
    values = np.array([1.0, 2, 3, 4, 10])
    init = {"mean": 0, "shift": 0, "sd": mest.positive(1)}
    fit = mest.mle(
        lambda r, t: norm.logpdf(r + t["shift"], t["mean"], t["sd"]),
        values,
        init,
        fixed={"shift": 0},
    )
    means, shifts, sds = fit.conf_int(method="profile")
    cutoff = stats.chi2.ppf(0.95, 1)
    assert_allclose(5 * np.log1p((means - 4) ** 2 / 10), cutoff)
    assert_allclose(5 * (10 / sds**2 - 1 - np.log(10 / sds**2)), cutoff)
    assert_allclose(shifts, 0)
    with pytest.raises(mest.OptionError, match="beyond its limit"):
        fit.lr_test({"sd": 0})


def test_a_profile_stops_at_an_undeclared_edge_of_the_domain():
    fit = mest.mle(bernoulli.logpmf, np.arange(12) < 1, 0.5)
    p = fit.conf_int(method="profile")[0]
    assert_allclose(2 * (fit.loglik - np.log(p) - 11 * np.log1p(-p)), stats.chi2.ppf(0.95, 1))


def test_an_interval_that_never_closes_says_so():
    with pytest.warns(mest.MestWarning, match="rejects no value"):
        assert_allclose(mest.fit(mean, [1, 2, 4], 0).conf_int(method="score"), [[-np.inf, np.inf]])


def test_a_profile_can_be_drawn():
    name = "$a_{$"
    fit = mest.mle(lambda r, t: norm.logpdf(r, t[name]), [1, 2, 4, 5], {name: 0})
    profile = fit.profile(name)
    assert_allclose(profile.statistic, 4 * (profile.values - 3) ** 2, atol=1e-9)
    assert_allclose(profile.limits, fit.with_cov("model").conf_int()[0])
    axes = pickle.loads(pickle.dumps(profile)).plot()
    axes.figure.canvas.draw()
    assert_allclose(axes.lines[0].get_ydata(), axes.lines[1].get_ydata(), atol=1e-9)
    assert fit.profile(lambda t: 2 * t[name]).limits == pytest.approx(2 * profile.limits)


def test_bands_cover_all_estimates_at_once():
    fit = mest.fit(ols, simulated(ols), np.zeros(3))
    curve = fit.delta(
        lambda b: b[0] + jnp.array([-1, 0, 0.5, 2]) * b[1] + jnp.array([0, 0, 1, 1]) * b[2]
    )
    critical = {
        m: np.diff(curve.conf_int(0.9, m))[:, 0] / curve.se / 2 for m in ("sup-t", "bonferroni")
    }
    draws = np.random.default_rng(1).multivariate_normal(np.zeros(4), curve.cov, 200_000)
    assert (np.abs(draws) <= critical["sup-t"] * curve.se).all(axis=1).mean() == pytest.approx(
        0.9, abs=0.004
    )
    assert_allclose(critical["bonferroni"], stats.norm.ppf(1 - 0.1 / 8))
    single = fit.delta(lambda b: b[1])
    assert_allclose(single.conf_int(method="sup-t"), single.conf_int())


def test_the_information_matrix_test_equals_whites_formula(fit):
    def gaps(b, row):
        score = jax.grad(poisson_logpdf, 1)(row, b)
        return (jax.hessian(poisson_logpdf, 1)(row, b) + jnp.outer(score, score))[
            np.triu_indices(3)
        ]

    moments, slopes = (jax.vmap(f, (None, 0))(fit.vector, DATA) for f in (gaps, jax.jacfwd(gaps)))
    corrected = moments + fit.influence() @ slopes.mean(axis=0).T
    expected = moments.sum(axis=0) @ np.linalg.solve(corrected.T @ corrected, moments.sum(axis=0))
    check = fit.check_model()
    assert (check.test.statistic, check.test.df) == (pytest.approx(float(expected)), 6)
    assert_allclose(check.ratio, fit.se / fit.with_cov("model").se)
    assert "Information-matrix test" in str(check)


def test_the_information_matrix_test_drops_redundant_moments_and_sees_overdispersion():
    rng = np.random.default_rng(0)
    normal = mest.mle(
        lambda r, t: norm.logpdf(r, t[0], t[1]), rng.normal(size=5000), [0, 1]
    ).information_test()
    assert (normal.df, normal.pvalue > 0.01) == (2, True)
    spread = {**DATA, "y": DATA["y"] * rng.integers(4, size=200)}
    assert mest.mle(poisson_logpdf, spread, np.zeros(3)).information_test().pvalue < 0.01


def test_only_a_likelihood_has_a_ratio_test():
    data = simulated(logit)
    with pytest.raises(mest.OptionError, match="only a psi"):
        mest.fit(logit, data, np.zeros(3)).lr_test({1: 0})
    loaded = pickle.loads(pickle.dumps(mest.mle(logit_logpdf, data, np.zeros(3))))
    assert loaded.wald_test({1: 0}).statistic == pytest.approx(
        (loaded.vector[1] / loaded.se[1]) ** 2
    )
    with pytest.raises(mest.DataError, match="needs the data"):
        loaded.lr_test({1: 0})
