"""Survival equations, against statsmodels, delicatessen and closed forms."""

import delicatessen.estimating_equations as ee
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import mest
from mest import equations as eq
from tests.test_equations import same_as_delicatessen
from tests.trial import DF, X


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_with_strata_entry_and_offset_equals_statsmodels(ties):
    data = DF.assign(entry=np.floor(DF["entry"]) + 0.5, group=DF["stage"].astype(str))
    formula = "Surv(entry, month, event) ~ age + strata(group) + sex + offset(w)"
    fit = mest.fit(eq.cox(formula, ties), data.sample(frac=1, random_state=0), cov="model")
    peer = sm.PHReg(
        data["month"], X[:, 1:], data["event"], data["entry"], data["stage"], data["w"], ties
    ).fit()
    assert_allclose([fit.params, fit.se], [peer.params, peer.bse], rtol=1e-7)
    assert fit.lr_test({"sex": 0}).statistic == pytest.approx(
        fit.wald_test({"sex": 0}).statistic, rel=0.05
    )


@pytest.mark.parametrize(
    "model",
    [eq.cox("Surv(month, event) ~ age + sex"), eq.kaplan_meier("Surv(month, event) ~ sex", [3, 8])],
)
def test_freq_equals_repeated_rows_and_the_bootstrap_refits(model):
    freq = DF.index % 3
    fit, expected = mest.fit(model, DF, freq=freq), mest.fit(model, DF.loc[DF.index.repeat(freq)])
    assert_allclose([fit.params, fit.se], [expected.params, expected.se])
    rows = np.random.default_rng(4).integers(600, size=600)
    replicate = mest.fit(model, DF).bootstrap(3, seed=4).replicates[0]
    assert_allclose(replicate, mest.fit(model, DF.iloc[rows]).params)


def test_cox_leverage_corrections_are_near_the_jackknife():
    fit = mest.fit(eq.cox("Surv(time, event) ~ age + sex"), DF)
    exact, one_step = (fit.with_cov(mest.Cluster("site", kind)).se for kind in ("jackknife", "CR3"))
    assert_allclose(one_step, exact, rtol=0.03)
    assert (fit.with_cov("HC3").se > fit.se).all()


def test_a_monotone_partial_likelihood_is_an_error():
    with pytest.raises(mest.MestError, match="'first'"):
        mest.fit(eq.cox("Surv(time, event) ~ age + first"), DF.assign(first=DF["time"] < 1))


def test_cox_survival_curves_equal_breslows_estimator():
    fit = mest.fit(eq.cox("Surv(time, event) ~ age + sex", "breslow", times=[2, 6]), DF)
    risk = np.exp(X[:, 1:] @ fit.vector[:2])
    jumps = DF["event"] / np.array([risk[DF["time"] >= t].sum() for t in DF["time"]])
    expected = np.exp(-np.outer(risk[:3], [jumps[DF["time"] <= t].sum() for t in (2, 6)]))
    curves = fit.predict(DF[:3])
    assert_allclose(curves.params, expected)
    bands = curves.conf_int(method="sup-t")
    assert (bands[:, 0] > 0).all() and (bands[:, 1] < 1).all()
    assert_allclose(fit.bootstrap(400, seed=0).se, fit.se, rtol=0.12)


def test_kaplan_meier_has_greenwoods_errors():
    data = DF.assign(arm=np.where(DF["a"], "new", "old"))
    fit = mest.fit(eq.kaplan_meier("Surv(month, event) ~ arm", [2, 5.5, 12]), data)
    assert fit.names[:2] == ["arm=new:S(2)", "arm=new:S(5.5)"]
    for k, (_, arm) in enumerate(data.groupby("arm")):
        peer = sm.SurvfuncRight(arm["month"], arm["event"])
        at = np.searchsorted(peer.surv_times, [2, 5.5, 12], side="right") - 1
        assert_allclose(
            [fit.params[3 * k :][:3], fit.se[3 * k :][:3]],
            [peer.surv_prob[at], peer.surv_prob_se[at]],
        )
    delayed = mest.fit(eq.kaplan_meier("Surv(entry, time, event) ~ 1"), DF)
    peer = sm.SurvfuncRight(DF["time"], DF["event"], entry=DF["entry"])
    assert len(delayed.names) == 20
    assert np.abs(delayed.params[:, None] - peer.surv_prob).min(axis=1).max() < 1e-12


def test_without_censoring_the_restricted_mean_is_a_mean():
    data = DF.assign(event=1)
    for horizon in (7, 100):
        fit = mest.fit(eq.restricted_mean("Surv(month, event) ~ sex", horizon), data)
        capped = data["month"].clip(upper=horizon).groupby(data["sex"])
        assert_allclose([fit.params, fit.se], [capped.mean(), capped.sem(ddof=0)])


@pytest.mark.parametrize("distribution", ["exponential", "weibull", "gompertz"])
def test_parametric_hazards_equal_delicatessen(distribution):
    fit = mest.fit(eq.hazard("Surv(time, event) ~ 1", distribution), DF)
    natural = fit.delta(
        lambda t: jnp.where(
            jnp.arange(len(t)) < (1 if distribution == "gompertz" else 2), jnp.exp(t), t
        )
    )
    same_as_delicatessen(
        natural, lambda t: ee.ee_survival_model(t, DF["time"], DF["event"], distribution)
    )


@pytest.mark.parametrize(
    ("distribution", "law"),
    [
        ("exponential", lambda scale, _: stats.expon(scale=scale)),
        ("weibull", lambda scale, sigma: stats.weibull_min(1 / sigma, scale=scale)),
        ("lognormal", lambda scale, sigma: stats.lognorm(sigma, scale=scale)),
        ("loglogistic", lambda scale, sigma: stats.fisk(1 / sigma, scale=scale)),
    ],
)
def test_aft_models_with_delayed_entry_maximise_scipys_likelihood(distribution, law):
    fit = mest.fit(eq.aft("Surv(entry, time, event) ~ age + sex", distribution), DF)

    def loglik(t):
        fitted = law(np.exp(X @ t[:3]), np.exp(t[-1]))
        terms = np.where(DF["event"], fitted.logpdf(DF["time"]), fitted.logsf(DF["time"]))
        return (terms - fitted.logsf(DF["entry"])).sum()

    assert fit.loglik == pytest.approx(loglik(fit.vector))
    assert_allclose(
        optimize.approx_fprime(
            np.zeros(len(fit.se)), lambda u: loglik(fit.vector + u * fit.se), 1e-6
        ),
        0,
        atol=1e-4,
    )
    expected = law(np.exp(X[0] @ fit.vector[:3]), np.exp(fit.vector[-1])).sf([1, 9])
    assert_allclose(fit.predict(DF[:1], times=[1, 9]).params[0], expected)


@pytest.mark.parametrize(
    ("baseline", "long_form"), [(None, "0 + C(t)"), ("t + I(t**2)", "t + I(t**2)")]
)
def test_pooled_logistic_equals_the_glm_on_person_periods(baseline, long_form):
    data = DF.assign(event=DF["event"] * (DF["month"] <= 10), month=DF["month"].clip(upper=10))
    long = data.loc[data.index.repeat(data["month"])].rename_axis("id").reset_index()
    long["t"] = long.groupby("id").cumcount() + 1
    long["now"] = long["event"] * (long["t"] == long["month"])
    peer = sm.GLM.from_formula(
        f"now ~ {long_form} + age + sex", long, family=sm.families.Binomial()
    )
    peer = peer.fit(
        cov_type="cluster", cov_kwds={"groups": long["id"], "use_correction": False}, tol=1e-13
    )
    fit = mest.fit(eq.pooled_logistic("Surv(month, event) ~ age + sex", baseline), data)
    assert_allclose([fit.params[:2], fit.se[:2]], [peer.params[-2:], peer.bse[-2:]], rtol=1e-6)
    first = long[long["id"] == data["month"].idxmax()]
    assert_allclose(
        fit.predict(first[:1], times=[3, 10]).params[0],
        np.cumprod(1 - peer.predict(first)).iloc[[2, 9]],
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eq.cox("time ~ age"), "must begin with Surv"),
        (lambda: eq.cox("Surv(time, stage) ~ age"), "must be 1, or 0 if censored"),
        (lambda: eq.cox("Surv(time, entry, event) ~ age"), "entry in"),
        (lambda: eq.cox("Surv(time, event) ~ 1"), "needs a covariate"),
        (lambda: eq.aft("Surv(entry, event) ~ age"), "must be positive"),
        (lambda: eq.restricted_mean("Surv(time, died) ~ 1", 99), "follow-up ends at"),
    ],
)
def test_bad_survival_models_are_explained(make, message):
    with pytest.raises(mest.MestError, match=message):
        mest.fit(make(), DF.assign(died=DF["time"] < 5))
