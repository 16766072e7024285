"""Coverage of MAIC's 95% intervals, for every outcome, with targets from a sample of 300.

Three normal covariates modify the effect. The target population is shifted in each by 0.2, 0.45
or 0.7 SD (good, fair and poor overlap). Under the wrong weight model it is shifted by 0.45, and
is skewed and narrower too, while only the means are matched.

Arguments: the samples in each cell, then any outcomes to run alone.
"""

import itertools
import multiprocessing
import sys
import warnings

import numpy as np

import mest
from benchmarks.timing import table
from mest import maic
from mest.maic.analysis import unweighted

SHIFTS = {"good": 0.2, "fair": 0.45, "poor": 0.7, "wrong model": 0.45}
OUTCOMES = {
    "odds ratio": maic.Binary("died", "OR"),
    "risk ratio": maic.Binary("died", "RR"),
    "risk difference": maic.Binary("died", "RD"),
    "mean difference": maic.Continuous("y"),
    "rate ratio": maic.Rate("count", "years"),
    "hazard ratio": maic.HazardRatio("time", "event"),
    "survival": maic.SurvivalAt("time", "event", at=0.6),
    "restricted mean": maic.RMST("time", "event", horizon=1.0),
}
ARMS = {"arm": "arm", "treated": 1, "control": 0}


def covariates(rng, n, overlap=None):
    if overlap == "wrong model":
        return SHIFTS[overlap] + 0.8 * (rng.gamma(9, size=(n, 3)) - 9) / 3
    return rng.normal(SHIFTS.get(overlap, 0), size=(n, 3))


def trial(rng, x):
    n, arm = len(x), np.arange(len(x)) % 2
    eta = x @ [0.3, 0.2, -0.2] + arm * (0.3 * x[:, 0] - 0.5)
    death, censoring, years = (
        rng.exponential(np.exp(-eta)),
        rng.uniform(0.5, 4, n),
        rng.uniform(0.5, 2, n),
    )
    outcomes = {
        "died": rng.logistic(size=n) < eta,
        "y": eta + rng.normal(size=n),
        "count": rng.poisson(years * np.exp(eta) * rng.gamma(3, 1 / 3, n)),
        "time": np.minimum(death, censoring),
        "event": death < censoring,
    }
    return {**dict(zip("uvw", x.T, strict=True)), **outcomes, "arm": arm, "years": years}


def truth(name, overlap):
    """Return the effect in two million patients drawn from the target population itself."""
    rng, values = np.random.default_rng(0), []
    for _ in range(4):
        data = trial(rng, covariates(rng, 500_000, overlap))
        columns = OUTCOMES[name].read(mest.Data.of(data, []))
        arms = {"treated": data["arm"], "arm": 1 - data["arm"]}
        values.append(unweighted(OUTCOMES[name], columns | arms)[0][0])
    return np.mean(values)


def cell(job):
    name, overlap, n, reps, true = job
    warnings.simplefilter("ignore", mest.MestWarning)
    rng, limits, sizes = np.random.default_rng([n, list(SHIFTS).index(overlap)]), [], []
    for _ in range(reps):
        means = covariates(rng, 300, overlap).mean(axis=0)
        target = maic.Target(mean=dict(zip("uvw", means, strict=True)), n=300)
        try:
            result = maic.compare(trial(rng, covariates(rng, n)), target, OUTCOMES[name], **ARMS)
        except mest.MestError:
            continue
        errors = result.standard_errors
        stacked = result.adjusted.estimate + np.array([-1.96, 1.96]) * np.hypot(
            errors["stacked"], errors["targets"]
        )
        limits.append([result.adjusted.conf_int(), result.fixed.conf_int(), stacked])
        sizes.append(result.weights.ess)
    limits = np.array(limits)
    covered, widths = (
        ((limits[..., 0] <= true) & (true <= limits[..., 1])).mean(axis=0),
        np.median(np.diff(limits), axis=0)[:, 0],
    )
    cells = [
        f"{100 * share:.1f} ({width:.2f})" for share, width in zip(covered, widths, strict=True)
    ]
    return name, overlap, n, f"{np.median(sizes):.0f}", *cells, reps - len(limits)


def main(reps=500, *outcomes):
    with multiprocessing.get_context("spawn").Pool() as pool:
        designs = list(itertools.product(outcomes or OUTCOMES, SHIFTS))
        truths = pool.starmap(truth, designs)
        jobs = [
            (*design, n, int(reps), true)
            for design, true in zip(designs, truths, strict=True)
            for n in (100, 300, 1000)
        ]
        header = (
            "outcome",
            "overlap",
            "n",
            "ESS",
            "default",
            "fixed weights",
            "stacked HC0",
            "failed",
        )
        table(header, pool.imap(cell, jobs))


if __name__ == "__main__":
    main(*sys.argv[1:])
