"""Logistic and Poisson regression from a plain psi, against packages written for them."""

import subprocess
import sys
import time
from functools import partial

import numpy as np

import mest
from benchmarks.timing import best_of, show, table
from mest.fitting import estimators, model, solution
from tests.models import logit, poisson, simulated

FAMILIES = {"logistic": logit, "Poisson": poisson}


def with_mest(family, data):
    fit = mest.fit(FAMILIES[family], data, np.zeros(data["x"].shape[1]))
    return fit.vector, fit.se


def with_statsmodels(family, data):
    import statsmodels.api as sm

    kind = sm.Logit if family == "logistic" else sm.Poisson
    fit = kind(data["y"], data["x"], check_rank=False).fit(disp=0, cov_type="HC0")
    return fit.params, fit.bse


def with_glum(family, data):
    from glum import GeneralizedLinearRegressor

    x, y = data["x"], data["y"]
    name = "binomial" if family == "logistic" else "poisson"
    fit = GeneralizedLinearRegressor(family=name, alpha=0, fit_intercept=False).fit(x, y)
    # glum's robust errors carry the factor n / (n - p).
    return fit.coef_, fit.std_errors(x, y, robust=True) * np.sqrt(1 - x.shape[1] / len(y))


def speed():
    for n, p in [(1_000_000, 20), (500_000, 100), (100_000, 20), (500, 5)]:
        for family, psi in FAMILIES.items():
            data = simulated(psi, n, p)
            runners = with_mest, with_statsmodels, with_glum
            (own, answer), *peers = [best_of(partial(run, family, data)) for run in runners]
            gaps = [np.abs((np.array(found) - answer) / answer[1]).max() for _, found in peers]
            times = [seconds for seconds, _ in peers]
            cells = *map(show, [own, *times]), f"{min(times) / own:.1f}x"
            yield f"{family}, {n:,} x {p}", *cells, ", ".join(f"{gap:.0e}" for gap in gaps)


def megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def measure_first_fit(n):
    """Print the time of a process's first fit, and how far its memory peaks above the data's."""
    data = simulated(logit, n, 20)
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")
    before, start = megabytes("VmRSS"), time.perf_counter()
    with_mest("logistic", data)
    print(time.perf_counter() - start, megabytes("VmHWM") - before)


def first_fits():
    for n in (1_000_000, 10_000_000):
        code = f"from benchmarks.regression import measure_first_fit; measure_first_fit({n})"
        output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
        seconds, memory = map(float, output.stdout.split())
        yield f"logistic, {n:,} x 20", show(seconds), f"{memory:.0f} MB"


def cost_of_checks():
    """Time the checks on data, indices, steps and the root, as they run within a fit."""
    spent = []

    def timed(function):
        def run(*args):
            start = time.perf_counter()
            result = function(*args)
            spent.append(time.perf_counter() - start)
            return result

        return run

    model.take_in, model.check_indices = timed(model.take_in), timed(model.check_indices)
    estimators.cautions, solution.find_jumps = (
        timed(estimators.cautions),
        timed(solution.find_jumps),
    )

    def checks_in_a_fit(family, data):
        spent.clear()
        with_mest(family, data)
        return sum(spent)

    for n, p in [(1_000_000, 20), (500, 5)]:
        for family, psi in FAMILIES.items():
            data = simulated(psi, n, p)
            total, checks = best_of(partial(checks_in_a_fit, family, data), 10)
            yield f"{family}, {n:,} x {p}", show(total), show(checks), f"{checks / total:.0%}"


def main():
    header = "repeat fit", "mest", "statsmodels", "glum", "speed-up", "largest gap, in SEs"
    table(header, speed())
    table(["first fit in a process", "time", "peak memory beyond the data"], first_fits())
    table(["repeat fit", "whole fit", "checks", "share"], cost_of_checks())


if __name__ == "__main__":
    main()
