"""Doctor visits in the RAND Health Insurance Experiment, by a hand-written Poisson psi.

The counts vary far more than a Poisson law allows. The coefficients are still consistent, but
the model's standard errors are much too small. The data are public, and ship with statsmodels.
"""

import jax.numpy as jnp
import pandas as pd
from jax.scipy.stats import poisson
from statsmodels.datasets import randhie

import mest

data = randhie.load_pandas().data
covariates = ["lncoins", "idp", "lpi", "fmde", "physlm", "disea", "hlthg", "hlthf", "hlthp"]
start = pd.Series(0.0, ["intercept", *covariates])


def design(row):
    return jnp.hstack([1.0, row[covariates]])


def psi(row, beta):
    return design(row) * (row["mdvis"] - jnp.exp(design(row) @ beta))


def logpdf(row, beta):
    return poisson.logpmf(row["mdvis"], jnp.exp(design(row) @ beta))


fit = mest.fit(psi, data, start)
print(fit)

model = mest.mle(logpdf, data, start, cov="model")
errors = pd.DataFrame({"sandwich": fit.se, "model": model.se}, fit.names)
errors["ratio"] = errors["sandwich"] / errors["model"]
print(f"\nStandard errors\n\n{errors.round(4)}")
print(
    f"\nThe sandwich errors are {errors['ratio'].min():.1f} to {errors['ratio'].max():.1f} times "
    "the model's."
)
