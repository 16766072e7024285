"""init, fixed, bounds, and how psi's output is matched to them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import bernoulli, norm
from numpy.testing import assert_allclose

import mest
from tests.models import mean, ols, simulated

Y = np.array([1.0, 2, 3, 4, 10])
Z = 1.959963984540054


def moments(row, theta):
    r = row - theta["mean"]
    return {"mean": r, "var": r**2 - theta["var"]}


def test_parameters_keep_the_order_written_and_equations_match_by_key():
    def psi(row, t):
        return {
            "a": {"m": row * jnp.eye(2) + row**2 - t["a"]["m"], "b": 3 * row - t["a"]["b"]},
            "z": row - t["z"],
        }

    fit = mest.fit(psi, np.tile(Y, 2), {"z": 0, "a": {"b": [0], "m": np.zeros((2, 2))}})
    assert fit.names == ["z", "a.b[0]", "a.m[0,0]", "a.m[0,1]", "a.m[1,0]", "a.m[1,1]"]
    assert_allclose(fit.vector, [4, 12, 30, 26, 26, 30])
    assert_allclose(fit.bread, np.eye(6))
    assert list(fit.params) == list(fit.se) == ["z", "a"]
    assert type(fit.params["z"]) is np.float64
    assert type(fit.se["a"]["m"]) is np.ndarray
    assert fit.se["a"]["m"].shape == (2, 2)


def test_a_series_names_its_elements():
    init = {"beta": pd.Series(0.0, ["const", "age", "sex"])}
    fit = mest.fit(lambda r, t: ols(r, t["beta"]), simulated(ols), init, fixed={"beta.sex": 0})
    assert fit.names == ["beta.const", "beta.age", "beta.sex"]
    assert fit.params["beta"][2] == 0


@pytest.mark.parametrize("fixed", [{"theta[1]": 0.25}, {1: 0.25}])
def test_a_fixed_coefficient_acts_as_an_offset(fixed):
    data = simulated(ols)
    fit = mest.fit(ols, data, np.zeros(3), fixed=fixed)
    rest = {"x": data["x"][:, [0, 2]], "y": data["y"] - 0.25 * data["x"][:, 1]}
    expected = mest.fit(ols, rest, np.zeros(2))
    assert_allclose(fit.vector, np.insert(expected.vector, 1, 0.25))
    assert_allclose(fit.se, np.insert(expected.se, 1, 0))
    assert_allclose(fit.conf_int()[1], [0.25, 0.25])
    inverse = np.linalg.inv(fit.bread)
    assert_allclose(inverse @ fit.meat @ inverse.T / fit.nobs, fit.cov)
    assert "fixed" in str(fit)


@pytest.mark.parametrize(
    "psi", [moments, lambda r, t: {"mean": r - t["mean"]}, lambda r, t: r - t["mean"]]
)
def test_a_fixed_parameter_needs_no_equation_and_keeps_a_float_start(psi):
    fit = mest.fit(psi, Y + 0.5, {"mean": 0, "var": 10}, fixed={"var": 10})
    assert fit.params == pytest.approx({"mean": 4.5, "var": 10})


def test_a_parameter_can_be_fixed_where_it_has_no_derivative():
    def logpdf(row, t):
        return norm.logpdf(row, t["mean"], 1 + jnp.sqrt(t["v"]))

    fit = mest.mle(logpdf, Y, {"mean": 0, "v": mest.positive(1)}, fixed={"v": 0})
    assert fit.params["mean"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("psi", "init", "message"),
    [
        (lambda r, t: np.exp(t) - r, 0, r"np.exp\(t\) - r.*jax.numpy"),
        (lambda r, t: math.exp(t) - r, 0, "in place of `math`"),
        (lambda r, t: r - t if r > 0 else t, 0, "jnp.where in place of `if`"),
        (lambda r, t: t[r], [0], "mest.take"),
        (lambda r, t: r - t["maen"], {"mean": 0}, "Did you mean 'mean'"),
        (lambda r, t: None, 0, "`return` missing"),
        (lambda r: r, 0, "positional argument"),
        ("psi", 0, "must be a function"),
        (moments, {"mean": 0, "var": 1, "sd": 1}, "no equation for 'sd'"),
        (lambda r, t: {"a": r, "c": r}, {"a": 0, "b": 0}, "for 'b' and has 'c', which init lacks"),
        (lambda r, t: {"a": r, "b": [r, r]}, {"a": [0, 0], "b": 0}, "1 equation for 'a'"),
        (lambda r, t: Y - t, 0, r"\(5,\).*captured a whole column"),
        (lambda r, t: (Y - t).sum(), 0, "reads nothing from its row"),
        (lambda r, t: jnp.log(r - 3) - t, 0, "not finite in row 0"),
        (lambda r, t: jnp.log(9 - r) - t, 0, "not finite in row 4"),
        (mean, "zero", "init must be a number"),
        (mean, [[0, 0], [0]], "init must be a number"),
        (mean, {"a": None}, r"init\['a'\] must be a number"),
        (mean, [0, np.nan], r"'theta\[1\]' is given the value nan"),
        (mean, {}, "init has 0 parameters"),
        (mean, np.zeros(5001), "from 1 to 5,000"),
        (mean, mest.positive(0), "must be between 0 and inf"),
        (mean, {"a.b": 0, "a": {"b": 0}}, "share the name 'a.b'"),
    ],
)
def test_a_bad_function_or_start_is_explained(psi, init, message):
    with pytest.raises(mest.EquationError, match=message):
        mest.fit(psi, Y, init)


def test_a_loss_must_be_one_number():
    with pytest.raises(mest.EquationError, match=r"one number for a row.*\(2,\)"):
        mest.minimize(lambda r, t: (r - t) ** 2, Y, [0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": Y}, "no option 'weight'. Did you mean 'weights'"),
        ({"cov": "hc0"}, "Did you mean 'HC0'"),
        ({"cov": "model"}, "needs a likelihood"),
        ({"missing": "omit"}, "missing='omit' is not known"),
        ({"solver": "lm"}, "solver must be"),
        ({"device": "abacus"}, "device='abacus'"),
        ({"chunk_size": 0}, "chunk_size must be"),
        ({"progress": "yes"}, "progress must be"),
        ({"fixed": {"men": 0}}, "not a parameter. Did you mean 'mean'"),
        ({"fixed": ["mean"]}, "must map names to values"),
        ({"fixed": {"mean": [1, 2]}}, "one number"),
        ({"fixed": {"mean": 1, "var": 2}}, "nothing to estimate"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(mest.OptionError, match=message):
        mest.fit(moments, Y, {"mean": 0, "var": 1}, **options)


def normal(row, t):
    return norm.logpdf(row, t["mean"], t["sd"])


@pytest.mark.parametrize("as_psi", [False, True])
def test_a_positive_parameter_has_a_log_scale_interval(as_psi):
    init = {"mean": 0, "sd": mest.positive(50)}
    fit = mest.fit(jax.grad(normal, 1), Y, init) if as_psi else mest.mle(normal, Y, init)
    sd = Y.std()
    se = np.std((Y - 4) ** 2) / np.sqrt(5) / (2 * sd)
    assert_allclose([fit.params["sd"], fit.se["sd"]], [sd, se])
    assert_allclose(fit.conf_int()[1], sd * np.exp([-Z * se / sd, Z * se / sd]))
    assert_allclose(fit.conf_int()[0], 4 + np.array([-Z, Z]) * np.sqrt(2))


def test_an_interval_stays_inside_the_limits():
    outcomes = np.arange(20) < 1
    fit = mest.mle(lambda r, p: bernoulli.logpmf(r, p), outcomes, mest.within(0.5, 0, 1))
    log_odds = np.log(1 / 19) + np.array([-Z, Z]) * np.sqrt(1 + 1 / 19)
    assert fit.params - Z * fit.se < 0
    assert_allclose(fit.conf_int()[0], 1 / (1 + np.exp(-log_odds)))


def test_limits_apply_to_single_elements_and_from_above():
    fit = mest.fit(lambda r, t: [r - t[0], -r - t[1]], Y, [0, mest.within(-9, upper=-3.5)])
    assert_allclose(fit.params, [4, -4])
    assert -3.6 < fit.conf_int()[1, 1] < -3.5


@pytest.mark.parametrize("as_psi", [False, True])
@pytest.mark.parametrize(("start", "limit"), [(mest.positive(1), 0), (mest.within(2, 1, 3), 1)])
def test_a_solution_on_the_boundary_is_reported(as_psi, start, limit):
    def logpdf(row, t):
        return norm.logpdf(row, t["mean"], jnp.sqrt(20 + t["v"]))

    estimator, function = (mest.fit, jax.grad(logpdf, 1)) if as_psi else (mest.mle, logpdf)
    with pytest.raises(mest.BoundaryError, match=f"on the boundary, at v = {limit},") as caught:
        estimator(function, Y, {"mean": 0, "v": start})
    assert caught.value.params == pytest.approx({"mean": 4, "v": limit})


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_proportion_of_none_or_all_is_on_the_boundary(outcome):
    for estimator, function in [(mest.fit, mean), (mest.mle, bernoulli.logpmf)]:
        with pytest.raises(mest.BoundaryError, match=f"theta = {outcome},"):
            estimator(function, [outcome] * 9, mest.within(0.5, 0, 1))
