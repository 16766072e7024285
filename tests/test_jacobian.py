"""The cut Jacobian equals plain jacfwd, and cuts where it should."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.nn import sigmoid, softmax
from numpy.testing import assert_allclose

import mest
from mest.fitting.model import bind
from mest.fitting.options import Settings

P = 8
MIXING = np.random.default_rng(1).normal(size=(P, P))


def score(row, eta):
    return row["x"] * (row["y"] - sigmoid(eta))


@jax.custom_vjp
def squash(eta):
    return jnp.tanh(eta)


squash.defvjp(lambda eta: (squash(eta), eta), lambda eta, g: (g / jnp.cosh(eta) ** 2,))


def normal_score(row, t):
    def logpdf(t):
        return jax.scipy.stats.norm.logpdf(row["y"], row["x"][1:] @ t[1:], jnp.exp(t[0]))

    return jax.grad(logpdf)(t)


def stacked(row, t):
    w = row["x"][:3]
    p, m = sigmoid(w @ t[:3]), w @ t[3:6]
    a = row["y"] > 0
    return jnp.hstack([w * (a - p), w * (row["y"] - m) / p, m - t[6], t[6] * t[7] - 1])


def multinomial(row, t):
    shares = softmax(t.reshape(2, 4) @ row["x"][:4])
    return jnp.outer(row["y"] - shares, row["x"][4:]).ravel()


def group_effects(row, t):
    eta = mest.take(t[:4], row["g"]) + row["x"][:4] @ t[4:]
    return jnp.hstack([jnp.arange(4) == row["g"], row["x"][:4]]) * (row["y"] - jnp.exp(eta))


def looped(row, t):
    shrunk = lax.while_loop(lambda b: b @ b > 0.01, lambda b: b / 2, t)
    return score(row, row["x"] @ shrunk)


# Each form, and the number of tangents that its cut needs.
FORMS = {
    "dot": (lambda r, t: score(r, r["x"] @ t), 1),
    "dot reversed": (lambda r, t: score(r, jnp.dot(t, r["x"])), 1),
    "einsum": (lambda r, t: score(r, jnp.einsum("j,j", r["x"], t)), 1),
    "sum of products": (lambda r, t: score(r, (r["x"] * t).sum()), 1),
    "three factors": (lambda r, t: score(r, (r["x"] * t * r["x"]).sum()), 1),
    "term by term": (lambda r, t: score(r, sum(r["x"][j] * t[j] for j in range(P))), 1),
    "intercept apart": (lambda r, t: score(r, t[0] + r["x"][1:] @ t[1:] + r["y"]), 1),
    "nested jit": (
        lambda r, t: score(r, jax.jit(lambda a, b: jax.jit(jnp.dot)(a, b))(r["x"], t)),
        1,
    ),
    "checkpoint": (lambda r, t: score(r, jax.checkpoint(jnp.dot)(r["x"], t)), 1),
    "written twice": (lambda r, t: score(r, r["x"] @ t) * jnp.exp(r["x"] @ t), 1),
    "linear throughout": (lambda r, t: r["x"] * (r["y"] - r["x"] @ t), 1),
    "theta transformed": (lambda r, t: score(r, r["x"] @ jnp.exp(MIXING @ t / 4)), 1),
    "theta over its own element": (lambda r, t: score(r, r["x"] @ (t / (2 + t[0]))), 1),
    "element also outside": (lambda r, t: score(r, r["x"] @ t) * jnp.exp(t[2]), 2),
    "norm also outside": (lambda r, t: score(r, r["x"] @ t) + t @ t, 2),
    "ridge": (lambda r, t: score(r, r["x"] @ t) - 0.3 * t, P),
    "centred on theta": (lambda r, t: score(r, (r["x"] - t) @ t), P),
    "two predictors": (lambda r, t: score(r, r["x"][:4] @ t[:4]) * (r["x"][4:] @ t[4:]), 2),
    "predictor in a predictor": (lambda r, t: score(r, r["x"] @ t + t[1] * jnp.sin(r["x"] @ t)), 2),
    "gradient": (normal_score, 2),
    "stack": (stacked, 4),
    "matrix of coefficients": (multinomial, 2),
    "matrix in the row": (lambda r, t: r["m"].T @ (r["y"] - sigmoid(r["m"] @ t)), 3),
    "broadcast and sum": (lambda r, t: r["m"].T @ sigmoid((r["m"] * t).sum(axis=1)), 3),
    "group effects": (group_effects, 1),
    "no predictor": (lambda r, t: jnp.sin(r["x"] * t) * jnp.cumsum(t), P),
    "where": (lambda r, t: score(r, jnp.where(r["x"] @ t > 0, r["x"] @ t, t[0] ** 2)), 2),
    "cond": (lambda r, t: score(r, lax.cond(r["y"] > 0, jnp.sin, jnp.exp, r["x"] @ t)), 1),
    "scan": (lambda r, t: score(r, lax.scan(lambda c, b: (c / 2 + b, 0), r["y"], t)[0]), P),
    "while": (looped, P),
    "custom jvp": (lambda r, t: r["x"] * jax.nn.softplus(r["x"] @ t), 1),
    "custom vjp": (lambda r, t: r["x"] * squash(r["x"] @ t), 1),
    "stop gradient": (lambda r, t: score(r, r["x"] @ t) * lax.stop_gradient(r["x"] @ t), 1),
    "solve": (lambda r, t: score(r, r["x"] @ jnp.linalg.solve(MIXING + jnp.diag(t), t)), 1),
}


def compare(psi, seed):
    """Check the engine's totals against JAX's own, and return the width of the cut."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(20, 700))
    data = {
        "x": rng.normal(size=(n, P)),
        "y": rng.normal(size=n),
        "m": rng.normal(size=(n, 3, P)),
        "g": 1.0 * rng.integers(4, size=n),
    }
    theta, weights = rng.normal(size=P) / 4, rng.random(n)
    system = bind(psi, "psi", data, theta, Settings(weights=weights)).system

    totals = system.totals(theta)

    differentiate = jax.jacrev if psi is FORMS["custom vjp"][0] else jax.jacfwd

    def both(row):
        return psi(row, theta), differentiate(psi, argnums=1)(row, theta)

    values, slopes = jax.jit(jax.vmap(both))(data)
    scores = weights[:, None] * values
    for found, expected in [
        (totals.psi, scores.sum(axis=0)),
        (totals.bread, -np.tensordot(weights, slopes, 1)),
        (totals.meat, scores.T @ scores),
    ]:
        assert_allclose(found, expected, rtol=1e-10, atol=1e-12 * np.abs(expected).max())
    return system.program.cut.width


@pytest.mark.parametrize("name", FORMS)
def test_cut_jacobian_equals_jacfwd(name):
    psi, width = FORMS[name]
    assert compare(psi, seed=len(name)) == width


@pytest.mark.parametrize("seed", range(20))
def test_cut_jacobian_equals_jacfwd_on_random_expressions(seed):
    def psi(row, t):
        rng = np.random.default_rng(seed)

        def span():
            return slice(start := rng.integers(P - 2), start + 3)

        def term(depth):
            if depth == 0:
                leaves = [
                    lambda: row["x"][span()] @ t[span()],
                    lambda: (row["x"] * jnp.tanh(t)).sum(),
                    lambda: t[rng.integers(P)],
                    lambda: row["y"],
                    lambda: mest.take(t, row["g"]),
                ]
                return leaves[rng.integers(len(leaves))]()
            a, b = term(depth - 1), term(rng.integers(depth))
            joins = [a + b, a - 2 * b, a * b, jnp.sin(a) + b, a / (2 + b**2), a * sigmoid(a + b)]
            return joins[rng.integers(len(joins))]

        return jnp.hstack([row["x"][:-1] * term(3), term(2)])

    assert compare(psi, seed) <= P
