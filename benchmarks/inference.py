"""What covariances add to a large fit, and the speed of replicates on a small one."""

from functools import partial

import numpy as np
from delicatessen import MEstimator
from delicatessen.estimating_equations import ee_regression

import mest
from benchmarks.timing import best_of, show, table
from tests.models import logit, simulated

REPS = 1000
TRUTH = np.linspace(0.5, -0.5, 5)


def covariances():
    n, data = 1_000_000, simulated(logit, 1_000_000, 20)
    own, fit = best_of(partial(mest.fit, logit, data, np.zeros(20)), 5)
    yield "the fit itself", show(own), ""
    labels = np.random.default_rng(0).integers(100_000, size=n)
    for name, cov in {
        "HC3": "HC3",
        "Newey-West, 30 lags": mest.HAC(30),
        "Newey-West, automatic lags": mest.HAC(),
        "CR1, 100,000 clusters in random order": mest.Cluster(labels),
        "CR1, 100,000 clusters, sorted": mest.Cluster(np.sort(labels)),
    }.items():
        seconds = best_of(partial(fit.with_cov, cov), 5)[0]
        yield name, show(seconds), f"{seconds / own:.2f}"


def with_delicatessen(data):
    estimator = MEstimator(
        lambda theta: ee_regression(theta, data["x"], data["y"], "logistic"), [0.0] * 5
    )
    estimator.estimate()
    return estimator.theta


def generate(rng):
    x = np.column_stack([np.ones(500), rng.normal(size=(500, 4))])
    return {"x": x, "y": 1.0 * (rng.logistic(size=500) < x @ TRUTH)}


def replicates():
    data = generate(np.random.default_rng(0))

    def resample(rng):
        rows = rng.integers(500, size=500)
        return {name: column[rows] for name, column in data.items()}

    def loop(draw):
        rng = np.random.default_rng(1)
        return np.array([with_delicatessen(draw(rng)) for _ in range(REPS)])

    estimator = mest.Estimator(mest.fit, logit, np.zeros(5))
    for name, run, draw in [
        ("bootstrap", lambda: estimator(data).bootstrap(REPS, seed=1).replicates, resample),
        (
            "simulation",
            lambda: mest.simulate(generate, estimator, TRUTH, REPS, seed=1).estimates,
            generate,
        ),
    ]:
        (own, found), (peer, expected) = best_of(run), best_of(partial(loop, draw), 1)
        yield (
            name,
            show(own),
            show(peer),
            f"{peer / own:.1f}x",
            f"{np.abs(found - expected).max():.0e}",
        )


def main():
    table(["logistic, 1,000,000 x 20", "time", "share of the fit"], covariances())
    table(
        ["1,000 replicates, 500 x 5", "mest", "delicatessen", "speed-up", "largest gap"],
        replicates(),
    )


if __name__ == "__main__":
    main()
