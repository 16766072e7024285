"""Testing psi for jumps by its totals, where its graph offers no margin to probe."""

import numpy as np

from mest.engine.steps import PROBED_ROWS
from mest.solvers.linear import positive_or_one
from mest.solvers.point import Point, Problem
from mest.solvers.root import Root


def jumping_equations(problem: Problem, root: Root) -> np.ndarray:
    """Return which equations jump within a few standard errors of the root.

    An interval is halved towards the side where the change in psi departs more from the
    integral of its slope. That departure shrinks with the interval, except at a jump.
    """
    small = problem.spread(PROBED_ROWS) if problem.is_rowwise else problem
    reach = 3 * np.sqrt(np.abs(np.diag(root.sandwich)) * len(problem) / len(small))
    reach *= np.random.default_rng(0).choice([-1, 1], len(reach)) * np.linspace(0.6, 1, len(reach))
    noise = np.sqrt(positive_or_one(np.diag(small.totals(root.theta).meat)))

    def departure(ends: tuple[Point, Point]) -> np.ndarray:
        a, b = ends
        gap = b.psi - a.psi + (a.bread + b.bread) @ (b.theta - a.theta) / 2
        return np.nan_to_num(np.abs(gap) / noise, posinf=0)

    ends = Point.at(small, root.theta - reach), Point.at(small, root.theta + reach)
    with np.errstate(all="ignore"):
        for _ in range(30):
            middle = Point.at(small, (ends[0].theta + ends[1].theta) / 2)
            ends = max((ends[0], middle), (middle, ends[1]), key=lambda half: departure(half).max())
            if departure(ends).max() < 1e-4:
                break
        return departure(ends) >= 1e-4
