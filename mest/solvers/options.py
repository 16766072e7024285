"""The solvers that a user can choose."""

from dataclasses import dataclass, field
from typing import Any

from mest.errors import OptionError, check_count


@dataclass(frozen=True)
class Newton:
    """Newton's method, with safeguards and fallbacks. The default solver.

    Parameters
    ----------
    tol
        A root's Newton step must be below ``tol * sqrt(n)`` standard errors in each parameter,
        and below 1e-4 of them. The test does not depend on units.
    max_passes
        The most passes over the data that any one method may make on its way to a root.
    patient
        Whether to try the other methods when the first one diverges or meets a singular bread.
        Beyond 20,000 rows, and in bootstrap or simulation replicates, they are never tried then.
    """

    tol: float = 1e-9
    max_passes: int = 3000
    patient: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.tol, float | int) or not 0 < self.tol < 1:
            raise OptionError(f"tol must lie between 0 and 1, not {self.tol!r}.")
        check_count("max_passes", self.max_passes)


@dataclass(frozen=True)
class NoSolve:
    """Take ``init`` as the estimate, and compute the covariance there.

    Use it for estimates that come from elsewhere. If ``init`` is no root, a warning says so, and
    so does the table.
    """


@dataclass(frozen=True)
class Optax:
    """Any optax optimizer, whose result `Newton` finishes and holds to its test.

    With `mle` and `minimize`, it descends the mean loss. With only a psi, it descends
    ``Q = 1/2 sum_j (mean psi_j / s_j)^2``, where s_j is the root mean square of equation j at
    the start. Q is zero at the roots and nowhere else, whatever the signs of the equations.

    Parameters
    ----------
    optimizer
        Such as ``optax.adam(0.05)`` or ``optax.lbfgs()``.
    steps
        The most updates to make.
    batch_size
        The rows drawn at random for each update, or None for all. Q's gradient is a product of
        two means, so it takes two independent batches, which keeps it unbiased.
    seed
        Seeds the batches.
    newton
        The solver that finishes.
    """

    optimizer: Any
    steps: int = 1000
    batch_size: int | None = None
    seed: int = 0
    newton: Newton = field(default_factory=Newton)

    def __post_init__(self) -> None:
        if not all(callable(getattr(self.optimizer, name, None)) for name in ("init", "update")):
            raise OptionError(
                f"optimizer must be an optax optimizer, such as optax.adam(0.05), "
                f"not {self.optimizer!r:.60}."
            )
        check_count("steps", self.steps, least=0)
        check_count("seed", self.seed, least=0)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if not isinstance(self.newton, Newton):
            raise OptionError(f"newton must be a mest.Newton, not {self.newton!r:.60}.")


Solver = Newton | Optax | NoSolve
