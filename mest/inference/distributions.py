"""Quantiles and tails. SciPy is imported on first use, to keep ``import mest`` quick."""

import numbers
from typing import Any

import numpy as np

from mest.errors import OptionError


def check_level(level: Any) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise OptionError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def critical_value(level: float, df: Any) -> Any:
    """Return the two-sided critical value of t, or of z where `df` is infinite."""
    from scipy.special import ndtri, stdtrit

    check_level(level)
    tail = (1 - level) / 2
    return -np.where(np.isinf(df), ndtri(tail), stdtrit(df, tail))


def two_sided_p(statistic: np.ndarray, df: Any) -> np.ndarray:
    from scipy.special import ndtr, stdtr

    return 2 * np.where(np.isinf(df), ndtr(-np.abs(statistic)), stdtr(df, -np.abs(statistic)))
