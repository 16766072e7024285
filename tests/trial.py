"""One simulated table with an outcome of every kind."""

import numpy as np
import pandas as pd
from scipy.special import expit


def table(n=600, seed=0):
    rng = np.random.default_rng(seed)
    age, sex, stage = rng.uniform(30, 80, n), rng.integers(2, size=n), rng.integers(1, 4, n)
    z = rng.integers(2, size=n)
    a = 1 * (rng.random(n) < expit((age - 60) / 20 + 0.4 * sex + z - 0.7))
    eta = (age - 55) / 50 + 0.3 * sex + 0.2 * a
    death, censoring = rng.weibull(1.4, n) * 10 * np.exp(-eta), rng.uniform(2, 25, n)
    time = np.minimum(death, censoring)
    columns = {"age": age, "sex": sex, "stage": stage, "z": z, "a": a, "site": np.arange(n) // 10}
    outcomes = {
        "y": 3 + 2 * eta + 0.3 * stage + rng.standard_t(4, n),
        "died": 1 * (rng.random(n) < 0.3 * np.exp(eta / 2)),
        "count": rng.negative_binomial(3, 3 / (3 + 4 * np.exp(eta))),
        "cost": rng.gamma(5, np.exp(1 + eta / 2) / 5),
        "share": rng.beta(8 * expit(eta), 8 * expit(-eta)),
        "time": time,
        "month": np.ceil(time),
        "event": 1 * (death < censoring),
        "entry": time * rng.uniform(-0.5, 0.6, n).clip(0),
        "w": rng.uniform(0.5, 2, n),
    }
    return pd.DataFrame(columns | outcomes)


DF = table()
X = np.column_stack([np.ones(len(DF)), DF[["age", "sex"]]])
