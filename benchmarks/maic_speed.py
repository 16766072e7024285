"""The time of a MAIC on 500 patients."""

import subprocess
import sys
import time
from functools import partial

import numpy as np

from benchmarks.maic_coverage import ARMS, OUTCOMES, covariates, trial
from benchmarks.timing import best_of, show, table
from mest import maic


def analysis(name, **options):
    rng = np.random.default_rng(0)
    target = maic.Target(mean=dict.fromkeys("uvw", 0.3), sd={"u": 0.9}, n=300)
    outcome, data = OUTCOMES[name], trial(rng, covariates(rng, 500))
    other = (
        maic.PseudoIPD(trial(rng, covariates(rng, 400)), **ARMS) if outcome.is_survival else None
    )
    return partial(maic.compare, data, target, outcome, comparator=other, **ARMS, **options)


def measure_first(name):
    import pandas  # noqa: F401  (A user has loaded it to read the data.)

    run, start = analysis(name), time.perf_counter()
    run()
    print(time.perf_counter() - start)


def rows():
    for name in ("odds ratio", "hazard ratio", "restricted mean"):
        code = f"from benchmarks.maic_speed import measure_first; measure_first({name!r})"
        first = float(
            subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
        )
        repeat, drawn = (best_of(analysis(name, variance=v))[0] for v in ("jackknife", "bootstrap"))
        yield name, show(first), show(repeat), show(drawn)


def main():
    table(["500 patients", "first in a process", "repeat", "with 1,000 bootstrap draws"], rows())


if __name__ == "__main__":
    main()
