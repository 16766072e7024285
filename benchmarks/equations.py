"""Every ready-made equation beside a peer, AIPW against delicatessen, and Cox against lifelines."""

import signal
import sys
import warnings
from contextlib import redirect_stdout
from functools import partial

import delicatessen.estimating_equations as ee
import numpy as np
import pandas as pd
import statsmodels.api as sm
from delicatessen import MEstimator
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import mest
from benchmarks.timing import best_of, show, table
from mest import equations as eq
from tests import trial

RIGHT = "age + sex + stage + z + w"


def deli(psi, init):
    estimator = MEstimator(lambda theta: psi(theta), init=list(init))
    estimator.estimate()
    return estimator


def wide_table(n, p=20):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p))
    eta = x @ np.linspace(-0.3, 0.3, p)
    a, death = 1.0 * (rng.logistic(size=n) < eta), rng.exponential(np.exp(-eta))
    censoring = rng.exponential(2, n)
    outcomes = {"a": a, "y": eta + a + rng.normal(size=n), "time": np.minimum(death, censoring)}
    frame = pd.DataFrame(x).add_prefix("x")
    return frame.assign(**outcomes, event=death < censoring), " + ".join(frame), x


def aipw():
    df, right, x = wide_table(100_000)
    w = np.column_stack([np.ones(len(x)), x])
    designs = [np.column_stack([w, a + 0 * df["a"]]) for a in (df["a"], 1, 0)]
    own, fit = best_of(partial(mest.fit, eq.aipw(f"a ~ {right}", f"y ~ {right} + a"), df))
    psi = partial(ee.ee_aipw, y=df["y"], A=df["a"], W=w, X=designs[0], X1=designs[1], X0=designs[2])
    peer, found = best_of(partial(deli, psi, np.zeros(46)), 1)
    yield (
        "AIPW, 100,000 x 20",
        show(own),
        show(peer),
        f"{peer / own:.0f}x",
        f"{abs(found.variance[0, 0] ** 0.5 / fit.se['ate'] - 1):.0e}",
    )


def cox():
    from lifelines import CoxPHFitter

    for n in (500, 10_000, 100_000, 1_000_000):
        df, right, _ = wide_table(n, 10)
        own, fit = best_of(partial(mest.fit, eq.cox(f"Surv(time, event) ~ {right}"), df))
        # lifelines' robust errors take time n^2, so beyond 10,000 rows it gets the model's.
        robust, table_ = n <= 10_000, df.drop(columns=["a", "y"])
        peer, found = best_of(
            lambda t=table_, r=robust: CoxPHFitter().fit(t, "time", "event", robust=r), 1
        )
        gap = np.abs(
            found.standard_errors_ / fit.with_cov("HC0" if robust else "model").se - 1
        ).max()
        yield (
            f"Cox, {n:,} x 10",
            show(own),
            show(peer) + ", not robust" * (not robust),
            f"{peer / own:.1f}x",
            f"{gap:.0e}",
        )


def cases(d):
    """Yield each equation with the nearest thing in statsmodels, or else in delicatessen."""
    x = np.column_stack([np.ones(len(d)), d[RIGHT.split(" + ")]])
    y, a, zeros, survival = (
        d["y"].to_numpy(),
        d["a"].to_numpy(),
        np.zeros(6),
        f"Surv(month, event) ~ {RIGHT}",
    )
    start, designs = np.linalg.lstsq(x, y)[0], [np.column_stack([x, k + 0 * a]) for k in (a, 1, 0)]
    ps, outcome, check = f"a ~ {RIGHT}", f"y ~ {RIGHT} + a", 1 - d["checked"]

    def robustly(model):
        return lambda: model().fit(disp=0, cov_type="HC0").bse

    def by_glm(response, family):
        return robustly(lambda: sm.GLM.from_formula(f"{response} ~ {RIGHT}", d, family=family))

    def by(psi, init, *arguments, **options):
        return lambda: deli(lambda theta: psi(theta, *arguments, **options), init)

    yield "mean", eq.mean("y"), by(ee.ee_mean, [0], y)
    yield "variance", eq.variance("y"), by(ee.ee_mean_variance, [0, 1], y)
    yield "geometric_mean", eq.geometric_mean("cost"), by(ee.ee_mean_geometric, [1], d["cost"])
    yield "ratio", eq.ratio("y", "cost"), by(lambda t: y - t[0] * d["cost"].to_numpy(), [0])
    yield "correlation", eq.correlation("y", "age"), None
    yield "quantile", eq.quantile("y"), lambda: sm.QuantReg(y, x[:, 0]).fit().bse
    yield "positive_mean_deviation", eq.positive_mean_deviation("y"), None
    yield "robust_mean", eq.robust_mean("y"), lambda: sm.RLM(y, x[:, 0]).fit().bse
    yield "meta_analysis", eq.meta_analysis("y", "v"), by(ee.ee_meta_random, [4, 0], y, d["v"])
    yield (
        "meta_regression",
        eq.meta_regression(f"y ~ {RIGHT}", "v"),
        by(ee.ee_meta_regression, [*start, 0], y, d["v"], x),
    )
    yield (
        "glm, gaussian",
        eq.glm(f"y ~ {RIGHT}"),
        robustly(lambda: sm.OLS.from_formula(f"y ~ {RIGHT}", d)),
    )
    yield "glm, binomial", eq.glm(ps, "binomial"), robustly(lambda: sm.Logit.from_formula(ps, d))
    yield (
        "glm, probit",
        eq.glm(ps, "binomial", "probit"),
        robustly(lambda: sm.Probit.from_formula(ps, d)),
    )
    yield (
        "glm, poisson",
        eq.glm(f"count ~ {RIGHT}", "poisson"),
        robustly(lambda: sm.Poisson.from_formula(f"count ~ {RIGHT}", d)),
    )
    yield (
        "glm, gamma",
        eq.glm(f"cost ~ {RIGHT}", "gamma"),
        by_glm("cost", sm.families.Gamma(sm.families.links.Log())),
    )
    yield (
        "glm, tweedie",
        eq.glm(f"count ~ {RIGHT}", "tweedie", power=1.5),
        by_glm("count", sm.families.Tweedie(var_power=1.5)),
    )
    yield (
        "glm, negative_binomial",
        eq.glm(f"count ~ {RIGHT}", "negative_binomial"),
        robustly(lambda: sm.NegativeBinomial(d["count"], x)),
    )
    yield (
        "multinomial",
        eq.multinomial(f"grade ~ {RIGHT}"),
        robustly(lambda: sm.MNLogit(d["grade"], x)),
    )
    yield (
        "ordinal",
        eq.ordinal(f"grade ~ {RIGHT}"),
        lambda: OrderedModel(d["grade"], x[:, 1:], distr="logit").fit(method="bfgs", disp=0).bse,
    )
    yield "beta", eq.beta(f"share ~ {RIGHT}"), robustly(lambda: BetaModel(d["share"], x))
    yield (
        "tobit",
        eq.tobit(f"floored ~ {RIGHT}", 3),
        by(ee.ee_tobit, [*start, 0], x, d["floored"], lower=3),
    )
    yield (
        "zero_inflated",
        eq.zero_inflated(f"count ~ {RIGHT}"),
        robustly(lambda: sm.ZeroInflatedPoisson(d["count"], x)),
    )
    yield (
        "quantile_regression",
        eq.quantile_regression(f"y ~ {RIGHT}"),
        lambda: sm.QuantReg(y, x).fit().bse,
    )
    yield (
        "expectile",
        eq.expectile(f"y ~ {RIGHT}", 0.8),
        by(ee.ee_expectile_regression, start, x, y, "linear", 0.8),
    )
    yield (
        "robust",
        eq.robust(f"y ~ {RIGHT}", "tukey"),
        lambda: sm.RLM(y, x, sm.robust.norms.TukeyBiweight()).fit().bse,
    )
    yield "ridge", eq.ridge(f"y ~ {RIGHT}", 9), by(ee.ee_ridge_regression, zeros, x, y, "linear", 9)
    yield (
        "bridge",
        eq.bridge(f"y ~ {RIGHT}", 9, 1.5),
        by(ee.ee_bridge_regression, start, x, y, "linear", 9, 1.5),
    )
    yield (
        "lasso",
        eq.lasso(f"y ~ {RIGHT}", 30),
        by(ee.ee_dlasso_regression, start, x, y, "linear", 30),
    )
    yield (
        "elastic_net",
        eq.elastic_net(f"y ~ {RIGHT}", 30),
        by(ee.ee_elasticnet_regression, start, x, y, "linear", 30, 0.5),
    )
    knots = [None, {"knots": [40, 50, 60, 70], "penalty": 9}]
    yield (
        "penalised_spline",
        eq.penalised_spline("y ~ bs(age, df=5)", 9),
        by(ee.ee_additive_regression, zeros[:5], x[:, :2], y, knots, "linear"),
    )
    z = np.column_stack([x[:, :3], d["z"]])
    yield (
        "two_stage",
        eq.two_stage("y ~ age + sex + a | age + sex + z"),
        by(ee.ee_2sls, np.full(8, 0.1), y, a, z[:, 3:], z[:, :3]),
    )
    yield (
        "gee",
        eq.gee(f"y ~ {RIGHT}", "site"),
        lambda: sm.GEE(y, x, d["site"], cov_struct=sm.cov_struct.Exchangeable()).fit().bse,
    )
    yield (
        "cox",
        eq.cox(survival),
        lambda: sm.PHReg(d["month"], x[:, 1:], d["event"], ties="efron").fit().bse,
    )
    yield (
        "kaplan_meier",
        eq.kaplan_meier("Surv(time, event) ~ 1"),
        lambda: sm.SurvfuncRight(d["time"], d["event"]),
    )
    yield "restricted_mean", eq.restricted_mean("Surv(time, event) ~ a", 9), None
    yield (
        "hazard",
        eq.hazard("Surv(month, event) ~ 1"),
        by(ee.ee_survival_model, [0.1, 1], d["month"], d["event"], "weibull"),
    )
    yield "aft", eq.aft(survival), by(ee.ee_aft, [2, *zeros], x, d["month"], d["event"], "weibull")
    periods = np.arange(d["month"].max())[:, None] ** [0, 1]
    yield (
        "pooled_logistic",
        eq.pooled_logistic(survival, "t"),
        by(ee.ee_plogit, [*zeros[1:], -2, 0], x[:, 1:], d["month"], d["event"], periods),
    )
    yield "gformula", eq.gformula(outcome, "a"), by(ee.ee_gformula, np.zeros(10), y, *designs)
    yield "ipw", eq.ipw(ps, "y"), by(ee.ee_ipw, np.zeros(9), y, a, x)
    yield (
        "balancing_score",
        eq.ipw(eq.balancing_score(ps), "y"),
        by(ee.ee_ipw_cbps, np.zeros(9), y, a, x),
    )
    yield (
        "msm",
        eq.msm(ps, "y ~ a"),
        by(ee.ee_ipw_msm, np.zeros(8), y, a, x, designs[0][:, [0, -1]], "normal", "identity"),
    )
    yield "aipw", eq.aipw(ps, outcome), by(ee.ee_aipw, np.zeros(16), y, a, x, *designs)
    yield "instrument", eq.instrument("y", "a", "z"), by(ee.ee_iv_causal, [0, 0.5], y, a, d["z"])
    yield (
        "g_estimation",
        eq.g_estimation(ps, "y ~ 1"),
        by(ee.ee_gestimation_snmm, np.zeros(7), y, a, x, x[:, :1]),
    )
    yield (
        "missing_mean",
        eq.missing_mean(ps, "y", 0.1),
        by(ee.ee_mean_sensitivity_analysis, np.zeros(7), y, a, x, 0.1 * y, expit),
    )
    yield (
        "marginal_effects",
        eq.marginal_effects(eq.glm(ps, "binomial")),
        lambda: sm.Logit.from_formula(ps, d).fit(disp=0).get_margeff(),
    )
    yield (
        "rogan_gladen",
        eq.rogan_gladen("z", "a", "checked"),
        by(ee.ee_rogan_gladen, [0.5, 0.5, 0.7, 0.7], a, d["z"], check),
    )
    calibration = eq.regression_calibration("y ~ z", "a ~ z", "z", "checked")
    yield (
        "regression_calibration",
        calibration,
        by(ee.ee_regression_calibration, [1, 0.2, 0.3], 0.1, a, d["z"], check),
    )
    yield "emax", eq.emax("dose", "effect"), by(ee.ee_emax, [0, 5, 3], d["dose"], d["effect"])
    yield (
        "log_logistic",
        eq.log_logistic("dose", "effect"),
        by(ee.ee_loglogistic, [5, 0, 3, 1], d["dose"], d["effect"]),
    )


def extended(n):
    d = trial.table(n)
    dose = 2.0 ** (d.index % 7) // 2
    more = {
        "v": d["w"] / 4,
        "grade": np.digitize(d["y"], [3, 4.5]),
        "floored": d["y"].clip(3),
        "dose": dose,
    }
    return d.assign(**more, checked=d.index % 2 == 0, effect=5 * dose / (3 + dose) + d["w"])


def peer_time(peer, limit=10):
    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(2 * limit)
    try:
        with redirect_stdout(None):
            return show(best_of(peer, 1)[0])
    except TimeoutError:
        return f"over {limit} s"
    except (RuntimeError, ValueError, MemoryError):
        return "fails"
    finally:
        signal.alarm(0)


def each_equation(only):
    for pair in zip(cases(extended(500)), cases(extended(100_000)), strict=True):
        if only and pair[0][0] not in only:
            continue
        cells = [pair[0][0]]
        for n, (_, model, peer) in zip((500, 100_000), pair, strict=True):
            own = best_of(partial(mest.fit, model, extended(n)), 2)[0]
            theirs = peer_time(peer) if peer else "none"
            cells += [show(own), theirs]
        yield cells


def main(only=()):
    warnings.simplefilter("ignore")
    if not only:
        table(["repeat fit", "mest", "peer", "speed-up", "gap in the errors"], [*aipw(), *cox()])
    table(["repeat fit", "500 rows", "peer", "100,000 rows", "peer"], each_equation(only))


if __name__ == "__main__":
    main(sys.argv[1:])
