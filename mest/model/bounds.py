"""Parameters that must stay within an interval."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Bounded:
    """A starting value with limits. Made by `positive` and `within`."""

    start: Any
    lower: Any
    upper: Any


def positive(start: Any) -> Bounded:
    """Declare, in ``init``, a parameter or array that must stay above zero.

    It is solved for, and its Wald interval formed, on the log scale. The user's function and
    the result both see the natural scale.
    """
    return Bounded(start, 0.0, math.inf)


def within(start: Any, lower: Any = -math.inf, upper: Any = math.inf) -> Bounded:
    """Declare, in ``init``, a parameter or array that must stay strictly between two limits.

    It is solved for, and its Wald interval formed, on the logit scale, or on the log scale if
    one limit is infinite. The user's function and the result both see the natural scale.
    """
    return Bounded(start, lower, upper)


@dataclass(frozen=True)
class Bounds:
    """Each parameter's limits, and the smooth map between them and the whole real line."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def none(cls, size: int) -> "Bounds":
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    def __getitem__(self, index: Any) -> "Bounds":
        return Bounds(self.lower[index], self.upper[index])

    @property
    def limited(self) -> np.ndarray:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def contain(self, theta: np.ndarray) -> np.ndarray:
        return (self.lower < theta) & (theta < self.upper)

    def _gaps(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance to each limit, or 1 where there is none."""
        return (
            np.where(np.isfinite(self.lower), theta - self.lower, 1.0),
            np.where(np.isfinite(self.upper), self.upper - theta, 1.0),
        )

    def to_line(self, theta: np.ndarray) -> np.ndarray:
        below, above = self._gaps(theta)
        with np.errstate(all="ignore"):
            return np.where(self.limited, np.log(below) - np.log(above), theta)

    def from_line(self, line: np.ndarray) -> np.ndarray:
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        with np.errstate(all="ignore"):
            # Measuring from the nearer limit keeps the digits there.
            gap = (self.upper - self.lower) / (1 + np.exp(np.abs(line)))
            between = np.where(line < 0, self.lower + gap, self.upper - gap)
            return np.select(
                [has_lower & has_upper, has_lower, has_upper],
                [between, self.lower + np.exp(line), self.upper - np.exp(-line)],
                line,
            )

    def slope(self, theta: np.ndarray) -> np.ndarray:
        """Return the derivative of `from_line` at the point that it maps to `theta`."""
        below, above = self._gaps(theta)
        width = self.upper - self.lower
        return below * above / np.where(np.isfinite(width), width, 1.0)

    def bend(self, theta: np.ndarray) -> np.ndarray:
        """Return the derivative of `slope`."""
        below, above = self._gaps(theta)
        return self.slope(theta) * (
            np.isfinite(self.lower) / below - np.isfinite(self.upper) / above
        )
