"""Covariances against brute force, and what must not change them."""

import datetime
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose

import mest
from mest import HAC, Cluster, Survey
from tests.models import logit, logit_logpdf, mean, ols, poisson, poisson_logpdf, simulated

N = 240
rng = np.random.default_rng(5)
DATA = {
    **simulated(poisson, N),
    "site": np.sort(rng.choice(24, N, p=np.arange(4, 28) / 372)),
    "year": rng.integers(30, size=N),
    "day": rng.permutation(N),
    "w": rng.uniform(0.5, 2, N),
}
DATA["stratum"] = DATA["site"] % 3
EVERY_KIND = [
    *("HC0", "HC1", "HC2", "HC3", "HC4", "HC4m", "HC5"),
    *(Cluster("site", kind) for kind in ("CR0", "CR1", "CR1S", "CR2", "CR3", "FG", "jackknife")),
    Cluster(["site", "year"]),
    Cluster(["site", "year"], "CR3"),
    HAC(time="day"),
    HAC(3, "parzen", "year"),
    HAC(kernel="quadratic_spectral", time="day", prewhiten=True),
    HAC(2, time="year", panel="site"),
    Survey("stratum", "site"),
    Survey("stratum"),
]


def test_row_order_units_signs_and_chunk_size_change_no_covariance():
    order, units = rng.permutation(N), np.array([1e-6, -1e4, 3])
    changed = {name: column[order] for name, column in DATA.items()}
    changed["x"] = changed["x"] * units
    fit = mest.fit(poisson, DATA, np.zeros(3), weights="w")
    other = mest.fit(lambda r, b: -poisson(r, b), changed, np.zeros(3), weights="w", chunk_size=50)
    for cov in EVERY_KIND:
        first, second = fit.with_cov(cov), other.with_cov(cov)
        assert_allclose(second.cov * np.outer(units, units), first.cov, 1e-7, err_msg=str(cov))
        assert_allclose(second.df, first.df, 1e-7)


def test_freq_equals_repeated_rows_under_every_covariance():
    freq = np.arange(N) % 4
    repeated = {name: np.repeat(column, freq, axis=0) for name, column in DATA.items()}
    fit = mest.fit(poisson, DATA, np.zeros(3), weights="w", freq=freq)
    expected = mest.fit(poisson, repeated, np.zeros(3), weights="w")
    for cov in [*EVERY_KIND, HAC(4), HAC(2, panel="site")]:
        assert_allclose(fit.with_cov(cov).cov, expected.with_cov(cov).cov, 1e-7, err_msg=str(cov))
        assert_allclose(fit.with_cov(cov).df, expected.with_cov(cov).df, 1e-7)


def stack(row, t):
    """A stack, whose bread is neither symmetric nor cut."""
    mu = jnp.exp(row["x"][:2] @ t[:2])
    return jnp.hstack([row["x"][:2] * (row["y"] - mu), row["y"] * row["x"][2] / mu - t[2] * t[0]])


@pytest.mark.parametrize("psi", [poisson, stack])
def test_cluster_corrections_equal_their_formulas(psi):
    fit = mest.fit(psi, DATA, np.ones(3))
    scores, slopes = (
        np.asarray(jax.vmap(f, (0, None))(DATA, fit.vector)) for f in (psi, jax.jacfwd(psi, 1))
    )
    inverse = np.linalg.inv(-slopes.sum(axis=0))
    adjust = {
        "CR2": lambda h, u: np.linalg.solve(scipy.linalg.sqrtm(np.eye(3) - h).real, u),
        "CR3": lambda h, u: np.linalg.solve(np.eye(3) - h, u),
        "FG": lambda h, u: u / np.sqrt(1 - np.minimum(0.75, np.diag(h))),
    }
    members = [DATA["site"] == g for g in np.unique(DATA["site"])]
    for kind, formula in adjust.items():
        v = np.array(
            [formula(-slopes[m].sum(axis=0) @ inverse, scores[m].sum(axis=0)) for m in members]
        )
        assert_allclose(
            fit.with_cov(Cluster("site", kind)).cov, inverse @ v.T @ v @ inverse.T, 1e-7
        )
    v = scores / (1 + np.trace(slopes @ inverse, axis1=1, axis2=2))[:, None]
    assert_allclose(fit.with_cov("HC3").cov, inverse @ v.T @ v @ inverse.T, 1e-7)


def test_cr2_has_the_degrees_of_freedom_of_bell_and_mccaffrey():
    x, fit = DATA["x"], mest.fit(ols, DATA, np.zeros(3), cov=Cluster("site", "CR2"))
    residual_maker = np.eye(N) - x @ np.linalg.pinv(x)

    def df(contrast):
        columns = []
        for m in (DATA["site"] == g for g in np.unique(DATA["site"])):
            root = scipy.linalg.sqrtm(residual_maker[np.ix_(m, m)])
            columns.append(
                residual_maker[:, m] @ np.linalg.solve(root, np.linalg.pinv(x).T[m] @ contrast)
            )
        values = np.linalg.eigvalsh(np.array(columns) @ np.array(columns).T)
        return values.sum() ** 2 / (values**2).sum()

    assert_allclose(fit.df, [df(contrast) for contrast in np.eye(3)])
    assert_allclose(fit.delta(lambda b: b[1] - 2 * b[2]).df, df([0, 1, -2]))
    assert f"{fit.df[1]:.1f}" in str(fit)
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


@pytest.mark.parametrize(
    "labels",
    [
        lambda g: [f"site {k}" for k in g],
        lambda g: g.astype(str),
        lambda g: g + 0.5,
        lambda g: 2**60 + g * 2**40,
        lambda g: (g * 10 - 120).astype(np.int8),
        lambda g: [(k % 2, k // 2) for k in g],
        lambda g: [k if k % 2 else str(k) for k in g.tolist()],
        lambda g: [datetime.date(2020, 1, 1 + k) for k in g],
        lambda g: pd.Series(g.astype("datetime64[D]")).dt.tz_localize("UTC"),
        lambda g: pd.Series(g.astype(str), dtype="category"),
        lambda g: pd.array(g, "Int64"),
        lambda g: pl.Series(g.astype(str)).cast(pl.Categorical),
        lambda g: pa.array(g.astype(str)).dictionary_encode(),
        lambda g: pd.DataFrame({"only": g}),
    ],
)
def test_cluster_labels_may_be_of_any_type(labels):
    fit = mest.fit(mean, DATA["y"], 0, cov=Cluster(labels(DATA["site"])))
    totals = pd.Series(DATA["y"] - DATA["y"].mean()).groupby(DATA["site"]).sum()
    assert fit.se == pytest.approx(np.sqrt((totals**2).sum() * 24 / 23) / N)
    assert (fit.df, fit.cov_details) == (23, {"clusters": [24]})
    assert "t on 23 df" in str(fit)


@pytest.mark.parametrize(("n", "lags"), [(50, 3), (5000, 40), (4500, 300)])
def test_hac_equals_the_sum_over_lags(n, lags):
    fit = mest.fit(ols, simulated(ols, n), np.zeros(3), cov=HAC(lags))
    z = fit.influence() / n
    half = z.T @ z / 2 + sum((1 - k / (lags + 1)) * z[k:].T @ z[:-k] for k in range(1, lags + 1))
    assert_allclose(fit.cov, half + half.T)


@pytest.mark.parametrize(
    "kernel", ["bartlett", "parzen", "quadratic_spectral", "tukey_hanning", "truncated"]
)
@pytest.mark.parametrize("prewhiten", [False, True])
def test_automatic_bandwidths_find_the_long_run_variance_of_an_ar1(kernel, prewhiten):
    from scipy.signal import lfilter

    series = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=50_000))
    fit = mest.fit(mean, series, 0, cov=HAC(kernel=kernel, prewhiten=prewhiten))
    assert fit.se * np.sqrt(50_000) == pytest.approx(1 / 0.4, rel=0.05)


def test_a_survey_domain_keeps_its_empty_psus():
    domain, design = DATA["site"] >= 5, Survey("stratum", "site")
    by_weight = mest.fit(lambda r, t: r["y"] - t, DATA, 0, weights=DATA["w"] * domain, cov=design)
    by_psi = mest.fit(
        lambda r, t: (r["site"] >= 5) * (r["y"] - t), DATA, 0, weights="w", cov=design
    )
    unseen = {**DATA, "y": np.where(domain, DATA["y"], np.nan)}
    dropped = mest.fit(lambda r, t: r["y"] - t, unseen, 0, weights="w", cov=design, missing="drop")
    assert_allclose([by_weight.se, dropped.se], by_psi.se)
    assert (by_weight.df, by_psi.df) == (19 - 3, 24 - 3)


def test_a_lonely_psu_is_refused_or_handled_as_asked():
    values, strata = np.array([1.0, 3, 4, 12]), ["a", "a", "a", "b"]
    fit = mest.fit(mean, values, 0)
    with pytest.raises(mest.DataError, match="stratum 'b' has only one"):
        fit.with_cov(Survey(strata))
    within = 3 * values[:3].var(ddof=1)
    assert fit.with_cov(Survey(strata, lonely="certainty")).se == pytest.approx(np.sqrt(within) / 4)
    assert fit.with_cov(Survey(strata, lonely="adjust")).se == pytest.approx(
        np.sqrt(within + 49) / 4
    )
    for fpc in ([6, 6, 6, 1], [0.5, 0.5, 0.5, 1]):
        assert fit.with_cov(Survey(strata, fpc=fpc)).se == pytest.approx(np.sqrt(within / 2) / 4)


def test_expected_information_of_a_probit_regression():
    data = simulated(logit)

    def logpdf(row, b):
        return jax.scipy.stats.norm.logcdf((2 * row["y"] - 1) * (row["x"] @ b))

    def sampler(rng, b):
        return {"x": data["x"], "y": rng.normal(size=300) < data["x"] @ b}

    fit = mest.mle(logpdf, data, np.zeros(3))
    eta, law = data["x"] @ fit.params, scipy.stats.norm
    expected = data["x"].T * (law.pdf(eta) ** 2 / law.cdf(eta) / law.sf(eta)) @ data["x"]
    assert_allclose(fit.information(mest.Expected([0, 1], column="y")), expected)
    assert_allclose(
        fit.with_cov(mest.Expected(sampler=sampler)).se,
        np.diag(np.linalg.inv(expected)) ** 0.5,
        0.02,
    )
    assert_allclose(fit.information(), fit.bread * 300)
    assert_allclose(fit.information("empirical"), fit.meat * 300)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "CR1", "needs the clusters"),
        (lambda: Cluster("site", "CR4"), "kind='CR4'"),
        (lambda: Cluster("sight"), "Did you mean 'site'"),
        (lambda: Cluster(np.arange(7)), "240 rows, but cluster has 7"),
        (lambda: Cluster([1, 2] * 7), "240 rows, but cluster has 14"),
        (lambda: HAC(-1), "zero or more"),
        (lambda: HAC(2, bandwidth=3), "not both"),
        (lambda: HAC(kernel="triangle"), "kernel='triangle'"),
        (lambda: HAC(2, time=DATA["day"].astype(str)), "time holds text"),
        (lambda: HAC(panel="site"), "needs lags"),
        (lambda: Survey(fpc=np.full(N, 100)), "smaller than the number"),
        (lambda: Survey(fpc=DATA["day"] + 1000), "varies within a stratum"),
        (lambda: mest.Expected(np.arange(3), column="y"), "add up to 0.*not 1"),
        (lambda: mest.Expected(np.arange(3), column="z"), "column 'z', which logpdf does not read"),
        (lambda: mest.Expected(), "either support"),
    ],
)
def test_a_bad_covariance_is_explained(make, message):
    with pytest.raises(mest.MestError, match=message):
        mest.mle(poisson_logpdf, DATA, np.zeros(3), cov=make())


def test_likelihood_inference_is_refused_under_clusters():
    fit = mest.mle(logit_logpdf, simulated(logit), np.zeros(3), cov=Cluster(np.arange(300) // 5))
    for call in (
        lambda: fit.with_cov("model"),
        lambda: fit.lr_test({1: 0}),
        lambda: fit.conf_int(method="profile"),
    ):
        with pytest.raises(mest.OptionError, match="not independent"):
            call()


def test_a_stepped_psi_has_every_covariance():
    data = {**DATA, "y": DATA["y"] + np.random.default_rng(0).normal(size=N)}
    fit = mest.fit(lambda r, b: r["x"] * (0.5 - (r["y"] <= r["x"] @ b)), data, np.zeros(3))
    assert_allclose(fit.with_cov(Cluster("day", "CR0")).cov, fit.cov)
    for cov in ("HC3", Cluster("site", "CR2"), Cluster("site", "CR3"), HAC(2), Survey("stratum")):
        assert_allclose(fit.with_cov(cov).se, fit.se, rtol=0.35)
