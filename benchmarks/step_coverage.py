"""Coverage of 95% intervals for psi with steps, at n = 500."""

import sys
from statistics import NormalDist

import jax.numpy as jnp
import numpy as np
from scipy import stats

import mest

N = 500
Z = NormalDist().inv_cdf


def quantile(law, level):
    def draw(rng):
        return law.rvs(size=N, random_state=rng)

    return lambda r, t: level - (r <= t), draw, [law.ppf(level)]


def regression(level, columns, spread):
    """The noise has an SD of 1 + spread * x, so its quantile adds to intercept and first slope."""

    def draw(rng):
        x = np.column_stack([np.ones(N), rng.uniform(0, 2, N), rng.normal(size=(N, columns - 2))])
        return {"x": x, "y": x.sum(axis=1) + (1 + spread * x[:, 1]) * rng.normal(size=N)}

    truth = np.ones(columns)
    truth[:2] += Z(level), spread * Z(level)
    return lambda r, b: r["x"] * (level - (r["y"] <= r["x"] @ b)), draw, truth


def share_below_the_mean():
    return (
        lambda r, t: [r - t[0], (r <= t[0]) - t[1]],
        lambda rng: rng.exponential(size=N),
        [1, 1 - np.exp(-1)],
    )


def expected_shortfall():
    def psi(r, t):
        return 0.2 - (r <= t[0]), r * (r <= t[0]) / 0.2 - t[1]

    return psi, lambda rng: rng.normal(size=N), [Z(0.2), -stats.norm.pdf(Z(0.2)) / 0.2]


def median_absolute_deviation():
    def psi(r, t):
        return 0.5 - (r <= t[0]), 0.5 - (jnp.abs(r - t[0]) <= t[1])

    return psi, lambda rng: rng.normal(size=N), [0, Z(0.75)]


DESIGNS = {
    "median, normal": quantile(stats.norm, 0.5),
    "median, Cauchy": quantile(stats.cauchy, 0.5),
    "0.25 quantile, exponential": quantile(stats.expon, 0.25),
    "0.1 quantile, normal": quantile(stats.norm, 0.1),
    "0.9 quantile, lognormal": quantile(stats.lognorm(1), 0.9),
    "0.1 quantile, lognormal": quantile(stats.lognorm(1), 0.1),
    "median regression, p = 2": regression(0.5, 2, 0),
    "median regression, p = 5, unequal spread": regression(0.5, 5, 0.5),
    "0.25 regression, p = 3, unequal spread": regression(0.25, 3, 0.5),
    "0.9 regression, p = 3, unequal spread": regression(0.9, 3, 0.5),
    "mean and share below it": share_below_the_mean(),
    "0.2 quantile and expected shortfall": expected_shortfall(),
    "median and its absolute deviation": median_absolute_deviation(),
}


def main(reps):
    print(
        f"| design ({reps:,} samples) | coverage of each parameter, % | mean SE / SD "
        "|\n|---|---|---|"
    )
    for name, (psi, draw, truth) in DESIGNS.items():
        rng = np.random.default_rng(0)
        fits = [mest.fit(psi, draw(rng), np.zeros(len(truth))) for _ in range(reps)]
        limits = np.array([fit.conf_int() for fit in fits])
        covered = ((limits[..., 0] <= truth) & (truth <= limits[..., 1])).mean(axis=0)
        ratio = np.mean([f.se for f in fits], axis=0) / np.std([f.vector for f in fits], axis=0)
        cells = ", ".join(f"{100 * c:.1f}" for c in covered), ", ".join(f"{r:.2f}" for r in ratio)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
