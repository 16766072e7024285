"""The result of a fit."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from mest import progress
from mest.covariance.base import Covariance, Ingredients
from mest.covariance.choose import estimate
from mest.engine.kernels import row_psi
from mest.errors import DataError
from mest.fitting.solution import Solution
from mest.inference.estimates import Estimates
from mest.model.parameters import Parameters
from mest.solvers.root import Root


class Fit(Estimates):
    """A verified root of the estimating equations, with its covariance. Print it for the table."""

    __module__ = "mest"

    def __init__(
        self,
        parameters: Parameters,
        covariance: Covariance,
        title: str,
        notes: Sequence[str],
        ingredients: Ingredients,
        solution: Solution | None,
    ) -> None:
        super().__init__(parameters, covariance, title, notes)
        self._ingredients, self._solution = ingredients, solution

    @property
    def nobs(self) -> int:
        """The number of observations: rows of nonzero weight, each counted `freq` times."""
        return self._ingredients.nobs

    @property
    def bread(self) -> np.ndarray:
        """A, minus the mean of dpsi/dtheta. A fixed parameter has a row of the identity."""
        held = self._spread(np.zeros(len(self._parameters.free)), 1.0)
        return self._widened(self._ingredients.root.bread / self.nobs) + np.diag(held)

    @property
    def meat(self) -> np.ndarray:
        """B, the mean of psi psi'. HC0 is ``A^-1 B A^-T / nobs``."""
        return self._widened(self._ingredients.root.meat / self.nobs)

    def with_cov(self, cov: Any) -> "Fit":
        """Return the same fit under another covariance, with no new solve."""
        covariance = estimate(cov, self._ingredients)
        return Fit(
            self._parameters,
            covariance,
            self._title,
            self._notes,
            self._ingredients,
            self._solution,
        )

    def influence(self) -> np.ndarray:
        """Return each row's influence value, ``A^-1 psi_i``, as an array of shape (rows, p).

        The estimate's error is about their mean, and HC0 is their cross-product over
        ``nobs**2``. psi_i includes the row's sampling weight, and with `freq` it is that of one
        copy. Rows line up with the data: one that was dropped or has zero weight has zeros.
        """
        solution = self._with_data("influence")
        root, sample = solution.root, solution.scores.sample
        values, done = np.zeros((sample.length, self._parameters.layout.size)), 0
        with progress.showing(solution.model.settings.progress, "influence"):
            for psi in solution.scores.row_chunks(row_psi, root.theta):
                rows = sample.positions(np.arange(done, done := done + len(psi)))
                weights = 1.0 if sample.weights is None else sample.weights[rows, None]
                values[np.ix_(rows, self._parameters.free)] = (
                    weights * psi @ (self.nobs * root.inverse.T)
                )
        return values

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "ingredients": asdict(self._ingredients)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        stored = state["ingredients"]
        self._ingredients = Ingredients(**{**stored, "root": Root(**stored["root"])})
        self._solution = None

    def _with_data(self, what: str) -> Solution:
        if self._solution is None:
            raise DataError(
                f"{what} needs the data, and a pickled fit keeps only its numbers. Fit again."
            )
        self._solution.model.intake.reread()
        return self._solution
