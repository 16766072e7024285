"""The NIST scoreboard: how often each solver is right, fails loudly, or is silently wrong."""

import warnings
from collections import Counter
from contextlib import redirect_stdout

import jax
import numpy as np
from delicatessen import MEstimator

import mest
from benchmarks.timing import table
from tests import nist

VERDICTS = "right", "failed loudly", "another stationary point", "silently wrong"


def by_loss(problem, start):
    return mest.minimize(nist.loss(problem), nist.data(problem), start).vector


def by_psi(problem, start):
    return mest.fit(jax.grad(nist.loss(problem), 1), nist.data(problem), start).vector


def scores(problem):
    each = jax.vmap(jax.grad(nist.loss(problem), 1), (0, None))
    return jax.jit(lambda b: each(nist.data(problem), b).T)


def by_delicatessen(problem, start):
    psi = scores(problem)
    estimator = MEstimator(lambda theta: np.asarray(psi(np.asarray(theta, float))), init=start)
    estimator.estimate()
    return estimator.theta


def verdict(solver, name, problem, start):
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
            found = solver(problem, start)
    except (mest.MestError, RuntimeError, ValueError, np.linalg.LinAlgError):
        return VERDICTS[1]
    if nist.digits(found, problem["certified"]) >= (5 if name == "Wampler5" else 6):
        return VERDICTS[0]
    psi = np.asarray(scores(problem)(found))
    stationary = (np.abs(psi.sum(axis=1)) < 1e-6 * np.linalg.norm(psi, axis=1)).all()
    return VERDICTS[2 if stationary and problem["kind"] == "nonlinear" else 3]


def main():
    solvers = {"mest.minimize": by_loss, "mest.fit": by_psi, "delicatessen": by_delicatessen}
    for kind in ("nonlinear", "linear"):
        runs = [(n, p, start) for n, p in nist.problems(kind).items() for start in p["starts"]]
        rows = []
        for label, solver in solvers.items():
            counts = Counter(verdict(solver, *run) for run in runs)
            rows.append([label, *(counts[name] for name in VERDICTS)])
        table([f"{len(runs)} {kind} starts", *VERDICTS], rows)


if __name__ == "__main__":
    main()
