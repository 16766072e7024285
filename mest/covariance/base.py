"""What a covariance is made from, and what it gives."""

from dataclasses import dataclass

import numpy as np

from mest.solvers.root import Root, sandwich


@dataclass(frozen=True)
class Covariance:
    """A matrix, the words that name it, and the df of its t distribution: infinite means z."""

    matrix: np.ndarray
    label: str
    df: float | np.ndarray = np.inf

    def of(self, jacobian: np.ndarray) -> "Covariance":
        """Return the covariance of the linear functions in the rows of `jacobian`."""
        return Covariance(sandwich(jacobian, self.matrix), self.label, self.df)


@dataclass(frozen=True)
class Ingredients:
    """A root, and what a covariance must know of the fit behind it.

    `not_likelihood` says why the fit's objective is no log-likelihood, or is empty if it is one.
    """

    root: Root
    nobs: int
    not_likelihood: str
