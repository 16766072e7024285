"""A program on a sample: the estimating equations, as the solvers and covariances see them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from mest import progress
from mest.data.sample import Chunk, Sample, pack
from mest.engine.graph import Inputs
from mest.engine.jaxprs import float64
from mest.engine.kernels import batch_totals, chunk_rows, chunk_totals
from mest.engine.program import Program
from mest.threads import in_order

_BLOCKS_IN_A_ROW_CHUNK = 8


class Totals(NamedTuple):
    """Weighted sums over the rows, not means. `bread` is minus the derivative of `psi`.

    `objective` is what psi is the gradient of, or zero. A value-only pass leaves out the matrices.
    """

    psi: np.ndarray
    objective: float
    bread: np.ndarray
    meat: np.ndarray


@dataclass(frozen=True)
class System:
    """The sum of psi over a sample, for given closed-over `constants`."""

    program: Program
    constants: Sequence[Any]
    sample: Sample
    device: Any
    chunk_size: int | None = None
    _memory: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    is_rowwise: ClassVar[bool] = True

    @property
    def rowwise(self) -> "System":
        """The part that is a sum over rows."""
        return self

    @property
    def has_objective(self) -> bool:
        return self.program.has_objective

    @property
    def nobs(self) -> int:
        return self.sample.nobs

    @property
    def weight(self) -> float:
        return self.sample.weight

    def __len__(self) -> int:
        return len(self.sample)

    def on(self, sample: Sample) -> "System":
        return replace(self, program=self._memory.get("uncut", self).program, sample=sample)

    def select(self, rows: np.ndarray) -> "System":
        return self.on(self.sample.select(rows))

    def spread(self, count: int) -> "System":
        """Return the same equations on about `count` rows from all over the sample."""
        return self.on(self.sample.spread(count))

    def derived(
        self, function: Callable[..., Sequence[Any]], extra: Sequence[Any], *static: Hashable
    ) -> "System":
        """Return the system whose psi is ``function(program, *static, inputs, *extra)``."""
        with jax.enable_x64(True):
            types = [float64(np.shape(value)) for value in extra]
            program = self.program.derived(function, types, *static)
        constants = [*self.constants, *(np.asarray(value, float) for value in extra)]
        return replace(self, program=program, constants=constants)

    def rotated(self, left: np.ndarray, centre: np.ndarray, right: np.ndarray) -> "System":
        """Return the system of ``left @ psi(centre + right @ z)``, formed row by row."""
        return self.derived(_rotate, [left, centre, right])

    def curvature(self, theta: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Return the Hessian of ``multipliers @ total psi``."""
        return -self.along(multipliers).totals(theta).bread[1:]

    def along(self, multipliers: np.ndarray) -> "System":
        """Return the system whose psi is ``multipliers @ psi``, followed by its gradient."""
        return self.derived(_along, [multipliers])

    def totals(self, theta: np.ndarray, full: bool = True) -> Totals:
        """Make one pass over the rows, with the bread and the meat if `full`."""
        if full and "uncut" in self._memory:
            return self._memory["uncut"].totals(theta)
        totals = self._pass(theta, full)
        if full and np.isfinite(totals.psi).all() and not np.isfinite(totals.bread).all():
            # The matrix product meets NaN in a row that psi masks, which plain jacfwd skips.
            uncut = replace(self, program=self.program.uncut)
            if uncut.program is not self.program and np.isfinite(totals.meat).all():
                totals = uncut._pass(theta, full)
                if np.isfinite(totals.bread).all():
                    self._memory["uncut"] = uncut
        return totals

    def batch(self, samples: Sequence[Sample]) -> Callable[[np.ndarray, np.ndarray], Totals]:
        """Lay small samples end to end in one chunk, so that one call gives the totals of all.

        The result takes the numbers of some samples and a theta for each, and stacks their totals.
        """
        size, block = self.shape
        chunk, starts = pack(samples, size, block)
        lengths = np.array([len(sample) for sample in samples], np.int32)

        def filled(values: np.ndarray) -> np.ndarray:
            return np.resize(values, (size // block, *values.shape[1:]))

        def totals(which: np.ndarray, thetas: np.ndarray) -> Totals:
            places = filled(starts[which]), filled(lengths[which]), np.int32(len(which))
            with jax.enable_x64(True), jax.default_device(self.device):
                parts = self.program.call(
                    batch_totals, (block,), (self.device, size),
                    filled(thetas), self.constants, chunk, places,
                )  # fmt: skip
            return Totals(*(np.asarray(part)[: len(which)] for part in parts))  # type: ignore[arg-type]

        return totals

    def map_rows(self, function: Callable[..., Any], theta: np.ndarray, *arguments: Any) -> Any:
        """Return ``function(program, inputs, *arguments)`` for every row, stacked."""
        parts = list(self.row_chunks(function, theta, *arguments))
        return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)

    def row_chunks(
        self,
        function: Callable[..., Any],
        theta: np.ndarray,
        *arguments: Any,
        then: Callable[[slice, Any], Any] = lambda rows, values: values,
    ) -> Iterator[Any]:
        """Yield what `map_rows` returns, a chunk at a time.

        ``then(rows, values)`` reduces each chunk first, on the thread that computed it.
        """
        if "uncut" in self._memory:
            yield from self._memory["uncut"].row_chunks(function, theta, *arguments, then=then)
            return
        size = min(self.shape[0], self.shape[1] * _BLOCKS_IN_A_ROW_CHUNK)
        key = (self.device, size, *map(np.shape, arguments))

        def work(start: int, chunk: Chunk) -> Any:
            padded = self.program.call(
                chunk_rows, (function,), key, theta, self.constants, chunk, arguments
            )
            values = jax.tree.map(lambda column: np.asarray(column)[: chunk.used], padded)
            return then(slice(start, start + int(chunk.used)), values)

        yield from self._over_chunks(work, size, size)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The rows in a chunk, and in each of its blocks."""
        size = self.chunk_size or self.program.chunk_rows
        block = min(size, self.program.block_rows)
        return min(size, 1 << 24) // block * block, block

    def _pass(self, theta: np.ndarray, full: bool) -> Totals:
        size, block = self.shape

        def work(_: int, chunk: Chunk) -> list[np.ndarray]:
            parts = self.program.call(
                chunk_totals, (block,), (self.device, size),
                theta, self.constants, chunk, np.bool_(full),
            )  # fmt: skip
            return [np.asarray(part) for part in parts[: 4 if full else 2]]

        chunks = self._over_chunks(work, size, block)
        sums = next(chunks)
        with np.errstate(all="ignore"):
            for parts in chunks:
                sums = [total + part for total, part in zip(sums, parts, strict=True)]
        bread, meat = sums[2:] if full else (np.empty((0, 0)),) * 2
        return Totals(sums[0], float(sums[1]), bread, meat)

    def _over_chunks(
        self, work: Callable[[int, Chunk], Any], size: int, block: int
    ) -> Iterator[Any]:
        def run(start: int) -> tuple[int, Any]:
            chunk = self._memory.get((start, size, block))
            if chunk is None:
                chunk = self.sample.chunk(start, size, block)
                if start + size >= len(self.sample):
                    # The last chunk is always a copy, and on small data it is the only one.
                    self._memory[start, size, block] = chunk
            # Both settings hold for one thread only.
            with jax.enable_x64(True), jax.default_device(self.device):
                return int(chunk.used), work(start, chunk)

        for used, result in in_order(run, range(0, len(self.sample), size)):
            progress.advance(used)
            yield result


def _rotate(program: Program, inputs: Inputs, left: Any, centre: Any, right: Any) -> list[Any]:
    theta = centre + right @ inputs.theta
    return [left @ program.graph.run(inputs._replace(theta=theta))[0]]


def _along(program: Program, inputs: Inputs, multipliers: Any) -> list[Any]:
    def combination(theta: Any) -> Any:
        return multipliers @ program.graph.run(inputs._replace(theta=theta))[0]

    return [jax.numpy.hstack(program.graph.value_and_gradient(combination, inputs.theta))]
