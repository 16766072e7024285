"""Every covariance, GMM fit, profile and test against R and statsmodels."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import mest
from mest import HAC, Cluster, Survey
from tests.general import check, covariates, fit_case
from tests.reference import general_case

pytestmark = pytest.mark.filterwarnings("ignore:there are too few clusters")


def one_way(by):
    kinds = {kind: Cluster(by, kind) for kind in ("CR0", "CR1", "CR1S", "CR2", "CR3", "jackknife")}
    return {**kinds, "jackknife_mean": Cluster(by, "jackknife", center="mean")}


KERNELS = "bartlett", "parzen", "quadratic_spectral", "truncated", "tukey_hanning"
DESIGN = Survey("stratum", fpc="fpc")
# For each case, the covariances whose names in the reference are not their names in mest.
COVARIANCES = {
    "ols_hc": {"classical": None},
    "wls_hc": {},
    "logit_hc": {"model": None, "OPG": None},
    "poisson_offset": {"model": None},
    "weights_frequency": {"model": None},
    "weights_sampling": {"design": Survey()},
    "cluster_petersen_firm": one_way("firm"),
    "cluster_petersen_twoway": {
        **one_way(["firm", "year"]),
        "CR1S_min": Cluster(["firm", "year"], "CR1S", count="least"),
    },
    "cluster_few": one_way("firm"),
    "cluster_logit": one_way("id"),
    "hac_newey_west": {"NW": HAC(7), "NW_adj": HAC(7, adjust=True)},
    "hac_kernels": {kernel: HAC(kernel=kernel, bandwidth=5.5) for kernel in KERNELS},
    "hac_automatic": {
        "andrews_qs": HAC(kernel="quadratic_spectral"),
        "nw1994": HAC(),
        "prewhitened_NW": HAC(7, prewhiten=True),
    },
    "driscoll_kraay": {
        "DK": HAC(3, time="year"),
        "DK_adj": HAC(3, time="year", adjust=True),
        "panel_NW": HAC(3, time="year", panel="firm"),
    },
    "survey_strata_fpc": {"design": DESIGN, "design_no_fpc": Survey("stratum")},
    "survey_cluster_logit": {"design": Survey(psu="psu", fpc="fpc")},
    "survey_two_stage": {"design_two_stage": Survey(psu=["psu", "ssu"], fpc=["fpc1", "fpc2"])},
    "survey_strata_psu_logit": {"design": Survey("stratum", "psu")},
    "survey_mean_ratio_domain": {"design": DESIGN},
}


@pytest.mark.parametrize("name", COVARIANCES)
def test_covariances_match_the_reference(name):
    case, fit = fit_case(name)
    for covariance in case["se"]:
        if cov := COVARIANCES[name].get(covariance, covariance):
            switched = fit.with_cov(cov)
            check(case, switched, covariance)
            if covariance.startswith("design") and "design_df" in case.get("extra", {}):
                assert switched.df == case["extra"]["design_df"]


def test_outer_product_and_classical_errors_match_the_reference():
    case, fit = fit_case("logit_hc", likelihood=True, cov="opg")
    check(case, fit, "OPG")
    assert fit.loglik == pytest.approx(case["extra"]["loglik"], rel=1e-12)
    case, data = general_case("ols_hc")

    def logpdf(row, t):
        return norm.logpdf(row["expenditure"], covariates(row, case["columns"]) @ t["b"], t["sd"])

    fit = mest.mle(logpdf, data, {"b": np.zeros(3), "sd": mest.positive(1)}, cov="model")
    assert_allclose(fit.se["b"] * np.sqrt(50 / 47), case["se"]["classical"], rtol=case["rtol"])


def test_automatic_bandwidths_match_the_reference():
    case, fit = fit_case("hac_automatic")
    for name, cov in [("andrews", HAC(kernel="quadratic_spectral")), ("nw1994", HAC())]:
        found = fit.with_cov(cov).cov_details["optimal"]
        assert found == pytest.approx(case["extra"][f"bandwidth_{name}"], rel=case["rtol"])


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("iv_2sls", "one-step"),
        ("gmm_two_step", "two-step"),
        ("gmm_iterated", "iterated"),
        ("gmm_cue", "cue"),
    ],
)
def test_gmm_matches_the_reference(name, method):
    case, data = general_case(name)

    def moments(row, b):
        residual = row["lwage"] - covariates(row, case["columns"]) @ b
        return covariates(row, case["instruments"]) * residual

    fit = mest.gmm(moments, data, np.zeros(4), method)
    for covariance in case["se"].keys() - {"classical"}:
        check(case, fit.with_cov("HC0" if covariance == "gmm" else covariance), covariance)
    if method != "one-step":
        found = fit.j_test.statistic, fit.j_test.df, fit.j_test.pvalue
        assert_allclose(
            found, [case["extra"][k] for k in ("hansen_j", "j_df", "j_pvalue")], case["rtol"]
        )


def test_profile_intervals_match_the_reference():
    case, fit = fit_case("profile_logit", likelihood=True)
    expected = np.column_stack([case["extra"]["lower"], case["extra"]["upper"]])
    assert_allclose(fit.conf_int(method="profile"), expected, rtol=case["rtol"])
    odds = fit.delta(lambda b: b[3:5]).delta(jnp.exp)
    assert_allclose(odds.conf_int(method="profile"), np.exp(expected[3:5]), rtol=case["rtol"])


@pytest.mark.parametrize(
    "null", [{"theta[5]": 0, "theta[6]": 0}, lambda b: [b[5] + b[6], b[5] - b[6]]]
)
def test_wald_score_and_likelihood_ratio_match_the_reference(null):
    case, fit = fit_case("tests_logit", likelihood=True)
    model, by_psi = fit.with_cov("model"), fit_case("tests_logit")[1]
    for name, test in [
        ("wald", model.wald_test),
        ("wald_robust", by_psi.wald_test),
        ("score", model.score_test),
        ("score_robust", fit.score_test),
        ("score_robust", by_psi.score_test),
        ("lr", fit.lr_test),
    ]:
        result = test(null)
        assert result.statistic == pytest.approx(case["extra"][name], rel=case["rtol"]), name
        assert (result.df, result.pvalue) == (2, pytest.approx(np.exp(-result.statistic / 2)))
