"""Covariances for independent rows: HC0 to HC5, and the inverse information."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mest.covariance.base import Covariance, CovarianceKind, Ingredients
from mest.covariance.rows import Rows
from mest.errors import DataError, SingularError
from mest.solvers.linear import MOST_CONDITION, invert

# The power of 1 / (1 - h) in the meat, from r = n h / p and its largest value.
_POWERS: dict[str, Callable[[np.ndarray, float], np.ndarray | float]] = {
    "HC2": lambda r, largest: 1.0,
    "HC3": lambda r, largest: 2.0,
    "HC4": lambda r, largest: np.minimum(4, r),
    "HC4m": lambda r, largest: np.minimum(1, r) + np.minimum(1.5, r),
    "HC5": lambda r, largest: np.minimum(r, max(4, 0.7 * largest)) / 2,
}
HC_KINDS = ("HC0", "HC1", *_POWERS)


@dataclass(frozen=True)
class HC(CovarianceKind):
    """The sandwich, with no correction, with n / (n - p), or with each row's leverage."""

    name: str

    def without_leverage(self) -> CovarianceKind:
        return HC("HC0")

    def estimate(self, ingredients: Ingredients, rows: Callable[[], Rows]) -> Covariance:
        matrix, n = ingredients.root.sandwich, ingredients.nobs
        if self.name == "HC1":
            matrix = matrix * n / (n - len(matrix))
        elif self.name != "HC0":
            matrix = self._corrected(rows(), n / len(matrix))
        return Covariance(matrix, f"{self.name} sandwich")

    def _corrected(self, rows: Rows, per_parameter: float) -> np.ndarray:
        weights, freq, largest = rows.weights, rows.freq, 0.0
        if self.name == "HC5":
            largest = per_parameter * max(
                rows.with_leverage(lambda at, _, h: (h * weights[at]).max())
            )

        def meat(at: slice, influence: np.ndarray, leverage: np.ndarray) -> np.ndarray:
            leverage = leverage * weights[at]
            if not (leverage < 1 - 1e-8).all():
                row = int((leverage < 1 - 1e-8).argmin())
                raise DataError(
                    f"{rows.describe(at.start + row)} has leverage {leverage[row]:.3g}, and "
                    f"{self.name} needs it below 1: a parameter rests on that row alone. Merge its "
                    "group with another, or remove the row."
                )
            power = _POWERS[self.name](per_parameter * leverage, largest)
            scaled = (
                influence * (weights[at] * np.sqrt(freq[at] / (1 - leverage) ** power))[:, None]
            )
            return scaled.T @ scaled

        return np.asarray(sum(rows.with_leverage(meat)))


@dataclass(frozen=True)
class Information(CovarianceKind):
    """The inverse of the observed information ("model"), or of the outer product ("opg")."""

    name: str
    is_information = True

    def estimate(self, ingredients: Ingredients, rows: Callable[[], Rows]) -> Covariance:
        root = ingredients.root
        if self.name == "model":
            label = "model-based (inverse observed information)"
            return Covariance((root.inverse + root.inverse.T) / 2, label)
        label = "inverse outer product of gradients (empirical information)"
        return Covariance(inverse_information(root.meat, "empirical"), label)


@dataclass(frozen=True)
class Own(CovarianceKind):
    """A covariance that the estimator supplied."""

    name: str

    def estimate(self, ingredients: Ingredients, rows: Callable[[], Rows]) -> Covariance:
        return Covariance(*ingredients.own[self.name])


def inverse_information(information: np.ndarray, kind: str) -> np.ndarray:
    inverse, condition = invert(information)
    if condition > MOST_CONDITION:
        raise SingularError(f"the {kind} information is singular, so it gives no covariance.")
    return (inverse + inverse.T) / 2
