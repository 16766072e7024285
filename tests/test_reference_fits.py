"""Estimates, HC0 and model errors against R and statsmodels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mest
from tests.general import CUSTOM, check, covariates, fit_case, regression_logpdf
from tests.reference import general_case

BY_PSI = [
    *("ols_hc", "wls_hc", "logit_hc", "poisson_offset", "gamma_log", "tests_logit"),
    *("weights_frequency", "weights_sampling", "nhefs_ipw_hajek", "nhefs_ipw_ht"),
    *("nhefs_gformula", "nhefs_gformula_binary", "nhefs_aipw"),
    *(name for name in CUSTOM if not name.startswith("survey")),
]
BY_LIKELIHOOD = [
    *("logit_hc", "probit", "poisson_offset", "negbin", "multinomial", "ordinal", "beta"),
    *("tobit", "zip", "weights_frequency", "weibull_aft", "profile_logit", "tests_logit"),
]


@pytest.mark.parametrize("name", BY_PSI)
def test_psi_matches_the_reference(name):
    check(*fit_case(name), "HC0")


@pytest.mark.parametrize("name", BY_LIKELIHOOD)
def test_likelihood_matches_the_reference(name):
    case, fit = fit_case(name, likelihood=True)
    for covariance in {"HC0", "model"} & case["se"].keys():
        check(case, fit.with_cov(covariance), covariance)


@pytest.mark.parametrize(
    "name", ["probit", "negbin", "ordinal", "beta", "tobit", "zip", "weibull_aft"]
)
def test_score_without_its_likelihood_matches_the_reference(name):
    case, data = general_case(name)
    logpdf, init = regression_logpdf(case)
    check(case, mest.fit(jax.grad(logpdf, 1), data, init, freq=case["weights"]), "HC0")


@pytest.mark.parametrize("name", ["sb_mean_variance", "sb_ratio"])
def test_a_start_where_the_bread_is_singular_or_psi_undefined_is_left_behind(name):
    case, data = general_case(name)
    check(case, mest.fit(CUSTOM[name][0], data, np.zeros(len(case["terms"]))), "HC0")


def test_delta_method_matches_the_reference():
    case, data = general_case("delta_method")
    fitted, fit = fit_case("logit_hc")
    x = np.column_stack([np.ones(len(data)), data[fitted["columns"][:-1]]])

    def g(b):
        risks = jax.nn.sigmoid(x @ b[:-1] + b[-1]) - jax.nn.sigmoid(x @ b[:-1])
        return {"peak": -b[2] / (2 * b[3]), "odds": jnp.exp(b[-1]), "difference": risks.mean()}

    check(case, fit.delta(g), "HC0")


def test_two_stage_least_squares_as_a_psi_matches_the_reference():
    case, data = general_case("iv_2sls")
    z = np.column_stack([np.ones(len(data)), data[case["instruments"]]])
    first = np.linalg.lstsq(z, np.column_stack([np.ones(len(data)), data[case["columns"]]]))[0]

    def psi(row, b):
        residual = row["lwage"] - covariates(row, case["columns"]) @ b
        return covariates(row, case["instruments"]) @ first * residual

    check(case, mest.fit(psi, data, np.zeros(4)), "HC0")


def check_loss(tau, r):
    return jnp.maximum(tau * r, (tau - 1) * r)


@pytest.mark.parametrize(("k", "tau"), [(0, 0.1), (1, 0.5), (2, 0.9)])
def test_quantile_regression_reaches_the_exact_vertex(k, tau):
    case, data = general_case("quantile_regression")

    def psi(row, b):
        x = covariates(row, ["income"])
        return x * (tau - (row["foodexp"] <= x @ b))

    def loss(row, b):
        return check_loss(tau, row["foodexp"] - b[0] - b[1] * row["income"])

    fits = mest.fit(psi, data, [0, 0]), mest.minimize(loss, data, [0, 0])
    for fit in fits:
        assert_allclose(fit.vector, case["estimate"][2 * k : 2 * k + 2], rtol=case["rtol"])
    assert_allclose(fits[0].se, fits[1].se, rtol=1e-4)
