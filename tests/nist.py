"""NIST's certified problems as losses, for the tests and the scoreboard."""

import jax.numpy as jnp
import numpy as np

from tests.reference import load


def problems(kind):
    return {name: p for name, p in load("nist.json")["problems"].items() if p["kind"] == kind}


def mean_function(problem, library=jnp):
    names = {name: getattr(library, name) for name in ("exp", "log", "sin", "cos", "arctan", "pi")}
    return eval(f"lambda b, x: {problem['model']}", names)


def data(problem):
    response = eval(problem["response"], {"log": np.log, "y": np.array(problem["y"])})
    return {"x": np.array(problem["x"]), "y": response}


def loss(problem, units=1.0):
    mean = mean_function(problem)
    return lambda row, b: (row["y"] - mean(b * units, row["x"])) ** 2


def digits(values, certified):
    """Return the fewest correct significant digits."""
    return -np.log10(np.abs(np.asarray(values) / certified - 1).max() + 1e-16)
