"""psi with steps in theta."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from scipy import optimize, stats

import mest
from tests.models import ols, simulated

GRID = stats.norm.ppf((np.arange(1001) + 0.5) / 1001)
SAMPLE = np.random.default_rng(0).exponential(size=301)

QUARTILES = [
    lambda r, t: 0.25 - (r <= t),
    lambda r, t: (t > r).astype(int) - 0.25,
    lambda r, t: jnp.where(r - t < 0, -0.75, 0.25),
    lambda r, t: 0.25 * (r > t) - 0.75 * ~(r > t),
    lambda r, t: jnp.sign(r - t) - 0.5,
    lambda r, t: 0.25 - jnp.heaviside(t - r, 0.5),
    lambda r, t: 0.25 - 1 * ((r <= t) & (r > -1)),
    lambda r, t: lax.cond(r <= t, lambda: -0.75, lambda: 0.25),
    jax.grad(lambda r, t: jnp.maximum(0.25 * (r - t), 0.75 * (t - r)), 1),
]


@pytest.mark.parametrize("psi", QUARTILES)
def test_any_spelling_of_a_quantile_gives_the_order_statistic(psi):
    fit = mest.fit(psi, SAMPLE, 0)
    assert fit.params == pytest.approx(np.sort(SAMPLE)[75], rel=1e-8)
    # Siddiqui's estimate, from the spacing of the order statistics 30 places to either side.
    sparsity = (np.sort(SAMPLE)[105] - np.sort(SAMPLE)[45]) / (60 / 301)
    assert fit.se == pytest.approx(sparsity * np.sqrt(0.25 * 0.75 / 301), rel=0.05)
    assert "psi has a step in 'theta', so the bread is kernel-smoothed" in str(fit)


def test_several_quantiles_have_the_asymptotic_covariance():
    levels = np.array([0.1, 0.5, 0.75])
    fit = mest.fit(lambda r, t: levels - (r <= t), GRID, np.zeros(3))
    density = stats.norm.pdf(stats.norm.ppf(levels))
    expected = (np.minimum.outer(levels, levels) - np.outer(levels, levels)) / np.outer(
        density, density
    )
    assert_allclose(fit.params, np.quantile(GRID, levels, method="inverted_cdf"), atol=1e-8)
    assert_allclose(fit.cov * 1001, expected, rtol=0.1)


@pytest.mark.parametrize(("unit", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_units_and_order_change_no_quantile(unit, shift):
    expected = mest.fit(QUARTILES[0], SAMPLE, 0)
    fit = mest.fit(QUARTILES[0], SAMPLE[::-1] * unit + shift, 0)
    assert_allclose(
        [(fit.params - shift) / unit, fit.se / unit], [expected.params, expected.se], 1e-5
    )


def test_a_median_between_two_rows_lies_between_them():
    fit = mest.fit(lambda r, t: 0.5 - (r <= t), SAMPLE[:300], 0)
    assert np.sort(SAMPLE[:300])[149] < fit.params < np.sort(SAMPLE[:300])[150]


def test_freq_and_subsets_give_the_quantile_of_the_rows_that_count():
    freq = np.arange(301) % 3
    expected = mest.fit(QUARTILES[0], np.repeat(SAMPLE, freq)[1:], 0)
    freq[1] = 0
    data = {"y": np.r_[SAMPLE, np.full(900, 0.3)], "seen": np.arange(1201) < 301}
    fit = mest.fit(
        lambda r, t: r["seen"] * QUARTILES[0](r["y"], t), data, 0, freq=np.r_[freq, [1] * 900]
    )
    assert_allclose([fit.params, fit.se], [expected.params, expected.se], 1e-6)


@pytest.mark.parametrize("n", [200, 20_000])
def test_quantile_regression_equals_the_linear_programme(n):
    data = simulated(ols, n, p=4)
    fit = mest.fit(lambda r, b: r["x"] * (0.3 - (r["y"] <= r["x"] @ b)), data, np.zeros(4))
    dual = optimize.linprog(
        -data["y"], A_eq=data["x"].T, b_eq=np.zeros(4), bounds=(-0.7, 0.3), method="highs-ipm"
    )
    assert_allclose(fit.params, -dual.eqlin.marginals, rtol=1e-6)


def test_least_absolute_deviations_and_the_laplace_likelihood_give_the_median():
    fit = mest.minimize(lambda r, t: abs(r - t), GRID + 3, 0)
    laplace = mest.mle(
        lambda r, t: -abs(r - t[0]) / t[1] - jnp.log(t[1]), GRID + 3, [0, mest.positive(1)]
    )
    assert_allclose([fit.params, *laplace.params], [3, 3, np.abs(GRID).mean()], 1e-6)
    assert_allclose([fit.se, laplace.se[0]], np.sqrt(np.pi / 2 / 1001), rtol=0.05)


def test_a_kink_beside_a_step_keeps_its_exact_bread():
    def psi(r, t):
        huber = jnp.where(abs(r - t[0]) <= 1.345, r - t[0], 1.345 * jnp.sign(r - t[0]))
        return huber, 0.5 - (r <= t[1])

    fit = mest.fit(psi, SAMPLE, [0, 0])
    assert fit.bread[0, 0] == pytest.approx(np.mean(abs(SAMPLE - fit.params[0]) <= 1.345), 1e-12)


def test_ties_at_the_step_are_pointed_out_or_refused():
    with pytest.warns(mest.MestWarning, match="tie exactly"):
        assert mest.fit(lambda r, t: 0.5 - (r <= t), np.round(4 * GRID), 1).params == pytest.approx(
            0, abs=1e-6
        )
    with pytest.raises(mest.EquationError, match="tie exactly.*continuous variable"):
        mest.fit(lambda r, t: 0.5 - (r <= t), np.round(GRID), 1)


@pytest.mark.parametrize(
    "step",
    [
        lambda r, t: jnp.floor(r - t),
        lambda r, t: jnp.argmax(jnp.array([r, t])),
        lambda r, t: lax.fori_loop(0, 2, lambda _, total: total + (r <= t), 0.0),
        lambda r, t: jnp.array([1.0, 5.0])[1 * (r <= t)],
    ],
)
def test_a_step_that_cannot_be_smoothed_is_refused(step):
    with pytest.raises(mest.EquationError, match="not smooth"):
        mest.fit(lambda r, t: [r - t[0], step(r, t[0]) - t[1]], SAMPLE, [0, 0])


def test_interpolation_in_theta_is_no_step():
    knots = np.linspace(-9, 9, 7)
    fit = mest.fit(lambda r, t: jnp.interp(r - t, knots, 2 * knots), SAMPLE, 0)
    assert_allclose([fit.params, fit.se], [SAMPLE.mean(), SAMPLE.std() / np.sqrt(301)])


def test_a_loss_that_jumps_is_refused():
    with pytest.raises(mest.EquationError, match="loss is not smooth: it jumps as 'cut'"):
        mest.minimize(lambda r, t: (r - t["b"] * (r > t["cut"])) ** 2, SAMPLE, {"b": 0, "cut": 1})
