"""Estimates with a covariance, and all the inference that needs nothing more."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mest.covariance.base import Covariance
from mest.errors import check_choice
from mest.inference.delta import linearise
from mest.inference.distributions import critical_value, two_sided_p
from mest.inference.stored import FORMAT, check_format, parameters_from, parameters_record
from mest.inference.table import Table, digits_for, number, p_value
from mest.model.bounds import Bounds
from mest.model.parameters import Parameters

if TYPE_CHECKING:
    import pandas

Transform = Callable[[np.ndarray], Any]


class Estimates:
    """Named estimates and their covariance.

    Every array that it returns is a copy, so changing one changes nothing here.
    """

    # Pickles name the class by this path, which stays put when files move.
    __module__ = "mest"

    def __init__(
        self, parameters: Parameters, covariance: Covariance, title: str, notes: Sequence[str] = ()
    ) -> None:
        # `parameters.start` holds the estimates, and `covariance` covers the free ones.
        self._parameters, self._covariance = parameters, covariance
        self._title, self._notes = title, tuple(notes)

    @property
    def names(self) -> list[str]:
        """The flat names, in the order of `vector` and `cov`."""
        return list(self._parameters.layout.names)

    @property
    def vector(self) -> np.ndarray:
        """The estimates as one flat vector."""
        return self._parameters.start.copy()

    @property
    def cov(self) -> np.ndarray:
        """The covariance of `vector`. A fixed parameter has a row and column of zeros."""
        return self._widened(self._covariance.matrix)

    @property
    def params(self) -> Any:
        """The estimates, shaped like ``init``."""
        return self._parameters.layout.unflatten(self._parameters.start)

    @property
    def se(self) -> Any:
        """The standard errors, shaped like ``init``."""
        return self._parameters.layout.unflatten(self._errors)

    @property
    def df(self) -> float | np.ndarray:
        """The df of the t behind intervals and p-values: infinite for z, or one for each name."""
        df = self._covariance.df
        return self._spread(df, np.inf) if isinstance(df, np.ndarray) else float(df)

    def conf_int(
        self, level: float = 0.95, method: str = "wald", *, transform: Transform | None = None
    ) -> np.ndarray:
        """Return confidence intervals as a (p, 2) array.

        A bounded parameter's interval is formed on the log or logit scale, and so stays within
        its limits. `transform` is a monotone function that maps the ends to the scale to be
        shown, such as ``np.exp`` for odds ratios.
        """
        check_choice("method", method, ("wald",))
        return _mapped(self._wald_limits(critical_value(level, self.df)), transform)

    def delta(self, g: Callable[[Any], Any]) -> "Estimates":
        """Return estimates of ``g(theta)``, with covariance G V G' by the delta method.

        `g` is written with ``jax.numpy``, and returns a scalar, an array or a dict of these.
        """
        layout, values, jacobian = linearise(g, self._parameters, self._covariance.matrix, "g")
        parameters = Parameters(layout, values, Bounds.none(len(values)), np.arange(len(values)))
        return Estimates(parameters, self._covariance.of(jacobian), "Delta method")

    def to_pandas(
        self, level: float = 0.95, *, transform: Transform | None = None
    ) -> "pandas.DataFrame":
        """Return the table as a data frame, with one row for each parameter."""
        import pandas

        return pandas.DataFrame(self._columns(level, transform), index=self.names)

    def summary(self, level: float = 0.95, *, transform: Transform | None = None) -> Table:
        """Return the table with its conventions: text that a notebook shows as HTML.

        `transform` maps the estimates and intervals to another scale, as in `conf_int`.
        """
        columns, df = self._columns(level, transform), self.df
        letter = "z" if np.isinf(df).all() else "t"
        percent = f"{100 * level:g}%"
        rows = [["", "estimate", "std. error", letter, "p", f"lower {percent}", f"upper {percent}"]]
        free = set(self._parameters.free.tolist())
        for j, (estimate, se, statistic, p, *limits) in enumerate(
            zip(*columns.values(), strict=True)
        ):
            digits = digits_for(self._parameters.start[j], se)
            cells = [
                number(se, 4),
                ""
                if np.isnan(statistic)
                else f"{statistic:.2f}"
                if abs(statistic) < 1e5
                else f"{statistic:.1e}",
            ]
            cells += [p_value(p), *(number(limit, digits) for limit in limits)]
            rows.append([self._parameters.layout.names[j], number(estimate, digits)])
            rows[-1] += cells if j in free else ["fixed", "", "", "", ""]
        if isinstance(df, np.ndarray):
            for row, cell in zip(rows, ["df", *(f"{value:.1f}" for value in df)], strict=True):
                row.insert(4, cell)
        elif letter == "t":
            letter += f" on {df:g} df"
        notes = [f"Covariance: {self._covariance.label}. Wald intervals and p-values use {letter}."]
        if self._parameters.bounds.limited[self._parameters.free].any():
            notes.append("Intervals of bounded parameters are formed on the log or logit scale.")
        if transform is not None:
            notes.append("Estimates and intervals are transformed; errors and tests are not.")
        return Table.of(self._title, rows, [*notes, *self._notes])

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """Return plain values and arrays only, in the format that docs/results.md describes."""
        return {
            "format": FORMAT,
            "parameters": parameters_record(self._parameters),
            "covariance": asdict(self._covariance),
            "title": self._title,
            "notes": self._notes,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"])
        parameters = parameters_from(state["parameters"])
        covariance = Covariance(**state["covariance"])
        Estimates.__init__(self, parameters, covariance, state["title"], state["notes"])

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: Any) -> Self:
        return self

    @property
    def _errors(self) -> np.ndarray:
        return self._spread(np.sqrt(np.maximum(np.diag(self._covariance.matrix), 0)), 0.0)

    def _spread(self, free_values: np.ndarray, fill: float) -> np.ndarray:
        values = np.full(self._parameters.layout.size, fill)
        values[self._parameters.free] = free_values
        return values

    def _widened(self, free_matrix: np.ndarray) -> np.ndarray:
        free, size = self._parameters.free, self._parameters.layout.size
        matrix = np.zeros((size, size))
        matrix[np.ix_(free, free)] = free_matrix
        return matrix

    def _on_line(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the estimates and their errors on the scale where they are unbounded."""
        bounds, vector, errors = self._parameters.bounds, self._parameters.start, self._errors
        return bounds.to_line(vector), errors / np.where(errors > 0, bounds.slope(vector), 1.0)

    def _wald_limits(self, critical: Any) -> np.ndarray:
        centre, errors = self._on_line()
        ends = [self._parameters.bounds.from_line(centre + s * critical * errors) for s in (-1, 1)]
        return np.where(errors > 0, ends, self._parameters.start).T

    def _columns(self, level: float, transform: Transform | None) -> dict[str, np.ndarray]:
        centre, errors = self._on_line()
        zero = np.zeros_like(centre)
        # Zero is no null hypothesis where the parameter cannot take it.
        testable = (errors > 0) & self._parameters.bounds.contain(zero)
        statistic = np.full_like(centre, np.nan)
        null = self._parameters.bounds.to_line(zero)
        statistic[testable] = (centre[testable] - null[testable]) / errors[testable]
        lower, upper = self.conf_int(level, transform=transform).T
        return {
            "estimate": self.vector
            if transform is None
            else np.asarray(transform(self.vector), float),
            "se": self._errors,
            "statistic": statistic,
            "pvalue": two_sided_p(statistic, self.df),
            "lower": lower,
            "upper": upper,
        }


def _mapped(limits: np.ndarray, transform: Transform | None) -> np.ndarray:
    return limits if transform is None else np.sort(np.asarray(transform(limits), float), axis=1)
