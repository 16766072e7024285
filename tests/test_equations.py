"""The ready-made regressions and summaries, against statsmodels, delicatessen and closed forms."""

import warnings

import delicatessen.estimating_equations as ee
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from delicatessen import MEstimator
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import mest
from mest import equations as eq
from tests.trial import DF, X

N, LINKS = len(DF), sm.families.links


def same_as_delicatessen(fit, psi, order=slice(None), rtol=1e-5):
    """delicatessen starts a little off mest's answer, since it often fails from zeros."""
    estimates, se = fit.vector[order], np.sqrt(np.diag(fit.cov))[order]
    with warnings.catch_warnings(action="ignore"):
        peer = MEstimator(lambda theta: psi(theta), init=list(estimates + 0.1 * se))
        peer.estimate(solver="lm", deriv_method="capprox", dx=1e-7, tolerance=1e-12)
    assert_allclose(estimates, peer.theta, rtol=rtol)
    assert_allclose(se, np.sqrt(np.diag(peer.variance)), rtol=rtol)


def test_summaries_equal_their_closed_forms():
    y, cost = DF["y"].to_numpy(), DF["cost"].to_numpy()
    geometric = mest.fit(eq.geometric_mean("cost"), DF)
    assert_allclose(
        [geometric.params, geometric.se],
        stats.gmean(cost) * np.array([1, np.log(cost).std() / N**0.5]),
    )
    u, v = stats.zscore(y), stats.zscore(DF["age"])
    r = np.mean(u * v)
    fit = mest.fit(eq.correlation("y", "age"), DF)
    assert_allclose(
        [fit.params["correlation"], fit.se["correlation"]],
        [r, np.std(u * v - r * (u * u + v * v) / 2) / N**0.5],
    )
    quartiles = mest.fit(eq.quantile("y", [0.251, 0.749]), DF)
    assert_allclose(quartiles.params, np.quantile(y, [0.251, 0.749], method="inverted_cdf"))
    assert quartiles.names == ["25.1%", "74.9%"]
    deviation = mest.fit(eq.positive_mean_deviation("y"), DF[1:])
    excess = y[1:] - np.median(y[1:])
    assert deviation.params["deviation"] == pytest.approx(2 * excess.clip(0).mean())
    assert deviation.se["deviation"] > 2 * excess.clip(0).std() / N**0.5 * 0.8


@pytest.mark.parametrize(
    ("response", "family", "link", "peer"),
    [
        ("cost", "gaussian", "log", sm.families.Gaussian(LINKS.Log())),
        ("cost", "gaussian", "inverse", sm.families.Gaussian(LINKS.InversePower())),
        ("died", "binomial", "identity", sm.families.Binomial(LINKS.Identity(), False)),
        ("died", "binomial", "log", sm.families.Binomial(LINKS.Log())),
        ("died", "binomial", "cloglog", sm.families.Binomial(LINKS.CLogLog())),
        ("died", "binomial", "loglog", sm.families.Binomial(LINKS.LogLog())),
        ("died", "binomial", "cauchit", sm.families.Binomial(LINKS.Cauchy())),
        ("count", "poisson", "sqrt", sm.families.Poisson(LINKS.Sqrt())),
        ("count", "poisson", "identity", sm.families.Poisson(LINKS.Identity())),
        ("cost", "gamma", "inverse", sm.families.Gamma()),
        ("cost", "inverse_gaussian", "log", sm.families.InverseGaussian(LINKS.Log())),
        ("count", "tweedie", None, sm.families.Tweedie(var_power=1.4)),
    ],
)
@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
def test_glms_equal_statsmodels(response, family, link, peer):
    fit = mest.fit(
        eq.glm(f"{response} ~ age + sex", family, link, power=1.4 if family == "tweedie" else None),
        DF,
    )
    model = sm.GLM(DF[response], X, peer)
    beta = model.fit(tol=1e-14, maxiter=300).params.to_numpy()
    inverse, scores = (
        np.linalg.inv(-model.hessian(beta, scale=1, observed=True)),
        model.score_obs(beta, scale=1),
    )
    assert_allclose(fit.params, beta, rtol=1e-6)
    assert_allclose(fit.cov, inverse @ scores.T @ scores @ inverse, rtol=1e-5)
    assert_allclose(
        fit.with_cov("model").cov, inverse * model.estimate_scale(model.predict(beta)), rtol=1e-5
    )


def test_counts_out_of_trials_equal_statsmodels():
    data = DF.assign(misses=DF["stage"] * 2)
    fit = mest.fit(eq.glm("cbind(count, misses) ~ age + sex", "binomial"), data, cov="model")
    peer = sm.GLM(data[["count", "misses"]], X, sm.families.Binomial()).fit(tol=1e-13)
    assert_allclose(
        [*fit.params, *fit.se, fit.loglik], [*peer.params, *peer.bse, peer.llf], rtol=1e-7
    )


def test_the_likelihood_ratio_of_least_squares_is_scaled_by_its_dispersion():
    fit = mest.fit(eq.glm("y ~ age + sex"), DF, cov="model")
    assert fit.lr_test({"sex": 0}).statistic == pytest.approx(
        sm.OLS(DF["y"], X).fit().tvalues.iloc[2] ** 2
    )
    assert fit.df == N - 3


def test_categorical_outcomes_take_labels():
    labels = pd.Categorical.from_codes(
        np.digitize(DF["y"], [3, 4.5]), ["low", "mid", "high"], ordered=True
    )
    data = DF.assign(grade=labels)
    fit = mest.fit(eq.ordinal("grade ~ age + sex", "probit"), data)
    peer = OrderedModel(labels.codes, X[:, 1:], distr="probit").fit(method="newton", disp=0)
    assert fit.names == ["age", "sex", "low|mid", "mid|high"]
    assert_allclose(fit.predict(data[:4]).params, peer.predict(X[:4, 1:]), rtol=1e-5)
    nominal = mest.fit(eq.multinomial("grade ~ age + sex"), data)
    assert nominal.names[3] == "high:Intercept"
    assert_allclose(
        nominal.predict(data[:4]).params, sm.MNLogit(labels.codes, X).fit(disp=0).predict(X[:4])
    )
    with pytest.raises(mest.DataError, match="order is unclear"):
        mest.fit(eq.ordinal("grade ~ age"), data.astype({"grade": str}))


def test_tobit_censored_on_both_sides_equals_delicatessen():
    data = DF.assign(y=DF["y"].clip(3, 5))
    fit = mest.fit(eq.tobit("y ~ age + sex", 3, 5), data)
    same_as_delicatessen(fit, lambda t: ee.ee_tobit(t, X, data["y"], lower=3, upper=5))


def test_the_zero_inflated_negative_binomial_maximises_its_likelihood():
    data = DF.assign(count=DF["count"] * (1 - DF["died"]))
    fit = mest.fit(eq.zero_inflated("count ~ age + sex | sex", "negative_binomial"), data)
    peer = sm.ZeroInflatedNegativeBinomialP(data["count"], X, exog_infl=X[:, [0, 2]])

    def loglik(t):
        return peer.loglike(np.r_[t[3:5], t[:3], np.exp(t[5])])

    assert fit.loglik == pytest.approx(loglik(fit.vector))
    assert (
        optimize.minimize(lambda t: -loglik(t), fit.vector + 0.1 * fit.se).fun > -fit.loglik - 1e-8
    )


@pytest.mark.parametrize(
    "loss", ["huber", "tukey", "andrews", "hampel", "fair", "cauchy", "ullah", "welsch"]
)
def test_robust_losses_equal_delicatessen_and_are_efficient_at_the_normal(loss):
    k, shape = (
        ((1.5, 3, 6), {"lower": 1.5, "upper": 3, "k": 6}) if loss == "hampel" else (2.5, {"k": 2.5})
    )
    fit = mest.fit(eq.robust("y ~ age + sex", loss, k=k, scale=1), DF)
    name = "andrew" if loss == "andrews" else loss
    same_as_delicatessen(
        fit, lambda t: ee.ee_robust_regression(t, X, DF["y"], "linear", loss=name, **shape)
    )
    normal = {"y": 1e6 + 1e3 * stats.norm.ppf((np.arange(4000) + 0.5) / 4000)}
    location = mest.fit(eq.robust_mean("y", loss), normal)
    assert_allclose(
        [*location.params, 1e6 / 4000 / location.se[0] ** 2], [1e6, 1e3, 0.95], rtol=3e-3
    )


def test_a_redescending_loss_ignores_gross_outliers():
    data = DF.assign(y=np.where(DF.index % 8 == 0, 500, DF["y"]))
    clean = mest.fit(eq.robust("y ~ age + sex", "tukey"), DF)
    assert (
        np.abs(mest.fit(eq.robust("y ~ age + sex", "tukey"), data).params - clean.params)[:3]
        < 2 * clean.se[:3]
    ).all()


def test_expectiles_equal_delicatessen():
    fit = mest.fit(eq.expectile("y ~ age + sex", 0.8), DF)
    same_as_delicatessen(
        fit, lambda t: ee.ee_expectile_regression(t, X, DF["y"], "linear", tau=0.8)
    )


def test_ridge_and_bridge_equal_delicatessen():
    ridge = mest.fit(eq.ridge("died ~ age + sex", 20, family="binomial"), DF)
    same_as_delicatessen(
        ridge, lambda t: ee.ee_ridge_regression(t, X, DF["died"], "logistic", [0, 20, 20])
    )
    bridge = mest.fit(eq.bridge("y ~ age + sex", {"sex": 30}, 1.5), DF)
    same_as_delicatessen(
        bridge, lambda t: ee.ee_bridge_regression(t, X, DF["y"], "linear", [0, 0, 30], 1.5)
    )


@pytest.mark.parametrize("mix", [1, 0.4])
@pytest.mark.parametrize(
    ("response", "family", "peer"),
    [("y", "gaussian", None), ("count", "poisson", sm.families.Poisson())],
)
def test_the_smooth_elastic_net_meets_the_conditions_of_the_exact_one(mix, response, family, peer):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 8))).add_prefix("n")
    data, terms = DF.assign(age=stats.zscore(DF["age"])).join(noise), ["age", "sex", *noise]
    formula = f"{response} ~ {' + '.join(terms)}"
    fit = mest.fit(
        eq.lasso(formula, 60, family=family)
        if mix == 1
        else eq.elastic_net(formula, 60, mix, family=family),
        data,
    )
    slopes, zero = fit.params[1:], np.abs(fit.params[1:]) < 1e-4
    pull = sm.GLM(data[response], sm.add_constant(data[terms]), peer).score(fit.params, scale=1)
    assert 0 < zero.sum() < 10
    assert (np.abs(pull[1:][zero]) < 60 * mix).all()
    assert_allclose(pull[1:][~zero], 60 * (mix * np.sign(slopes) + (1 - mix) * slopes)[~zero], 1e-6)
    assert abs(pull[0]) < 1e-7


def test_a_penalised_spline_solves_its_normal_equations():
    import formulaic

    fit = mest.fit(eq.penalised_spline("y ~ sex + bs(age, df=10)", 50), DF)
    x = formulaic.model_matrix("sex + bs(age, df=10)", DF).to_numpy()
    differences = np.pad(np.diff(np.eye(11), 2, axis=0)[:, 1:], [(0, 0), (2, 0)])
    assert_allclose(
        fit.params, np.linalg.solve(x.T @ x + 50 * differences.T @ differences, x.T @ DF["y"])
    )


def test_meta_analysis_equals_delicatessen_and_truncates_at_zero():
    studies = DF[:40].assign(v=DF["w"] / 4)
    pooled = mest.fit(eq.meta_analysis("y", "v"), studies).delta(lambda t: [t[0], jnp.log(t[1])])
    same_as_delicatessen(pooled, lambda t: ee.ee_meta_random(t, studies["y"], studies["v"]))
    slopes = mest.fit(eq.meta_regression("y ~ age + sex", "v"), studies)
    totals = ee.ee_meta_regression(
        np.r_[slopes.vector[:3], np.log(slopes.vector[3])], studies["y"], studies["v"], X[:40]
    ).sum(axis=1)
    assert_allclose(totals, 0, atol=1e-9)
    with pytest.warns(mest.MestWarning, match="'tau2'"):
        common = mest.fit(eq.meta_analysis("y", "v"), studies.assign(v=40 * studies["v"]))
    assert_allclose(common.params, [np.average(studies["y"], weights=1 / studies["v"]), 0])


def test_gee_with_independence_is_the_clustered_glm_in_any_row_order():
    shuffled = DF.sample(frac=1, random_state=0)
    fit = mest.fit(
        eq.gee("count ~ age + sex", "site", "poisson", correlation="independent"), shuffled
    )
    expected = mest.fit(eq.glm("count ~ age + sex", "poisson"), DF, cov=mest.Cluster("site", "CR0"))
    assert_allclose(fit.cov[:3, :3], expected.cov)
    ordered = eq.gee("y ~ age", "site", correlation="ar1", time="age")
    by_position = mest.fit(eq.gee("y ~ age", "site", correlation="ar1"), DF.sort_values("age"))
    assert_allclose(mest.fit(ordered, shuffled).cov, by_position.cov)
    with pytest.raises(mest.OptionError, match="groups of 'site'"):
        fit.with_cov("HC3")


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_dose_response_curves_equal_delicatessen(unit):
    dose = np.tile([0, 0.5, 1, 2, 4, 8, 16, 32], 8)
    data = {
        "dose": dose * unit,
        "y": 9 - 6 * dose**1.5 / (8 + dose**1.5) + np.random.default_rng(0).normal(size=64) / 3,
    }
    fit = mest.fit(eq.emax("dose", "y", [0.9]), data).delta(
        lambda t: t / np.array([1, 1, unit, unit])
    )
    same_as_delicatessen(
        fit,
        lambda t: np.vstack(
            [ee.ee_emax(t[:3], dose, data["y"]), ee.ee_emax_ed(t[3], dose, 0.9, t[2])]
        ),
    )
    curve = mest.fit(eq.log_logistic("dose", "y", [0.2]), data)
    ends = curve.delta(lambda t: [t[0] + t[1], t[0], t[2] / unit, t[3]])
    same_as_delicatessen(ends, lambda t: ee.ee_loglogistic(t, dose, data["y"]))
    assert curve.predict({"dose": curve.vector[4:]}).params == pytest.approx(
        curve.vector[0] + 0.2 * curve.vector[1]
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eq.glm("y ~ age", "binomal"), "Did you mean 'binomial'"),
        (lambda: eq.glm("y ~ age", "binomial"), "'y' must be from 0 to 1.*first in row 0"),
        (lambda: eq.glm("count ~ age", "gamma"), "'count' must be positive"),
        (lambda: eq.glm("y ~ age", "tweedie"), "needs a power"),
        (lambda: eq.glm("y ~ age", weight="w"), "Did you mean 'weights'"),
        (lambda: eq.glm("age"), "needs a response"),
        (lambda: eq.glm("y ~ age | z"), "more parts"),
        (lambda: eq.glm("I(0 * y) ~ age", "poisson"), "has mean 0"),
        (lambda: eq.beta("died ~ age"), "strictly between 0 and 1"),
        (lambda: eq.tobit("y ~ age", 4), "must be from 4"),
        (lambda: eq.quantile("y", 50), "level must lie"),
        (lambda: eq.ridge("y ~ age", {"agee": 1}), "Did you mean 'age'"),
        (lambda: eq.two_stage("y ~ a + age | z"), "2 instruments for 3 regressors"),
        (lambda: eq.geometric_mean("count"), "'count' must be positive"),
    ],
)
def test_bad_models_are_explained(make, message):
    with pytest.raises(mest.MestError, match=message):
        mest.fit(make(), DF)
