"""Each row-wise case of general.json, as a user would write it, from a naive start."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jax.scipy import special, stats

import mest
from tests.reference import general_case

SCORES = {
    "gaussian": lambda y, eta: y - eta,
    "logit": lambda y, eta: y - sigmoid(eta),
    "poisson": lambda y, eta: y - jnp.exp(eta),
    "gamma_log": lambda y, eta: y * jnp.exp(-eta) - 1,
}


def negbin(row, y, eta, rest):
    r, mu = jnp.exp(-rest[0]), jnp.exp(eta)
    counts = special.gammaln(y + r) - special.gammaln(r) - special.gammaln(y + 1)
    return counts + r * jnp.log(r / (r + mu)) + y * jnp.log(mu / (r + mu))


def ordinal(row, y, eta, cuts):
    below = sigmoid(cuts - eta)
    return jnp.log(mest.take(jnp.diff(below, prepend=0.0, append=1.0), y))


def beta(row, y, eta, rest):
    # JAX's betaln, and so its beta.logpdf, is right to only seven digits.
    a, b = sigmoid(eta) * jnp.exp(rest[0]), sigmoid(-eta) * jnp.exp(rest[0])
    log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
    return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) - log_beta


def tobit(row, y, eta, rest):
    s = jnp.exp(rest[0])
    return jnp.where(y == 0, stats.norm.logcdf(-eta / s), stats.norm.logpdf(y, eta, s))


def zero_inflated(row, y, eta, rest):
    pi = sigmoid(rest[0] + rest[1] * row["ment"])
    return jnp.log(pi * (y == 0) + (1 - pi) * stats.poisson.pmf(y, jnp.exp(eta)))


def weibull(row, y, eta, rest):
    z = (jnp.log(y) - eta) / jnp.exp(rest[0])
    return row["event"] * (z - rest[0] - jnp.log(y)) - jnp.exp(z)


# Each family's log-density, and the start of its parameters beyond the coefficients.
DENSITIES = {
    "logit": (lambda row, y, eta, _: y * eta - jnp.logaddexp(0.0, eta), []),
    "probit": (lambda row, y, eta, _: stats.norm.logcdf((2 * y - 1) * eta), []),
    "poisson": (lambda row, y, eta, _: stats.poisson.logpmf(y, jnp.exp(eta)), []),
    "negbin": (negbin, [0]),
    "ordinal_logit": (ordinal, [0, 1]),
    "beta": (beta, [0]),
    "tobit": (tobit, [0]),
    "zip": (zero_inflated, [0, 0]),
    "weibull_aft": (weibull, [0]),
}


def covariates(row, columns, intercept=True):
    return jnp.hstack([1.0, row[columns]]) if intercept else row[columns]


def regression_psi(case):
    def psi(row, b):
        x = covariates(row, case["columns"])
        eta = x @ b + (row[case["offset"]] if case.get("offset") else 0)
        return x * SCORES[case["family"]](row[case["response"]], eta)

    return psi, np.zeros(len(case["terms"]))


def regression_logpdf(case):
    if case["family"] == "multinomial":

        def multinomial(row, b):
            eta = jnp.hstack([0.0, b @ covariates(row, case["columns"])])
            return mest.take(jax.nn.log_softmax(eta), row[case["response"]])

        return multinomial, np.zeros((2, 1 + len(case["columns"])))
    density, rest = DENSITIES[case["family"]]

    def logpdf(row, t):
        x = covariates(row, case["columns"], case["intercept"])
        eta = x @ t[: len(x)] + (row[case["offset"]] if case.get("offset") else 0)
        return density(row, row[case["response"]], eta, t[len(x) :])

    return logpdf, [0] * (len(case["terms"]) - len(rest)) + rest


def nhefs(case):
    name = case["id"].removeprefix("nhefs_")
    first = "outcome:" if "gformula" in name else "ps:"
    columns = [term.removeprefix(first) for term in case["terms"][4:22]]

    def psi(row, t):
        w, a = covariates(row, columns), row["qsmk"]
        y = row["death" if "binary" in name else "wt82_71"]
        equations = {"ate": t["mu1"] - t["mu0"] - t["ate"]}
        if "ps" in t:
            p = sigmoid(w @ t["ps"])
            equations["ps"] = w * (a - p)
            weights = {1: a / p, 0: (1 - a) / (1 - p)}
        if "outcome" in t:
            x = {
                k: jnp.hstack([w, v, v * row["smokeintensity"]])
                for k, v in [(0, 0), (1, 1), (2, a)]
            }
            m = {k: (sigmoid if "binary" in name else jnp.asarray)(x[k] @ t["outcome"]) for k in x}
            equations["outcome"] = x[2] * (y - m[2])
        for k in (0, 1):
            mu = t[f"mu{k}"]
            if name == "ipw_hajek":
                equations[f"mu{k}"] = weights[k] * (y - mu)
            elif name == "ipw_ht":
                equations[f"mu{k}"] = weights[k] * y - mu
            else:
                equations[f"mu{k}"] = m[k] - mu + (weights[k] * (y - m[k]) if "ps" in t else 0)
        return equations

    blocks = {"ps": np.zeros(19)} if "ipw" in name else {}
    blocks |= {"outcome": np.zeros(21)} if "ipw_" not in name else {}
    return psi, {"ate": 0, "mu1": 0, "mu0": 0, **blocks}


def huber(row, b, scale):
    x = covariates(row, ["air_flow", "water_temp", "acid_conc"])
    return x, jnp.clip((row["stack_loss"] - x @ b) / scale, -1.345, 1.345)


def huber_fixed_scale(row, b):
    x, u = huber(row, b, 2.4404890459928046)
    return x * u


def huber_proposal2(row, t):
    x, u = huber(row, t[:4], t[4])
    return x * u, u**2 - 0.7101645482690486 * 17 / 21


def mean_variance(row, t):
    r = row["wage"] - t[0]
    return r, r**2 - t[1], jnp.sqrt(t[1]) - t[2], jnp.log(t[1]) - t[3]


def instrument(row, t):
    y, w, z = row["lwage"], row["education"], row["feducation"]
    return t[0] - z, t[1] - w, (y - t[2] * w) * (t[1] - w), (y - t[3] * w) * (t[0] - z)


def free_throws(row, t):
    r = row["made"] - row["attempts"] * t[1]
    return r**2 / (row["attempts"] * t[1] * (1 - t[1])) - t[0], r


def survey_means(row, t):
    y = row["api00"]
    return y - t[0], y - t[1] * row["api99"], row["year_round"] * (y - t[2])


CUSTOM = {
    "huber_fixed_scale": (huber_fixed_scale, [0, 0, 0, 0]),
    "huber_proposal2": (huber_proposal2, [0, 0, 0, 0, 1]),
    "sb_mean_variance": (mean_variance, [1, 1, 1, 1]),
    "sb_ratio": (
        lambda r, t: (r["foodexp"] - t[0], r["income"] - t[1], t[0] - t[2] * t[1]),
        [1] * 3,
    ),
    "sb_instrument": (instrument, [0, 0, 0, 0]),
    "sb_free_throws": (free_throws, [1, 0.5]),
    "survey_mean_ratio_domain": (survey_means, [0, 0, 0]),
}


def fit_case(name, likelihood=False, **options):
    """Return a case and its fit, from the log-density if `likelihood` and else from psi."""
    case, data = general_case(name)
    if case.get("weights"):
        options["freq" if case["weight_type"] == "frequency" else "weights"] = case["weights"]
    if likelihood:
        function, init = regression_logpdf(case)
        return case, mest.mle(function, data, init, **options)
    function, init = CUSTOM.get(name) or (nhefs if "nhefs" in name else regression_psi)(case)
    return case, mest.fit(function, data, init, **options)


def check(case, fit, covariance):
    np.testing.assert_allclose(fit.vector, case["estimate"], rtol=case["rtol"])
    np.testing.assert_allclose(np.sqrt(np.diag(fit.cov)), case["se"][covariance], rtol=case["rtol"])
