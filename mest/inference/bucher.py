"""The contrast of two independent estimates."""

from typing import Any

import numpy as np

from mest.covariance.base import Covariance
from mest.errors import OptionError
from mest.inference.estimates import Estimates
from mest.model.layout import Layout, Leaf
from mest.model.parameters import Parameters


def bucher(a: Any, b: Any) -> Estimates:
    """Return ``a - b`` for independent estimates: Bucher's indirect comparison.

    If `a` compares B with A and `b` compares C with A, the result compares B with C. Ratios must
    be on the log scale. The variances add, and df are Welch and Satterthwaite's.

    Parameters
    ----------
    a, b
        Results with equally many estimates, such as those of `delta`; MAIC effects; or pairs
        ``(estimate, standard error)``.
    """
    first, second = _as_estimates(a, "a"), _as_estimates(b, "b")
    if first.names != second.names and not len(first.names) == len(second.names) == 1:
        raise OptionError(
            f"bucher needs the same estimates on both sides, not {first.names} and {second.names}. "
            "Pick them out with delta."
        )
    variances = np.array([np.diag(first.cov), np.diag(second.cov)])
    spread = variances[0] ** 2 / first.df + variances[1] ** 2 / second.df
    df = np.divide(
        variances.sum(axis=0) ** 2, spread, np.full(len(spread), np.inf), where=spread > 0
    )
    covariance = Covariance(
        first.cov + second.cov,
        "sum of two independent covariances",
        df if len(set(df)) > 1 else df[0],
    )
    layout = first.layout if len(df) > 1 else _single("difference")
    return Estimates(
        Parameters.unbounded(layout, first.vector - second.vector),
        covariance,
        "Indirect comparison",
    )


def _single(name: str) -> Layout:
    return Layout((Leaf((), ()),), name)


def _as_estimates(given: Any, name: str) -> Estimates:
    if isinstance(given, Estimates):
        return given
    try:
        estimate, se = map(float, (given.estimate, given.se) if hasattr(given, "se") else given)
    except (TypeError, ValueError):
        estimate = se = np.nan
    if not (np.isfinite(estimate + se) and se >= 0):
        raise OptionError(
            f"{name} must be a result or a pair (estimate, standard error), not {given!r:.60}."
        )
    parameters = Parameters.unbounded(_single(name), np.array([estimate]))
    return Estimates(
        parameters, Covariance(np.array([[se**2]]), "given", getattr(given, "df", np.inf)), name
    )
