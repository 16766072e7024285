"""Solving a model by the route that its psi calls for: smooth, or with steps."""

from dataclasses import dataclass

import numpy as np

from mest.engine.steps import Jumps, find_jumps, hidden_breaks, switches
from mest.engine.system import System
from mest.errors import ConvergenceError, EquationError, SingularError
from mest.fitting.model import Model
from mest.solvers.continuity import jumping_equations
from mest.solvers.convergence import nudged
from mest.solvers.root import Root
from mest.solvers.solve import solve
from mest.solvers.stepped import solve_stepped


@dataclass(frozen=True)
class Solution:
    """A root, and the systems that give its rows' scores and their slopes.

    The two differ only where psi has steps, in the parameters that `stepped` names.
    """

    model: Model
    root: Root
    scores: System
    slopes: System
    stepped: str = ""
    caution: str | None = None


def solve_model(model: Model, start: np.ndarray) -> Solution:
    """Return the solution of `model` from `start`, or raise the error that explains its absence."""
    system, terms, solver = model.system, model.terms, model.settings.solver
    jumps = Jumps()
    if switches(system.program):
        # A step can have no height at a round start, as that of b * (x > c) has at b = 0.
        jumps = _jumps(
            model, start, terms.bounds.from_line(nudged(terms.bounds.to_line(start), 0.1))
        )
    if not jumps.switches:
        root = _solve_smooth(model, start)
        jumps, start = _jumps(model, root.theta), root.theta
        if not jumps.switches:
            return _without_hidden_jumps(Solution(model, root, system, system))
    while True:
        found = solve_stepped(system, start, jumps, solver, terms)
        seen = jumps | _jumps(model, found.root.theta)
        if seen.switches == jumps.switches:
            stepped = terms.named(seen.parameters)
            solution = Solution(
                model, found.root, found.scores, found.slopes, stepped, found.caution
            )
            return _without_hidden_jumps(solution)
        jumps = seen


def _jumps(model: Model, *points: np.ndarray) -> Jumps:
    jumps = Jumps()
    for theta in points:
        jumps |= find_jumps(model.system, theta)
    if jumps.objective:
        raise EquationError(
            f"{model.kind} is not smooth: it jumps as {model.terms.named(jumps.parameters)} moves "
            "past the data, so its gradient has no root that marks the optimum, and the usual "
            "standard errors do not hold. To rule out values beyond a support, return infinity "
            "there, not a large number."
        )
    return jumps


def _solve_smooth(model: Model, start: np.ndarray) -> Root:
    try:
        return solve(model.system, start, model.settings.solver, model.terms)
    except (ConvergenceError, SingularError) as error:
        if breaks := hidden_breaks(model.system.program):
            hint = f" psi may not be smooth: theta passes through {' and '.join(breaks)}."
            error.args = (error.args[0] + hint,)
        raise


def _without_hidden_jumps(solution: Solution) -> Solution:
    if breaks := hidden_breaks(solution.model.system.program):
        jumping = jumping_equations(solution.slopes, solution.root)
        if jumping.any():
            raise EquationError(
                f"psi is not smooth: the equation for {solution.model.terms.named(jumping)} jumps "
                f"as theta passes through {' or '.join(breaks)}, so its bread would be wrong. "
                "Write the step as a comparison, such as y <= theta, outside any loop or branch, "
                "and mest will smooth it."
            )
    return solution
