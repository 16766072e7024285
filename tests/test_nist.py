"""NIST's certified regressions, through a loss and through psi alone."""

import warnings

import jax
import numpy as np
import pytest

import mest
from tests import nist

EXACT_FITS = {"Lanczos1", "Wampler1", "Wampler2"}


def solve(problem, start, route, rng):
    """Return the estimates and errors, in NIST's units, or None after a loud failure."""
    data, units, signs = nist.data(problem), np.ones(problem["p"]), np.ones(problem["p"])
    if route.endswith("disguised"):
        order = rng.permutation(problem["n"])
        data = {name: column[order] for name, column in data.items()}
        units, signs = 2.0 ** rng.integers(-20, 20, problem["p"]), -signs
    loss = nist.loss(problem, units)
    try:
        if route.startswith("loss"):
            fit = mest.minimize(loss, data, start / units)
        else:
            fit = mest.fit(lambda row, b: signs * jax.grad(loss, 1)(row, b), data, start / units)
    except (mest.ConvergenceError, mest.SingularError):
        return None
    return fit.vector * units, fit.se * units


ROUTES = ["loss", "psi", "loss disguised", "psi disguised"]


@pytest.fixture(scope="module")
def nonlinear():
    """Solve each problem by every route in turn, which lets them share its compilation."""
    rng = np.random.default_rng(0)
    return [
        (route, name, problem, solve(problem, start, route, rng))
        for name, problem in nist.problems("nonlinear").items()
        for route in ROUTES
        for start in problem["starts"]
    ]


@pytest.mark.parametrize("route", ROUTES)
def test_nonlinear_starts_reach_six_digits_or_an_equally_good_optimum(nonlinear, route):
    right = 0
    for _, name, problem, found in (entry for entry in nonlinear if entry[0] == route):
        if found and nist.digits(found[0], problem["certified"]) >= 6:
            right += 1
            assert name in EXACT_FITS or nist.digits(found[1], problem["sandwich_se"]) >= 6, name
        elif found:
            rss = jax.vmap(nist.loss(problem), (0, None))(nist.data(problem), found[0]).sum()
            assert rss == pytest.approx(problem["certified_rss"], rel=1e-8), name
    assert right >= 53


@pytest.mark.parametrize("route", ROUTES)
def test_linear_sets_are_right_and_filip_is_refused(route):
    rng = np.random.default_rng(0)
    for name, problem in nist.problems("linear").items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", mest.MestWarning)
            found = solve(problem, problem["starts"][0], route, rng)
        assert bool(caught) == (name in EXACT_FITS), name
        assert (found is None) == (name == "Filip"), name
        if found:
            assert nist.digits(found[0], problem["certified"]) >= (
                5 if name == "Wampler5" else 6
            ), name
            assert name in EXACT_FITS or nist.digits(found[1], problem["sandwich_se"]) >= 6, name
