"""The bootstrap and simulation studies."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mest
from tests.models import logit, logit_logpdf, mean, ols, regress, simulated

SKEWED = np.random.default_rng(0).lognormal(size=60)


@pytest.mark.parametrize("chunk_size", [None, 64, 700])
def test_replicates_equal_separate_fits_on_the_same_draws(chunk_size):
    data = simulated(logit, 150)
    found = mest.fit(logit, data, np.zeros(3), chunk_size=chunk_size).bootstrap(70, seed=3)
    rng = np.random.default_rng(3)
    for replicate in found.replicates:
        rows = rng.integers(150, size=150)
        expected = mest.fit(
            logit, {name: column[rows] for name, column in data.items()}, np.zeros(3)
        )
        assert_allclose(replicate, expected.vector, rtol=1e-9)
    assert_allclose(found.cov, np.cov(found.replicates.T))
    assert_allclose(found.conf_int(0.9), np.quantile(found.replicates, [0.05, 0.95], axis=0).T)


@pytest.mark.parametrize("scheme", ["resample", "exponential"])
def test_bca_agrees_with_scipy(scheme):
    found = mest.fit(mean, SKEWED, 0).bootstrap(20_000, seed=0, scheme=scheme)
    peer = stats.bootstrap([SKEWED], np.mean, n_resamples=40_000, rng=0)
    assert_allclose(
        found.conf_int(method="bca")[0], peer.confidence_interval, atol=0.12 * peer.standard_error
    )
    assert_allclose(
        found.delta(jnp.log).conf_int(method="bca"), np.log(found.conf_int(method="bca")), atol=1e-6
    )


@pytest.mark.parametrize("scheme", ["resample", "exponential"])
def test_the_bootstrap_follows_the_fits_clusters_weights_and_counts(scheme):
    rng, site = np.random.default_rng(0), np.arange(600) // 6
    values = rng.normal(size=100)[site] + rng.normal(size=600)
    options = {"weights": 1 + site % 2, "freq": np.arange(600) % 3}
    for cov in ("HC0", mest.Cluster(site, "CR0")):
        fit = mest.fit(mean, values, 0, cov=cov, **options)
        assert fit.bootstrap(3000, seed=1, scheme=scheme).se == pytest.approx(fit.se, rel=0.05)
    by_option = fit.with_cov("HC0").bootstrap(50, 1, by=site)
    assert_allclose(by_option.replicates, fit.bootstrap(50, 1).replicates)
    with pytest.raises(mest.OptionError, match="ignore this fit's design"):
        fit.with_cov(mest.HAC(3)).bootstrap(50)


def test_failed_replicates_are_counted_and_reported():
    fit = regress(ols, SKEWED, np.arange(60) < 2)
    with pytest.warns(mest.MestWarning, match="of 200 bootstrap replicates had no root"):
        found = fit.bootstrap(200, seed=0)
    rng = np.random.default_rng(0)
    assert found.failed == sum((rng.integers(60, size=60) >= 2).all() for _ in range(200)) > 0
    assert f"{found.failed} replicates had no root" in str(found)
    assert fit.bootstrap(200, seed=0, scheme="exponential").failed == 0


def test_separated_replicates_fail_and_never_count():
    outcomes, group = np.r_[1, 1, 1, 0, np.arange(40) % 2], np.arange(44) < 4
    with pytest.warns(mest.MestWarning, match="had no root"):
        found = regress(logit, outcomes, group).bootstrap(40, seed=2)
    assert np.abs(found.replicates).max() < 4


def test_a_median_can_be_bootstrapped():
    found = mest.fit(lambda r, t: 0.5 - (r <= t), SKEWED[:59], 1).bootstrap(20, seed=0)
    rng = np.random.default_rng(0)
    assert_allclose(
        found.replicates[:, 0], [np.median(SKEWED[rng.integers(59, size=59)]) for _ in range(20)]
    )


def test_a_bootstrap_is_seeded_and_pickles():
    fit = mest.fit(mean, SKEWED, 0)
    found = fit.bootstrap(100)
    seed = int(str(found).split("Seed ")[1].split(".")[0])
    loaded = pickle.loads(pickle.dumps(fit.bootstrap(100, seed)))
    assert_allclose(loaded.conf_int(method="bca"), found.conf_int(method="bca"))
    assert str(loaded) == str(found)


@pytest.mark.parametrize("cov", ["model", "HC3", mest.Cluster("site")])
def test_a_batched_study_equals_a_loop(cov):
    buffer = np.ones((80, 2))

    def generate(rng):
        buffer[:, 1] = rng.normal(size=80) * (np.arange(80) < 8)
        return {
            "x": buffer,
            "y": rng.logistic(size=80) < 2 * buffer[:, 1],
            "site": np.arange(80) % 40,
        }

    init = [0, mest.within(0, -50, 50)]
    estimator = mest.Estimator(mest.mle, logit_logpdf, init, cov=cov)
    batched, looped = (
        mest.simulate(generate, e, [0, 2], 25, seed=0)
        for e in (estimator, lambda data: estimator(data))
    )
    assert batched.failed == looped.failed > 0
    for name in ("estimates", "se", "lower", "upper"):
        assert_allclose(getattr(batched, name), getattr(looped, name), rtol=1e-6)


def test_the_measures_of_a_study_are_those_of_a_normal_mean():
    estimator = mest.Estimator(mest.fit, lambda r, t: r - t["m"], {"m": 0}, cov="HC1")
    study = mest.simulate(
        lambda rng: rng.normal(0.1, 2, 16), estimator, {"m": 0}, 4000, seed=0, level=0.9
    )
    t, z = stats.nct(15, 0.2), stats.norm.ppf(0.95)
    expected = {
        "bias": 0.1,
        "variance": 0.25,
        "mse": 0.26,
        "mean_se": stats.chi(15).mean() / np.sqrt(60),
    }
    expected |= {"below": t.cdf(-z), "above": t.sf(z), "coverage": t.cdf(z) - t.cdf(-z)}
    frame = study.to_pandas().loc["m"]
    for name, value in expected.items():
        assert abs(frame[name] - value) < 3 * frame[f"{name}_mc_error"], name
    assert study.mc_error["bias"] == pytest.approx(0.5 / np.sqrt(4000), rel=0.05)
    assert "4,000 replicates" in str(study)
