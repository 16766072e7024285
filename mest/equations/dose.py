"""Dose-response curves, by least squares."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid

from mest import Data, DataError, Equation, Feature, within
from mest.equations.common import Block, check_between, equation, least_squares, named


def emax(
    dose: Any, response: Any, effective: Sequence[float] = (), **block: Unpack[Block]
) -> Equation:
    """The curve ``e0 + emax * dose / (ed50 + dose)``.

    `effective` lists further shares of the full effect, such as 0.9, whose doses are parameters
    too.
    """
    return _curve(dose, response, effective, block, steep=False)


def log_logistic(
    dose: Any, response: Any, effective: Sequence[float] = (), **block: Unpack[Block]
) -> Equation:
    """The curve ``e0 + emax / (1 + (ed50 / dose)**hill)``, with the options of `emax`."""
    return _curve(dose, response, effective, block, steep=True)


def _curve(
    dose: Any, response: Any, effective: Sequence[float], block: Block, steep: bool
) -> Equation:
    shares = np.array([share for share in np.atleast_1d(effective) if share != 0.5], float)
    check_between("effective", [*shares, 0.5], 0, 1)
    names, doses = (
        ["e0", "emax", "ed50", "hill"][: 3 + steep],
        Feature(lambda data: _doses(data, dose)),
    )

    def predict(row: Any, theta: Any, at: Any = None) -> Any:
        given = doses(row, at)
        log_ratio = jnp.log(jnp.where(given > 0, given, 1.0)) - jnp.log(theta[2])
        return theta[0] + theta[1] * (given > 0) * sigmoid(log_ratio * (theta[3] if steep else 1))

    def loss(row: Any, theta: Any) -> Any:
        return (row[response] - predict(row, theta)) ** 2 / 2

    def with_doses(row: Any, theta: Any) -> Any:
        wanted = theta[2] * (shares / (1 - shares)) ** (1 / theta[3] if steep else 1)
        return -jax.grad(loss, 1)(row, theta[: len(names)]), wanted - theta[len(names) :]

    def init(data: Data) -> Any:
        start = _best_on_a_grid(_doses(data, dose), data.numbers(response), data.weights, steep)
        values = named(
            [*start[: len(names)], *start[2] * (shares / (1 - shares)) ** (1 / start[3])],
            [*names, *(f"ed{100 * s:g}" for s in shares)],
        )
        return within(values, [-np.inf] * 2 + [0] * (len(values) - 2))

    function: dict[str, Callable[..., Any]] = {"psi": with_doses} if len(shares) else {"loss": loss}
    return equation(block, init=init, predict=predict, **function)


def _doses(data: Data, dose: Any) -> np.ndarray:
    data.require(data.numbers(dose) >= 0, f"the dose {dose!r} must be zero or more")
    return data[dose]


def _best_on_a_grid(
    dose: np.ndarray, y: np.ndarray, weights: np.ndarray, steep: bool
) -> list[float]:
    """Return the best curve over a grid of ED50s and slopes; it is linear in the other two."""
    if len(np.unique(dose)) < 3 + steep:
        raise DataError(f"this curve needs at least {3 + steep} distinct doses.")
    rows = np.random.default_rng(0).permutation(len(y))[:2000]
    best, least, grid = [], np.inf, np.geomspace(dose[dose > 0].min() / 2, dose.max() * 2, 15)
    dose, y, weights = dose[rows], y[rows], weights[rows]
    for ed50 in grid:
        for hill in (0.5, 1, 2, 4) if steep else (1,):
            power = (dose / ed50) ** hill
            x = np.column_stack([np.ones(len(y)), power / (1 + power)])
            beta = least_squares(x, y, weights)
            if (error := weights @ (y - x @ beta) ** 2) < least:
                best, least = [*beta, ed50, hill], error
    return best
