"""M-estimation on JAX: any estimating function, with sandwich covariances."""

import os

import jax

from mest.errors import (
    BoundaryError,
    ConvergenceError,
    DataError,
    EquationError,
    MestError,
    MestWarning,
    OptionError,
    SingularError,
)
from mest.fitting.estimators import fit, minimize, mle
from mest.fitting.result import Fit
from mest.inference.estimates import Estimates
from mest.model.bounds import positive, within
from mest.model.groups import take
from mest.solvers.options import Newton, Optax

# In float32, JAX would round a user's jnp.array(...) before mest ever saw it.
if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

__version__ = "0.1.0"

__all__ = [
    "BoundaryError",
    "ConvergenceError",
    "DataError",
    "EquationError",
    "Estimates",
    "Fit",
    "MestError",
    "MestWarning",
    "Newton",
    "Optax",
    "OptionError",
    "SingularError",
    "fit",
    "minimize",
    "mle",
    "positive",
    "take",
    "within",
]
