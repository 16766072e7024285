"""Critical values for intervals that hold for all estimates at once."""

from typing import Any

import numpy as np

from mest.covariance.base import Covariance
from mest.inference.distributions import check_level, critical_value

_DRAWS, _AT_ONCE = 200_000, 10_000


def bonferroni(level: float, covariance: Covariance, df: Any) -> Any:
    check_level(level)
    return critical_value(1 - (1 - level) / max(1, int((covariance.variances > 0).sum())), df)


def sup_t(level: float, covariance: Covariance, df: Any) -> Any:
    """Return the `level` quantile of the largest |t|, by simulation with a fixed seed."""
    limits = critical_value(level, df), bonferroni(level, covariance, df)
    varying = covariance.variances > 0
    if varying.sum() < 2:
        return limits[0]
    se = np.sqrt(covariance.variances[varying])
    values, vectors = np.linalg.eigh(covariance.full[np.ix_(varying, varying)] / se[:, None] / se)
    # The symmetric root makes the draws the same whatever signs the eigenvectors have.
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    rng, least = np.random.default_rng(0), np.min(df)
    draws = (rng.standard_normal((_AT_ONCE, len(se))) @ root for _ in range(_DRAWS // _AT_ONCE))
    largest = np.concatenate([np.abs(z).max(axis=1) for z in draws])
    if np.isfinite(least):
        largest /= np.sqrt(rng.chisquare(least, _DRAWS) / least)
    return np.clip(np.quantile(largest, level), *limits)
