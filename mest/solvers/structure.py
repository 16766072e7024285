"""What the bread tells of a system: whether it is a gradient, and which parts come first."""

import numpy as np

from mest.solvers.convergence import nudged
from mest.solvers.linear import is_definite, is_positive_definite, pairing, symmetrising_factors
from mest.solvers.point import Point, Problem


def gradient_factors(bread: np.ndarray, *others: np.ndarray) -> np.ndarray | None:
    """Return a factor for each equation that makes psi a gradient, if the breads allow one.

    Its sign is a guess: the one that gives most of the diagonal the curvature of a maximum.
    """
    found = symmetrising_factors(bread)
    if found is None:
        return None
    factors, groups = found
    votes = np.bincount(groups, np.sign(factors * np.diag(bread)), len(bread))
    factors = factors * np.where(votes < 0, -1, 1)[groups]
    # Any 2 x 2 matrix can be made symmetric, so one point is not enough to go by.
    for other in others:
        again = symmetrising_factors(factors[:, None] * other)
        if again is None or np.abs(again[0] - 1)[groups == groups[again[1]]].max() > 1e-4:
            return None
    return factors


def is_saddle(start: Point, root: Point) -> bool:
    """Return whether `root` is a saddle of a function of which psi is the gradient."""
    if is_definite(root.bread):
        return False
    factors = gradient_factors(root.bread, *[start.bread] * start.finite)
    return factors is not None and not is_positive_definite(factors[:, None] * root.bread)


def flow(start: Point, other: Point) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return an order and factors for the equations, and whether psi is then a gradient."""
    for arrange in (lambda bread: np.arange(len(bread)), pairing):
        order = arrange(start.bread)
        factors = gradient_factors(start.bread[order], other.bread[order])
        if factors is not None:
            return order, factors, True
    return order, np.where(np.diag(start.bread[order]) < 0, -1.0, 1.0), False


def stages(
    problem: Problem, theta: np.ndarray, named: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Split a system into (equations, parameters), each needing only those before it.

    Parameters with the same number in `named` stay together, with their own equations.
    """
    # A slope can be zero at a round start by chance, so look nearby as well.
    nearby = [theta, nudged(theta, 1e-3)] + [np.abs(nudged(theta, -0.02))] * (named is None)
    # Named blocks are dense within, so a few rows show which need which.
    problem = problem.spread(512) if named is not None and problem.is_rowwise else problem
    breads = (np.abs(problem.totals(at).bread) for at in nearby)
    slopes = np.any([np.nan_to_num(bread, posinf=0) > 0 for bread in breads], axis=0)
    order = pairing(slopes.astype(float)) if named is None else np.arange(len(theta))
    needs = slopes[order]
    reach = needs | (np.eye(len(theta), dtype=bool) if named is None else named[:, None] == named)
    for _ in range(len(theta).bit_length()):
        reach = reach.astype(np.float32) @ reach.astype(np.float32) > 0
    blocks = (reach & reach.T).argmax(axis=1)
    found, left = [], np.ones(len(theta), bool)
    while left.any():
        waiting = (needs & left & (blocks[:, None] != blocks)).any(axis=1)
        ready = left & ~np.isin(blocks, blocks[waiting])
        groups = [ready & (blocks == block) for block in np.unique(blocks[ready])]
        # Each stage costs passes over the data, so many small ones are solved together.
        for group in groups if named is None and len(groups) <= 8 else [ready]:
            found.append((order[group], np.flatnonzero(group)))
        left &= ~ready
    return found
