"""An anchored MAIC of response rates, on simulated trials.

Our trial compares A with placebo. A published trial, in older patients, compares B with placebo.
Age modifies A's effect, so the trials cannot be compared until ours is weighted to match.
"""

import numpy as np
import pandas as pd

from mest import maic

rng = np.random.default_rng(1)
n = 500
ipd = pd.DataFrame(
    {
        "arm": rng.choice(["A", "placebo"], n),
        "age": rng.normal(55, 10, n).round(),
        "male": rng.random(n) < 0.55,
        "stage": rng.choice(["I", "II", "III"], n, p=[0.4, 0.35, 0.25]),
    }
)
benefit = (ipd["arm"] == "A") * (1.3 - 0.05 * (ipd["age"] - 55))
ipd["response"] = rng.logistic(size=n) < benefit - 0.8 - 0.4 * (ipd["stage"] == "III")

# The publication describes each of its arms.
target = maic.Target.pool(
    maic.Target(
        n=150,
        mean={"age": 61.2},
        sd={"age": 9.1},
        proportion={"male": 0.48, "stage": {"III": 0.35}},
    ),
    maic.Target(
        n=148,
        mean={"age": 60.4},
        sd={"age": 9.6},
        proportion={"male": 0.51, "stage": {"III": 0.39}},
    ),
)
result = maic.compare(
    ipd,
    target,
    outcome=maic.Binary("response", scale="OR"),
    arm="arm",
    treated="A",
    control="placebo",
    comparator=maic.Counts(events=[66, 41], n=[150, 148]),
)
print(result.weights, result, sep="\n\n")
