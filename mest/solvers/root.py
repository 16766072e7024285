"""A verified root, with its inverse bread and sandwich computed to full accuracy."""

from dataclasses import dataclass

import numpy as np

from mest.engine.system import System
from mest.solvers.point import Point

# The sandwich loses as many digits as the condition number has. Past this, they are won back.
_PLAIN_CONDITION = 1e6


@dataclass(frozen=True)
class Root:
    """The free parameters, with sums over the rows: `sandwich` is A^-1 B A^-T."""

    theta: np.ndarray
    objective: float
    bread: np.ndarray
    meat: np.ndarray
    inverse: np.ndarray
    sandwich: np.ndarray
    is_saddle: bool = False


def sandwich(inverse: np.ndarray, meat: np.ndarray) -> np.ndarray:
    product = inverse @ meat @ np.swapaxes(inverse, -1, -2)
    return (product + np.swapaxes(product, -1, -2)) / 2


def settle(system: System, point: Point, take_step: bool = True, refine: bool = True) -> Root:
    """Return the root at `point`.

    Summing an ill-conditioned bread rounds away its weak directions, as normal equations do.
    One more pass, with each row first turned to coordinates in which the bread is near the
    identity, is as accurate as a QR factorisation.
    """
    theta, inverse = point.theta + take_step * point.step, point.inverse
    covariance = sandwich(inverse, point.meat)
    if refine and system.is_rowwise and point.condition > _PLAIN_CONDITION:
        left, right = point.spectrum.factors(len(theta))
        turned = Point.at(system.rotated(left, theta, right), np.zeros(len(theta)))
        if turned.finite:
            theta = theta + take_step * right @ turned.step
            inverse = right @ turned.inverse @ left
            covariance = sandwich(right, sandwich(turned.inverse, turned.meat))
    return Root(theta, point.objective, point.bread, point.meat, inverse, covariance)
