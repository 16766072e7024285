"""Ordinary inputs on which an estimator can return a plausible wrong number."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import stats

import mest
from tests.models import design, logit, logit_logpdf, ols, poisson, poisson_logpdf, regress

i = np.arange(200)
x, z, e = np.sin(i), np.cos(3 * i), np.sin(i * i)
y = 1 + 2 * x + e
yb = 1.0 * (x + 2 * e > 0)
d = 1.0 * (i < 10)
q = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
OLS, OLS_SE = np.array([1.004070, 2.008331]), np.array([0.0494454, 0.0715717])


def check(fit, estimates, se=None, rtol=1e-5):
    assert_allclose(fit.vector, estimates, rtol=rtol, atol=1e-8 * (np.array(estimates) == 0).any())
    if se is not None:
        assert_allclose(np.sqrt(np.diag(fit.cov)), se, rtol=rtol)


def table_ols(row, beta):
    residual = row["y"] - beta[0] - beta[1] * row["x"]
    return [residual, residual * row["x"]]


def gradient(function):
    return jax.grad(function, argnums=1)


def logit_by_hand(row, beta):
    return row["x"] * (row["y"] - 1 / (1 + jnp.exp(-row["x"] @ beta)))


LOGITS = [(mest.fit, logit), (mest.fit, logit_by_hand), (mest.mle, logit_logpdf)]
POISSONS = [(mest.fit, poisson), (mest.mle, poisson_logpdf)]


def test_01_baseline():
    check(regress(ols, y, x), OLS, OLS_SE)
    check(regress(logit, yb, x), [-0.108148, 0.639373], [0.145254, 0.208287])


@pytest.mark.parametrize(("estimator", "function"), LOGITS)
def test_02_complete_separation(estimator, function):
    with pytest.raises(
        mest.ConvergenceError, match=r"theta\[1\].*diverge.*no finite root.*separation"
    ):
        regress(function, x > 0, x, estimator=estimator)


@pytest.mark.parametrize(("estimator", "function"), LOGITS)
def test_03_quasi_separation(estimator, function):
    with pytest.raises(mest.ConvergenceError, match=r"found: 'theta\[2\]' diverges.*separation"):
        regress(function, np.maximum(yb, d), x, d, estimator=estimator)


@pytest.mark.parametrize(("estimator", "function"), LOGITS)
@pytest.mark.parametrize("start", [22.0, 40.0, 800.0])
def test_03_quasi_separation_from_a_start_far_out(estimator, function, start):
    with pytest.raises(mest.MestError, match=r"theta\[2\]"):
        estimator(function, design(np.maximum(yb, d), x, d), [0, 0, start])


@pytest.mark.parametrize(("estimator", "function"), LOGITS)
def test_03_quasi_separation_of_the_reference_group(estimator, function):
    with pytest.raises(mest.ConvergenceError, match=r"'theta\[0\]' and 'theta\[2\]' diverge"):
        regress(function, np.maximum(yb, d), x, 1 - d, estimator=estimator)


@pytest.mark.parametrize(("estimator", "function"), POISSONS)
def test_04_poisson_group_with_only_zeros(estimator, function):
    with pytest.raises(mest.ConvergenceError, match=r"found: 'theta\[1\]' diverges.*separation"):
        regress(function, (i % 4) * (1 - d), d, estimator=estimator)


def test_05_exact_collinearity():
    with pytest.raises(
        mest.SingularError, match=r"^'theta\[1\]' and 'theta\[2\]' are not identified"
    ):
        regress(ols, y, x, 2 * x)
    with pytest.raises(
        mest.SingularError, match=r"^'theta\[0\]', 'theta\[1\]' and 'theta\[2\]' are not"
    ):
        regress(ols, y, d, 1 - d)


def test_06_collinearity_blurred_by_rounding():
    with pytest.raises(
        mest.SingularError, match=r"^'theta\[1\]', 'theta\[2\]' and 'theta\[3\]' are not"
    ):
        regress(ols, y, x, z, 0.1 * x + 0.3 * z)


def test_07_near_collinearity_that_can_be_solved():
    fit = regress(ols, y, x, x + 1e-4 * z)
    assert_allclose([fit.params[2], fit.se[2]], [-1317.117, 687.8145], rtol=1e-6)


def test_08_near_collinearity_beyond_float64():
    with pytest.raises(
        mest.SingularError, match=r"^'theta\[1\]' and 'theta\[2\]'.*ill-conditioned"
    ):
        regress(ols, y, x, x + 1e-9 * z)


@pytest.mark.parametrize("unit", [1e9, 1e-9])
def test_09_covariate_in_extreme_units(unit):
    check(regress(ols, y, unit * x), OLS / [1, unit], OLS_SE / [1, unit])


@pytest.mark.parametrize("unit", [1e9, 1e-12])
def test_10_response_in_extreme_units(unit):
    check(regress(ols, unit * y, x), unit * OLS, unit * OLS_SE)


def test_11_calendar_year_and_its_square():
    u = 2000.0 + i % 21
    fit = regress(ols, y, u, u**2)
    assert_allclose([fit.params[2], fit.se[2]], [7.888685e-4, 3.49068e-3], rtol=1e-5)


def test_12_unix_time_daily():
    fit = regress(ols, y, 1.7e9 + 86400.0 * i)
    assert_allclose([fit.params[1], fit.se[1]], [1.341443e-9, 2.242515e-8], rtol=1e-5)


def test_13_unix_time_each_second():
    with pytest.raises(mest.SingularError, match="ill-conditioned.*centre"):
        regress(ols, y, 1.7e9 + i)


@pytest.mark.parametrize(("estimator", "function"), POISSONS)
def test_14_first_newton_step_overflows(estimator, function):
    fit = regress(function, np.round(1e4 * np.exp(x + 0.1 * e)), x, estimator=estimator)
    check(fit, [9.212095, 1.005227], [0.00497390, 0.00810711])


def test_15_start_from_which_newton_runs_away():
    def logpdf(r, t):
        return norm.logpdf(r, t[0], t[1])

    for fit in (mest.mle(logpdf, y, [0, 10]), mest.fit(gradient(logpdf), y, [0, 10])):
        check(fit, [1.013168, 1.581340], [0.111818, 0.0559292])


def test_16_estimate_exactly_zero():
    check(mest.fit(lambda r, t: r - t, q, 1), [0], [0.0316022])


@pytest.mark.parametrize(("covariate", "slope"), [(x, 2), (x - x.mean(), 1 / 3)])
def test_17_perfect_fit(covariate, slope):
    with pytest.warns(mest.MestWarning, match="meat is zero"):
        fit = regress(ols, covariate / (1 / slope), covariate)
    check(fit, [0, slope])
    assert fit.se.max() < 1e-12


@pytest.mark.parametrize(
    "table",
    [
        lambda values: pd.DataFrame({"x": x, "y": np.array(values, float)}),
        lambda values: pd.DataFrame({"x": x, "y": pd.Series(values, dtype=object)}),
        lambda values: pd.DataFrame({"x": x, "y": pd.array(values, "Float64")}),
        lambda values: pd.DataFrame({"x": x, "y": [pd.NA if v is None else v for v in values]}),
        lambda values: pl.DataFrame({"x": x, "y": values}),
    ],
)
def test_18_missing_value_in_a_used_column(table):
    data = table([*y[:7].tolist(), None, *y[8:].tolist()])
    with pytest.raises(mest.DataError, match="'y' has 1 missing value, first in row 7"):
        mest.fit(table_ols, data, [0, 0])
    fit = mest.fit(table_ols, data, [0, 0], missing="drop")
    check(fit, [1.008903, 2.014690])
    assert fit.nobs == 199
    assert "1 row dropped" in str(fit)


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_19_infinity_in_a_used_column(missing):
    with pytest.raises(mest.DataError, match="'y' has 1 infinite value, first in row 7.*finite"):
        regress(ols, np.where(i == 7, np.inf, y), x, missing=missing)


def test_20_nan_swallowed_by_a_comparison():
    with pytest.raises(mest.DataError, match="50 missing values, first in row 0"):
        mest.fit(lambda r, t: (r > 0) - t, np.where(i < 50, np.nan, x), 0)


def test_21_junk_in_unused_columns():
    fit = mest.fit(table_ols, pd.DataFrame({"a": np.nan, "b": "text", "x": x, "y": y}), [0, 0])
    check(fit, OLS, OLS_SE)
    assert fit.nobs == 200


@pytest.mark.parametrize(
    ("column", "kind"),
    [(np.where(x > 0, "a", "b"), "text"), (pd.date_range("2020-01-01", periods=200), "dates")],
)
def test_22_text_or_dates_in_a_used_column(column, kind):
    with pytest.raises(mest.DataError, match=f"'x' holds {kind}.*Encode"):
        mest.fit(table_ols, pd.DataFrame({"x": column, "y": y}), [0, 0])


def test_23_categorical_column():
    data = pd.DataFrame({"x": pd.Categorical(10 * (i % 3) ** 2), "y": y})
    with pytest.raises(mest.DataError, match="'x' is categorical.*Encode"):
        mest.fit(table_ols, data, [0, 0])


def test_24_nullable_integers():
    fit = mest.fit(table_ols, pd.DataFrame({"x": pd.array(i % 5, "Int64"), "y": y}), [0, 0])
    check(fit, [0.984220, 0.0144739], [0.193586, 0.0796818])


def test_25_boolean_covariate():
    fit = mest.fit(table_ols, pd.DataFrame({"x": x > 0, "y": y}), [0, 0])
    check(fit, [-0.264322, 2.554980], [0.0911186, 0.131807])


def test_26_arithmetic_on_booleans():
    data = pd.DataFrame({"a": x > 0, "b": z > 0})
    check(mest.fit(lambda r, t: r["a"] + r["b"] - t, data, 0), [1.0])
    with pytest.raises(mest.EquationError, match="TypeError.*1 - a"):
        mest.fit(lambda r, t: ~r["a"] - t, data, 0)


def test_27_narrow_integers_overflow():
    check(mest.fit(lambda r, t: r**2 - t, (2000 + i % 21).astype(np.int16), 0), [4039031.075])
    check(mest.fit(lambda r, t: 2 * r - 1 - t, (i % 2).astype(np.uint8), 0), [0])


def test_28_column_of_shape_n_by_1():
    check(regress(ols, y[:, None], x), OLS, OLS_SE)


def test_29_psi_uses_a_whole_column():
    with pytest.raises(mest.EquationError, match=r"\(2,\).*\(200,\).*captured a whole column"):
        regress(lambda r, t: r["x"] * (y - r["x"] @ t), y, x)


@pytest.mark.parametrize("size", [1, 3])
def test_30_psi_and_theta_differ_in_length(size):
    with pytest.raises(mest.EquationError, match=f"2 equations.*{size} parameter"):
        mest.fit(table_ols, {"x": x, "y": y}, np.zeros(size))


def test_31_columns_differ_in_length():
    with pytest.raises(mest.DataError, match="'x' has 199 rows.*'y' has 200"):
        mest.fit(lambda r, t: r["x"] * t - r["y"], {"x": x[:199], "y": y}, 0)


def test_32_integer_start():
    check(mest.fit(ols, design(y, x), [0, 0]), OLS, OLS_SE)


def test_33_jax_left_at_float32():
    script = """
import os; os.environ["JAX_ENABLE_X64"] = "0"
import jax, numpy as np, mest
i = np.arange(200); y = 1 + 2 * np.sin(i) + np.sin(i * i); u = 2000.0 + i % 21
fit = mest.fit(lambda r, t: r - t, 1e8 + y, 0)
data = np.column_stack([u**0, u, u**2]), y
year = mest.fit(lambda r, t: r[0] * (r[1] - r[0] @ t), data, [0, 0, 0])
print(fit.params, fit.se, year.params[2], year.se[2], jax.numpy.ones(1).itemsize)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    estimate, *rest = map(float, output.split())
    assert estimate == pytest.approx(100000001.013168, abs=1e-5)
    assert_allclose(rest, [0.111818, 7.888685e-4, 3.49068e-3, 4], rtol=1e-5)


def test_33_float32_data_are_widened():
    narrow = (1e4 + y).astype(np.float32)
    check(mest.fit(lambda r, t: r - t, narrow, 0), [narrow.astype(float).mean()], rtol=1e-14)


@pytest.mark.parametrize("wrap", [lambda psi: psi, jax.jit])
def test_34_global_changes_between_fits(wrap):
    psi = wrap(lambda r, t: r - c * t)
    for c, expected in [(1, 1.013168), (2, 0.506584)]:  # noqa: B007
        check(mest.fit(psi, y, 0), [expected])


def test_35_nan_derivative_from_where():
    def loss(r, t):
        return (r["y"] - jnp.where(r["u"] > 0, jnp.exp(t[0] + t[1] * jnp.log(r["u"])), 0)) ** 2

    data = {"u": i % 5, "y": 2 * np.sqrt(i % 5) + 0.1 * e}
    for estimator, function in [(mest.minimize, loss), (mest.fit, gradient(loss))]:
        with pytest.raises(
            mest.EquationError,
            match="row 0.*derivative.*unselected branch.*where|derivative in row 0.*unselected",
        ):
            estimator(function, data, [0.6, 0.5])


def test_36_missing_rows_masked_by_where():
    seen = i % 4 != 0
    data = {**design(np.where(seen, y, np.nan), x), "seen": seen}
    for covariates in (data["x"], np.where(seen[:, None], data["x"], np.nan)):
        data = {**data, "x": covariates}
        fit = mest.fit(
            lambda r, t: jnp.where(r["seen"], ols(r, t), 0), data, [0, 0], missing="allow"
        )
        check(fit, [0.988535, 2.003103], [0.0575968, 0.0827110])
    with pytest.raises(mest.EquationError, match="derivative in row 0.*unselected branch"):
        mest.minimize(
            lambda r, t: jnp.where(r["seen"], (r["y"] - r["x"] @ t) ** 2, 0),
            data,
            [0, 0],
            missing="allow",
        )


def test_37_psi_is_a_step():
    fit = mest.fit(lambda r, t: 0.5 - (r <= t), q, 0.3)
    assert abs(fit.params) < 0.002
    assert fit.se == pytest.approx(0.03963, rel=0.1)
    assert "smoothed" in str(fit)


def test_38_step_mixed_with_smooth_terms():
    fit = mest.fit(lambda r, t: [r - t[0], (r <= t[0]) - t[1]], q, [0.1, 0.3])
    check(fit, [0, 0.5])
    assert fit.se[1] == pytest.approx(0.00953, rel=0.1)


HUBERS = [
    lambda r, t: jnp.clip(r - t, -1.345, 1.345),
    lambda r, t: jnp.where(abs(r - t) <= 1.345, r - t, 1.345 * jnp.sign(r - t)),
    lambda r, t: (r - t) * (abs(r - t) <= 1.345) + 1.345 * jnp.sign(r - t) * (abs(r - t) > 1.345),
    lambda r, t: jax.lax.cond(abs(r - t) <= 1.345, lambda: r - t, lambda: 1.345 * jnp.sign(r - t)),
]


@pytest.mark.parametrize("psi", HUBERS)
@pytest.mark.parametrize("start", [50.2, 0])
def test_39_and_40_kink_without_a_jump_also_from_a_flat_start(psi, start):
    fit = mest.fit(psi, q + 50, start)
    check(fit, [50], [0.0324196])
    assert "smoothed" not in str(fit)


@pytest.mark.parametrize(
    ("shape", "se"),
    [(lambda u: u * jnp.exp(-u * u / 2), 0.0392387), (lambda u: 2 * u / (1 + u * u), 0.0362382)],
)
def test_41_redescending_psi(shape, se):
    check(mest.fit(lambda r, t: shape(r - t), q + 10, 0), [10], [se])


def test_41_biweight_from_where_it_is_flat():
    def biweight(r, t):
        return jnp.where(abs(r - t) < 4.685, (r - t) * (1 - ((r - t) / 4.685) ** 2) ** 2, 0)

    with pytest.raises(mest.ConvergenceError, match="flat.*another start"):
        mest.fit(biweight, q + 10, 0)


def test_42_root_is_a_minimum_of_the_likelihood():
    fit = mest.minimize(lambda r, t: jnp.log1p((r - t) ** 2), [-5, 5] * 50, 0.1)
    check(fit, [np.sign(fit.params) * 4.898979], [0.0208333])


def mixture(r, t):
    return jnp.logaddexp(norm.logpdf(r, t[0]), norm.logpdf(r, t[1]))


@pytest.mark.parametrize(
    ("estimator", "function", "start"),
    [
        (mest.mle, mixture, [0.1, -0.1]),
        (mest.mle, mixture, [0.5, 0.5]),
        (mest.fit, gradient(mixture), [0.1, -0.1]),
    ],
)
def test_43_a_saddle_is_passed_by(estimator, function, start):
    fit = estimator(function, np.concatenate([q - 2, q + 2]), start)
    assert_allclose(
        [*np.sort(fit.params), *fit.se], [-1.999818, 1.999818, 0.0346309, 0.0346309], 1e-5
    )


def test_43_a_saddle_is_named():
    data = np.concatenate([q - 2, q + 2])
    with pytest.raises(mest.ConvergenceError, match="saddle"):
        mest.mle(mixture, data, [0, 0])
    with pytest.warns(mest.MestWarning, match="symmetric and indefinite"):
        mest.fit(gradient(mixture), data, [0, 0])


@pytest.mark.parametrize("as_psi", [False, True])
def test_44_maximum_on_the_boundary(as_psi):
    def solve(variance, start):
        def logpdf(r, t):
            return norm.logpdf(r, 0, jnp.sqrt(1 + variance(t)))

        return (
            mest.fit(gradient(logpdf), q / 2, start) if as_psi else mest.mle(logpdf, q / 2, start)
        )

    with pytest.raises(mest.ConvergenceError, match="'theta' diverges"):
        solve(jnp.exp, -1)
    with pytest.warns(mest.MestWarning, match="psi is zero in every row"):
        solve(jnp.square, 0.2)


@pytest.mark.parametrize(
    ("estimator", "function"),
    [
        (mest.fit, lambda r, t: -1 / t),
        (mest.mle, lambda r, t: -jnp.log(t)),
        (mest.mle, lambda r, t: jnp.where(r <= t, -jnp.log(t), -jnp.inf)),
        (mest.mle, lambda r, t: jax.scipy.stats.uniform.logpdf(r, 0, t)),
    ],
)
def test_45_uniform(estimator, function):
    with pytest.raises(mest.ConvergenceError, match="no root"):
        estimator(function, (i + 1) / 200, 2)


@pytest.mark.parametrize("psi", [lambda r, t: r * r + t * t, lambda r, t: -r - jnp.exp(t)])
def test_46_no_root_exists(psi):
    with pytest.raises(mest.ConvergenceError, match="no root.*smallest residual") as caught:
        mest.fit(psi, y, 1)
    assert caught.value.history
    assert np.isfinite(caught.value.params)


@pytest.mark.parametrize("start", [1, 1e-5, 0])
def test_47_bread_vanishes_at_the_root(start):
    with pytest.raises(mest.SingularError, match="singular"):
        mest.fit(lambda r, t: r - t**3, [-1, 1] * 50, start)


def test_48_n_at_most_p():
    with pytest.raises(mest.DataError, match="n = 3.*p = 4"):
        regress(ols, y[:3], x[:3], z[:3], e[:3])
    with pytest.raises(mest.DataError, match="n = 2.*p = 2"):
        regress(ols, y[:2], x[:2])


def test_49_one_cluster_and_two_clusters():
    with pytest.raises(mest.DataError, match="only 1 cluster"):
        regress(ols, y, x, cov=mest.Cluster(0 * i))
    with pytest.warns(mest.MestWarning, match=r"too few clusters \(2\)"):
        fit = regress(ols, y, x, cov=mest.Cluster(i % 2, "CR0"))
    assert_allclose(fit.se, [0.03257, 0.01697], rtol=1e-3)


def test_50_missing_cluster_labels():
    clusters = mest.Cluster(np.where(i < 30, np.nan, i % 20))
    with pytest.raises(mest.DataError, match="cluster has 30 missing values, first in row 0"):
        regress(ols, y, x, cov=clusters)
    with pytest.raises(mest.DataError, match="cluster has 30 missing values, first in row 0"):
        regress(ols, y, x).with_cov(clusters)
    dropped = regress(ols, y, x, cov=clusters, missing="drop")
    assert_allclose(dropped.cov, regress(ols, y[30:], x[30:], cov=mest.Cluster(i[30:] % 20)).cov)


def test_51_singleton_dummy():
    with pytest.warns(mest.MestWarning, match=r"^'theta\[2\]' rests.*leverage 1: row 0\."):
        fit = regress(ols, y, x, i == 0)
    assert fit.params[2] == pytest.approx(-0.00409036, rel=1e-5)
    for cov in ("HC2", "HC3", "HC4", "HC4m", "HC5"):
        with pytest.raises(mest.DataError, match="row 0 has leverage 1"):
            fit.with_cov(cov)
    for kind in ("CR2", "CR3", "jackknife"):
        with pytest.raises(mest.MestError, match="cluster 'a0'"):
            fit.with_cov(mest.Cluster([f"a{k // 5}" for k in i], kind))


def test_51_singleton_reference_group():
    with pytest.warns(
        mest.MestWarning, match=r"'theta\[0\]' and 'theta\[2\]'.*leverage 1: row 5\."
    ):
        regress(poisson, 1 + i % 3, x, i != 5)


def test_52_zero_weights():
    fit = regress(ols, y, x, weights=1.0 * (i < 100))
    check(fit, [1.018833, 2.016516], [0.0701295, 0.103296])
    check(fit.with_cov("HC1"), [1.018833, 2.016516], [0.0708415, 0.104345])
    assert fit.nobs == 100


@pytest.mark.parametrize(
    ("weights", "fault"),
    [
        (np.where(i < 20, -1, 1), "20 negative values, first in row 0"),
        (np.where(i == 3, np.nan, 1), "1 missing value, first in row 3"),
        (0 * i, "zero in every row"),
    ],
)
def test_53_bad_weights(weights, fault):
    with pytest.raises(mest.DataError, match=f"weights.*{fault}"):
        regress(ols, y, x, weights=weights)


@pytest.mark.parametrize(
    "pick", [mest.take, lambda t, g: t[g.astype(int)], lambda t, g: jnp.take(t, jnp.int32(g))]
)
def test_54_index_from_data_out_of_range(pick):
    data = {"g": i % 4, "y": i % 4 + 0.1 * e}
    with pytest.raises(mest.DataError, match="index 3 is out of range for size 3 in row 3.*'g'"):
        mest.minimize(lambda r, t: (r["y"] - pick(t, r["g"])) ** 2, data, np.zeros(3))


def test_55_literal_index_out_of_range():
    def psi(r, t):
        return jnp.array([1, r["x"]]) * (r["y"] - t[0] - t[1] * r["x"] - t[2] * r["x"] ** 2)

    with pytest.raises(mest.EquationError, match="index 2 is out of range for size 2"):
        mest.fit(psi, {"x": x, "y": y}, [0, 0])
