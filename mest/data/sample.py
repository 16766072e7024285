"""The checked rows of one fit, served in chunks of fixed shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

_ONE = np.ones(1)


class Chunk(NamedTuple):
    """float64 arrays of one fixed length, of which the first `used` rows count."""

    columns: list[np.ndarray]
    weights: np.ndarray
    freq: np.ndarray
    used: np.int32


@dataclass(frozen=True)
class Sample:
    """Numeric columns, with their sampling weights and counts.

    `kept` lists the rows that count, or is None for all. The columns are never copied whole:
    each chunk is gathered and widened when it is needed.
    """

    columns: Sequence[np.ndarray]
    length: int
    weights: np.ndarray | None = None
    freq: np.ndarray | None = None
    kept: np.ndarray | None = None

    def __len__(self) -> int:
        return self.length if self.kept is None else len(self.kept)

    @cached_property
    def nobs(self) -> int:
        """The number of observations: a row counts as often as its `freq`."""
        return len(self) if self.freq is None else round(self.own(self.freq).sum(dtype=float))

    @cached_property
    def weight(self) -> float:
        """The total weight of the observations."""
        return float(self.factor("weights") @ self.factor("freq"))

    def own(self, values: np.ndarray) -> np.ndarray:
        """Return the elements of a column of the original data that this sample keeps."""
        return values if self.kept is None else values[self.kept]

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Return where these rows of the sample lie in the original data."""
        return rows if self.kept is None else self.kept[rows]

    def select(self, rows: np.ndarray) -> "Sample":
        return replace(self, kept=self.positions(rows))

    def recounted(self, freq: np.ndarray) -> "Sample":
        """Return the sample with a new count, which may be zero, for each of its rows."""
        counts = freq
        if self.kept is not None:
            counts = np.zeros(self.length)
            counts[self.kept] = freq
        return replace(self, freq=counts, kept=self.positions(np.flatnonzero(freq)))

    def factor(self, name: str) -> np.ndarray:
        """Return the "weights" or "freq" of the sample's own rows, as floats."""
        values = getattr(self, name)
        return np.ones(len(self)) if values is None else self.own(values).astype(float, copy=False)

    def spread(self, count: int) -> "Sample":
        """Return about `count` rows from all over the sample."""
        if count >= len(self):
            return self
        # One random row from each stretch: a fixed stride would fall in step with panel data.
        edges = np.linspace(0, len(self), count + 1).astype(int)
        return self.select(np.random.default_rng(0).integers(edges[:-1], edges[1:]))

    def chunk(self, start: int, size: int, block: int) -> Chunk:
        """Return `size` rows from `start`, the last `block` filled up with a real row.

        Padding with zeros could make psi NaN, and 0 times NaN is NaN. What lies beyond that
        block is left unset, and must not be read.
        """
        used = min(size, len(self) - start)
        rows = slice(start, start + used) if self.kept is None else self.kept[start : start + used]

        def part(column: np.ndarray | None) -> np.ndarray:
            if column is None:
                return _ones(size)
            values = column[rows]
            if used == size and values.dtype == np.float64 and values.flags.c_contiguous:
                return values
            buffer = _aligned((size, *column.shape[1:]))
            _fill(buffer[: padded(used, block)], values)
            return buffer

        return Chunk(
            [*map(part, self.columns)], part(self.weights), part(self.freq), np.int32(used)
        )


def pack(samples: Sequence[Sample], size: int, block: int) -> tuple[Chunk, np.ndarray]:
    """Return one chunk that holds all `samples`, each from a block's edge, and their starts."""
    shapes = [column.shape[1:] for column in samples[0].columns]
    buffers = [_aligned((size, *shape)) for shape in [*shapes, (), ()]]
    edges = np.cumsum([0, *(padded(len(sample), block) for sample in samples)], dtype=np.int32)
    for sample, start, stop in zip(samples, edges.tolist(), edges[1:].tolist(), strict=False):
        for buffer, column in zip(
            buffers, [*sample.columns, sample.weights, sample.freq], strict=True
        ):
            _fill(buffer[start:stop], _ONE if column is None else sample.own(column))
    return Chunk(buffers[:-2], buffers[-2], buffers[-1], edges[-1]), edges[:-1]


def padded(rows: int, block: int) -> int:
    return -(-rows // block) * block


def _fill(buffer: np.ndarray, values: np.ndarray) -> None:
    buffer[: len(values)] = values
    buffer[len(values) :] = values[0]


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Return an empty array on a 64-byte boundary, which XLA reads without a copy."""
    size = math.prod(shape)
    memory = np.empty(size + 8)
    offset = -memory.ctypes.data % 64 // 8
    return memory[offset : offset + size].reshape(shape)


@lru_cache(maxsize=8)
def _ones(size: int) -> np.ndarray:
    ones = _aligned((size,))
    ones[:] = 1.0
    return ones
