"""Every case of general.json through the ready-made equations, from automatic starts."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mest
from mest import Cluster
from mest import equations as eq
from tests.general import check
from tests.reference import general_case, load
from tests.test_reference_inference import COVARIANCES

pytestmark = pytest.mark.filterwarnings("ignore:there are too few clusters")

GLMS = {
    "gaussian": {},
    "logit": {"family": "binomial"},
    "probit": {"family": "binomial", "link": "probit"},
    "poisson": {"family": "poisson"},
    "gamma_log": {"family": "gamma", "link": "log"},
    "negbin": {"family": "negative_binomial"},
}
OTHERS = {
    "multinomial": eq.multinomial,
    "ordinal_logit": eq.ordinal,
    "beta": eq.beta,
    "tobit": eq.tobit,
    "zip": eq.zero_inflated,
    "weibull_aft": eq.aft,
}
REGRESSIONS = [
    *(name for name in COVARIANCES if name != "survey_mean_ratio_domain"),
    *("probit", "gamma_log", "negbin", "multinomial", "ordinal", "beta", "tobit", "zip"),
    *("weibull_aft", "profile_logit", "tests_logit"),
]
COX = [
    "cox_breslow",
    "cox_efron",
    "cox_weighted_strata_breslow",
    "cox_weighted_strata_efron",
    "cox_cluster",
]
GEE = ["gee_exchangeable_linear", "gee_ar1_linear", "gee_exchangeable_logit", "gee_ar1_logit"]
NHEFS = ["nhefs_ipw_hajek", "nhefs_ipw_ht", "nhefs_gformula", "nhefs_gformula_binary", "nhefs_aipw"]
SINGLE = [
    "iv_2sls",
    "huber_fixed_scale",
    "huber_proposal2",
    "quantile_regression",
    "sb_mean_variance",
    "sb_ratio",
    "sb_instrument",
    "survey_mean_ratio_domain",
]
# No ready-made equation applies to these. The other reference tests fit them from a psi.
BY_HAND = ["delta_method", "gmm_two_step", "gmm_iterated", "gmm_cue", "sb_free_throws"]


def test_every_case_is_covered():
    assert sorted(REGRESSIONS + COX + GEE + NHEFS + SINGLE + BY_HAND) == sorted(
        case["id"] for case in load("general.json")["cases"]
    )


def weighting(case):
    return {"freq" if case.get("weight_type") == "frequency" else "weights": case.get("weights")}


def check_part(case, fit, covariance, positions):
    assert_allclose(fit.vector[positions], case["estimate"], rtol=case["rtol"])
    assert_allclose(np.sqrt(np.diag(fit.cov))[positions], case["se"][covariance], rtol=case["rtol"])


@pytest.mark.parametrize("name", REGRESSIONS)
def test_regressions(name):
    case, data = general_case(name)
    family, formula = case["family"], case["formula"]
    fit = mest.fit(
        eq.glm(formula, **GLMS[family]) if family in GLMS else OTHERS[family](formula),
        data,
        **weighting(case),
    )
    for covariance in case["se"]:
        spelling = {"classical": "model", "OPG": "opg"}.get(covariance, covariance)
        check(case, fit.with_cov(COVARIANCES.get(name, {}).get(covariance) or spelling), covariance)
    if "loglik" in case.get("extra", {}):
        assert fit.loglik == pytest.approx(case["extra"]["loglik"], rel=1e-10)


@pytest.mark.parametrize("name", COX)
def test_cox(name):
    case, data = general_case(name)
    fit = mest.fit(eq.cox(case["formula"], case["ties"]), data, **weighting(case))
    check(
        case, fit.with_cov(Cluster(case["cluster"], "CR0") if case["cluster"] else "HC0"), "robust"
    )
    if case.get("weights"):
        check(case, mest.fit(eq.cox(case["formula"], case["ties"], weights="w"), data), "robust")
    else:
        check(case, fit.with_cov("model"), "model")
        assert fit.loglik == pytest.approx(case["extra"]["loglik"], rel=1e-10)


@pytest.mark.parametrize("name", GEE)
def test_gee(name):
    case, data = general_case(name)
    family, by, slopes = (
        "binomial" if "logit" in name else "gaussian",
        case["cluster"],
        slice(len(case["terms"])),
    )
    for bread, plain, kind, corrected in [
        ("expected", "CR0_expected", "CR3", "mancl_derouen"),
        ("observed", "CR0", "FG", "fay_graubard"),
    ]:
        fit = mest.fit(
            eq.gee(case["formula"], by, family, correlation=case["correlation"], bread=bread), data
        )
        check_part(case, fit, plain, slopes)
        check_part(case, fit.with_cov(Cluster(by, kind)), corrected, slopes)
        assert_allclose(
            fit.vector[-2:], [case["extra"]["phi"], case["extra"]["alpha"]], case["rtol"]
        )


@pytest.mark.parametrize("name", NHEFS)
def test_nhefs(name):
    case, data = general_case(name)
    confounders = " + ".join(term.partition(":")[2] for term in case["terms"][4:22])
    ps, outcome = f"qsmk ~ {confounders}", f"~ {confounders} + qsmk + qsmk:smokeintensity"
    stack = {
        "nhefs_ipw_hajek": eq.ipw(ps, "wt82_71"),
        "nhefs_ipw_ht": eq.ipw(ps, "wt82_71", kind="horvitz-thompson"),
        "nhefs_gformula": eq.gformula(f"wt82_71 {outcome}", "qsmk"),
        "nhefs_gformula_binary": eq.gformula(eq.glm(f"death {outcome}", "binomial"), "qsmk"),
        "nhefs_aipw": eq.aipw(ps, f"wt82_71 {outcome}"),
    }[name]
    check(case, mest.fit(stack, data), "HC0")


def test_two_stage_least_squares():
    case, data = general_case("iv_2sls")
    fit = mest.fit(
        eq.two_stage(f"lwage ~ {'+'.join(case['columns'])} | {'+'.join(case['instruments'])}"), data
    )
    for covariance in case["se"]:
        check(case, fit.with_cov("model" if covariance == "classical" else covariance), covariance)


@pytest.mark.parametrize("name", ["huber_fixed_scale", "huber_proposal2"])
def test_huber(name):
    case, data = general_case(name)
    model = eq.robust(
        "stack_loss ~ air_flow + water_temp + acid_conc", scale=case["extra"].get("scale")
    )
    check(case, mest.fit(model, data), "HC0")


def test_quantile_regression():
    case, data = general_case("quantile_regression")
    levels = {
        f"q{level}": eq.quantile_regression("foodexp ~ income", level) for level in (0.1, 0.5, 0.9)
    }
    assert_allclose(
        mest.fit(mest.stack(**levels), data).vector, case["estimate"], rtol=case["rtol"]
    )


def test_summaries():
    case, data = general_case("sb_mean_variance")
    fit = mest.fit(eq.variance("wage"), data)
    check(
        case,
        fit.delta(
            lambda t: [t["mean"], t["variance"], t["variance"] ** 0.5, jnp.log(t["variance"])]
        ),
        "HC0",
    )
    case, data = general_case("sb_ratio")
    check(
        case,
        mest.fit(
            mest.stack(means=eq.mean(["foodexp", "income"]), ratio=eq.ratio("foodexp", "income")),
            data,
        ),
        "HC0",
    )
    case, data = general_case("sb_instrument")
    both = mest.stack(
        iv=eq.instrument("lwage", "education", "feducation"),
        ols=eq.instrument("lwage", "education", "education"),
    )
    check_part(case, mest.fit(both, data), "HC0", [1, 3, 2, 0])
    case, data = general_case("survey_mean_ratio_domain")
    three = mest.stack(
        mean=eq.mean("api00"),
        ratio=eq.ratio("api00", "api99"),
        domain=eq.mean("api00", subset="year_round"),
    )
    check(
        case, mest.fit(three, data, weights="pw", cov=mest.Survey("stratum", fpc="fpc")), "design"
    )
