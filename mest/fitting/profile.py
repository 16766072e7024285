"""Intervals that invert the likelihood-ratio or score test, and the profile itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mest.errors import ConvergenceError, EquationError, MestError, SingularError, warn
from mest.inference.distributions import critical_value
from mest.model.bounds import Bounds
from mest.plotting import axes, literal

# An interval that has not closed this many standard errors out is taken to be unbounded.
_FARTHEST = 1e4


@dataclass(frozen=True)
class Inversion:
    """A test's `statistic` as a function of the null value of one estimate."""

    name: str
    statistic: Callable[[float], float]
    estimate: float
    se: float
    bounds: Bounds

    def value(self, errors: float) -> float:
        """Return the value so many standard errors out, on the scale where it is unbounded."""
        estimate = np.array([self.estimate])
        line = self.bounds.to_line(estimate) + errors * self.se / self.bounds.slope(estimate)
        return float(self.bounds.from_line(line)[0])

    def limits(self, level: float) -> list[float]:
        critical = float(critical_value(level, np.inf))
        return [self._limit(side, critical) if self.se else self.estimate for side in (-1, 1)]

    def _limit(self, side: int, critical: float) -> float:
        from scipy.optimize import brentq

        @cache
        def excess(errors: float) -> float:
            return np.sqrt(self.statistic(self.value(side * errors)) if errors else 0) - critical

        # Step outwards; where the test cannot be made, close in on the edge of where it can.
        inside, trial, wall = 0.0, critical, np.inf
        while trial < _FARTHEST and self.bounds.contain(np.array([self.value(side * trial)]))[0]:
            try:
                if excess(trial) > 0:
                    return self.value(side * brentq(excess, inside, trial, xtol=1e-10))
                inside = trial
            except (ConvergenceError, EquationError, SingularError) as error:
                wall = trial
                if "local maximum" in str(error):
                    raise
                if wall - inside < 1e-3:
                    raise self._lost(side * inside, error) from error
            trial = min(1.5 * inside if inside else np.inf, (inside + wall) / 2)
        limit = float((self.bounds.lower, self.bounds.upper)[side > 0][0])
        warn(
            f"the test rejects no value of {self.name!r} on one side, so its interval runs to "
            f"{limit}."
        )
        return limit

    def _lost(self, errors: float, error: MestError) -> MestError:
        return ConvergenceError(
            f"the interval of {self.name!r} had not closed at {self.value(errors):.5g}, beyond "
            f"which the test fails: {error} If the parameter ends there, declare that with "
            "mest.within."
        )


@dataclass(frozen=True)
class Profile:
    """Twice the drop in the maximised log-likelihood, `statistic`, at each of `values`.

    `limits` is the interval at `level`, where it crosses the chi-square quantile.
    """

    __module__ = "mest"

    name: str
    values: np.ndarray
    statistic: np.ndarray
    estimate: float
    se: float
    level: float
    limits: np.ndarray

    @classmethod
    def of(cls, inversion: Inversion, level: float, points: int, model_se: float) -> "Profile":
        limits = np.array(inversion.limits(level))
        wald = [inversion.value(side * 4) for side in (-1, 1)]
        ends = np.where(inversion.bounds.contain(limits), limits, wald)
        low, high = ends + 0.2 * (ends - inversion.estimate)
        grid = np.linspace(low, high, points)

        def statistic(value: float) -> float:
            try:
                return (
                    inversion.statistic(value)
                    if inversion.bounds.contain(np.array(value))[0]
                    else np.nan
                )
            except (ConvergenceError, EquationError, SingularError):
                return np.nan

        found = np.array([statistic(value) for value in grid])
        known = np.isfinite(found)
        return cls(
            inversion.name, grid[known], found[known], inversion.estimate, model_se, level, limits
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the profile beside the parabola that a Wald interval assumes; return the axes."""
        ax = axes(ax)
        ax.plot(self.values, self.statistic, label="profile")
        ax.plot(
            self.values,
            ((self.values - self.estimate) / self.se) ** 2,
            ":",
            label="Wald, model-based",
        )
        cutoff = critical_value(self.level, np.inf) ** 2
        ends = np.clip(self.limits, self.values[0], self.values[-1])
        ax.plot(ends, [cutoff, cutoff], "k|-", label=f"{100 * self.level:g}% interval")
        ax.set(xlabel=literal(self.name), ylabel="twice the drop in log-likelihood")
        ax.set_ylim(0, 1.05 * max(cutoff, self.statistic.max()))
        ax.legend(loc="upper center")
        return ax
