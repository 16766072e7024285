"""One compilation serves any n and any closed-over values, and is never stale."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax
from numpy.testing import assert_allclose

import mest
from mest.engine import program
from tests.models import logit, logit_logpdf, simulated

Y = np.arange(1.0, 8)


@pytest.fixture
def compilations():
    events = []

    def listen(event, *args, **kwargs):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(("estimator", "function"), [(mest.fit, logit), (mest.mle, logit_logpdf)])
def test_one_compilation_serves_every_n_and_weighting(compilations, estimator, function):
    for n in (60, 513, 4097, 70_001):
        data = simulated(logit, n, p=11)
        estimator(function, data, np.zeros(11))
        estimator(function, data, np.zeros(11), weights=1 + data["y"], freq=np.arange(n) % 2 + 1)
    assert len(compilations) == 1


def test_one_compilation_serves_every_closed_over_value(compilations):
    for scale, shift in [(1, np.array([1.0, 2])), (2.5, np.array([0.0, 7])), (-3, np.ones(2))]:
        fit = mest.fit(lambda r, t, c=scale, s=shift: jnp.array([r**3, r]) + s - c * t, Y, [0, 0])
        assert_allclose(fit.params, (shift + np.array([np.mean(Y**3), 4])) / scale)
    assert len(compilations) == 1


def test_unread_columns_and_their_order_need_no_compilation(compilations):
    for table in (pd.DataFrame({"a": Y, "b": Y**2}), pd.DataFrame({"b": Y**2, "c": "", "a": Y})):
        assert mest.fit(lambda r, t: r["b"] / r["a"] - t, table, 0).params == pytest.approx(4)
    assert len(compilations) == 1


STATE = {}


@jax.jit
def jitted_helper(value):
    return STATE["c"] * value


def loop_body(_, value):
    return STATE["c"] * value


def branch(value):
    return STATE["c"] * value


@pytest.mark.parametrize(
    "times_c",
    [
        lambda value: STATE["c"] * value,
        lambda value: value * jnp.array([STATE["c"], 0])[0],
        lambda value: sum([value] * STATE["c"]),
        lambda value: value * jnp.arange(5.0)[STATE["c"]],
        jitted_helper,
        lambda value: lax.fori_loop(0, 1, loop_body, value),
        lambda value: lax.cond(value > 1e9, jnp.sin, branch, value),
        jax.checkpoint(branch),
    ],
)
def test_a_changed_global_is_never_stale(times_c):
    def psi(row, theta):
        return row - times_c(theta)

    for STATE["c"] in (1, 2, 4, 2):
        assert mest.fit(psi, Y, 0).params == pytest.approx(4 / STATE["c"])


def test_an_array_changed_in_place_is_never_stale():
    shift = np.zeros(2)

    def psi(row, theta):
        return row + shift - theta

    first = mest.fit(psi, Y, [0, 0])
    shift[1] = 5
    assert_allclose(mest.fit(psi, Y, [0, 0]).params, [4, 9])
    assert_allclose(first.influence()[:, 1], Y - 4)


@pytest.mark.parametrize("rule", ["jvp", "vjp"])
def test_a_value_seen_only_by_a_derivative_rule_is_never_stale(rule):
    for slope in (1.0, 1.25):
        if rule == "jvp":
            same = jax.custom_jvp(lambda t: t)
            same.defjvp(lambda t, dt, slope=slope: (t[0], slope * dt[0]))
        else:
            same = jax.custom_vjp(lambda t: t)
            same.defvjp(lambda t: (t, None), lambda _, g, slope=slope: (slope * g,))
        fit = mest.fit(lambda r, t, same=same: r - same(t), Y, 0)
        assert_allclose([fit.params, fit.bread[0, 0]], [4, slope])


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(program, "MOST_PROGRAMS", 2)
    monkeypatch.setattr(program, "_programs", type(program._programs)())
    for power in (5, 6, 7):
        mest.fit(lambda r, t, power=power: r**power - t, Y, 0)
    assert len(program._programs) == 2


def test_a_constant_once_jitted_in_float32_keeps_its_digits():
    script = """
import jax, numpy as np
shift = np.array([1e8 + 0.125, 0.1])
jax.jit(lambda v: v + shift)(np.ones(2))
import mest
print(*mest.fit(lambda r, t: r + shift - t, np.arange(5.0), [0, 0]).params)
print(jax.numpy.ones(1).dtype.itemsize)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert_allclose(
        np.array(done.stdout.split(), float), [1e8 + 2.125, 2.1, 8], 1e-14, err_msg=done.stderr
    )
