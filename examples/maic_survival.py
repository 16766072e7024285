"""An unanchored MAIC of survival, on simulated trials, through to its report.

Our single-arm trial of A has patient data. For B there is only a published Kaplan-Meier curve,
with its numbers at risk. The report is written to maic_report.html.
"""

import numpy as np
import pandas as pd

from mest import maic

rng = np.random.default_rng(2)
n = 300
ipd = pd.DataFrame(
    {"age": rng.normal(58, 9, n), "lines": rng.integers(1, 5, n), "ecog1": rng.random(n) < 0.4}
)
death = rng.exponential(26 * np.exp(-0.03 * (ipd["age"] - 58) - 0.2 * (ipd["lines"] - 2)))
censoring = rng.uniform(12, 40, n)
ipd["months"], ipd["died"] = np.minimum(death, censoring), death < censoring

# Points read off the published curve.
months = np.arange(0.5, 30.1, 0.5)
pseudo = maic.reconstruct(
    months, np.exp(-months / 15), risk_times=[0, 6, 12, 18, 24], at_risk=[220, 143, 90, 52, 26]
)

result = maic.compare(
    ipd,
    maic.Target(n=220, mean={"age": 62.0}, median={"lines": 2}, proportion={"ecog1": 0.52}),
    outcome=maic.HazardRatio("months", "died"),
    comparator=maic.PseudoIPD(pseudo, time="time", event="event"),
)
print(result, result.check_hazards(), sep="\n\n")
result.report("maic_report.html")
