"""A stacked causal analysis: does quitting smoking change weight? The cohort is simulated.

Three estimators share two models, and one joint sandwich covers them all. So each standard error
includes the estimation of the models, and the estimators can be compared with each other.
"""

import numpy as np
import pandas as pd

import mest
from mest import equations as eq

rng = np.random.default_rng(0)
n = 2000
cohort = pd.DataFrame(
    {
        "age": rng.uniform(25, 75, n),
        "cigarettes": rng.gamma(4, 5, n),
        "exercise": rng.choice(["little", "some", "much"], n),
    }
)
odds = (cohort["age"] - 50) / 20 - cohort["cigarettes"] / 25
cohort["quit"] = rng.logistic(size=n) < odds
gain = 9 - cohort["age"] / 7 + (cohort["exercise"] == "little")
cohort["gain"] = gain + cohort["quit"] * (2 + cohort["cigarettes"] / 20) + rng.normal(0, 6, n)

confounders = "bs(age, df=4) + cigarettes + exercise"
ps = eq.glm(f"quit ~ {confounders}", family="binomial")
outcome = eq.glm(f"gain ~ quit * cigarettes + {confounders}")


def weighted(row, theta):
    """A block of one's own reads the others by name."""
    p = ps.predict(row, theta["ps"])
    return row["gain"] * (row["quit"] / p - (1 - row["quit"]) / (1 - p)) - theta["weighted"]


def standardised(row, theta):
    one, zero = (outcome.predict(row, theta["outcome"], at={"quit": k}) for k in (1, 0))
    return one - zero - theta["standardised"]


analysis = mest.stack(
    ps=ps,
    outcome=outcome,
    weighted=mest.Equation(weighted, init=0.0),
    standardised=mest.Equation(standardised, init=0.0),
    ready_made=eq.aipw(ps, outcome),
)
fit = mest.fit(analysis, cohort)

print("The true average effect is 3.\n")
print(
    fit.delta(
        lambda t: {
            "IPW": t["weighted"],
            "g-formula": t["standardised"],
            "AIPW": t["ready_made"]["ate"],
        }
    )
)
print(
    "\nDo IPW and the g-formula agree? "
    f"{fit.wald_test(lambda t: t['weighted'] - t['standardised'])}"
)
