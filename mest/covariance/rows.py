"""Row scores, their totals by group, and groups' shares of the bread."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mest.data.labels import Labels
from mest.data.sample import Sample
from mest.data.source import Source
from mest.engine.rows import row_leverage, row_scores, row_shares
from mest.engine.system import System
from mest.errors import DataError, counted
from mest.solvers.root import Root

# Batches of p-by-p matrices are kept to about this many numbers.
_BATCH_NUMBERS = 1 << 21


@dataclass(frozen=True)
class Rows:
    """The data behind a root.

    Scores come as influence, ``A^-1 w_i psi_i`` for one copy of a row, with A the summed bread.
    Sums of squares lose fewer digits on that scale than on psi's own.

    Attributes
    ----------
    scores, slopes
        The systems that give psi and its derivative. They differ only where psi has steps.
    refit
        Returns the estimates on each of some samples, with NaN where there is no root.
    sample_of
        Returns the sample that the same psi reads from other data.
    """

    root: Root
    scores: System
    slopes: System
    source: Source
    refit: Callable[[Iterable[Sample]], np.ndarray]
    sample_of: Callable[[Any], Sample]
    shaped: Callable[[np.ndarray], Any]
    column_labels: list[str]

    @property
    def sample(self) -> Sample:
        return self.scores.sample

    @cached_property
    def freq(self) -> np.ndarray:
        return self.sample.factor("freq")

    @cached_property
    def weights(self) -> np.ndarray:
        return self.sample.factor("weights")

    def describe(self, row: int) -> str:
        return self.source.describe_row(int(self.sample.positions(np.array(row))))

    def labels(self, given: Any, option: str) -> Labels:
        """Return a column of labels for all rows of the data, complete in those that count."""
        labels = Labels.read(*self.source.per_row(given, option))
        missing = self.sample.own(labels.missing)
        if missing.any():
            raise DataError(
                f"{labels.name} has {counted(int(missing.sum()), 'missing value')}, first in "
                f"{self.describe(int(missing.argmax()))}. Fill them in, or fit again with this "
                'covariance and missing="drop".'
            )
        return labels

    def codes(self, labels: Labels) -> np.ndarray:
        return labels.codes(slice(None) if self.sample.kept is None else self.sample.kept)

    def influence(self) -> np.ndarray:
        """Return every row's influence."""
        root, values = self.root, np.empty((len(self.sample), len(self.root.inverse)))

        def write(rows: slice, scores: np.ndarray) -> None:
            np.multiply(scores, self.weights[rows, None], out=values[rows])

        list(self.scores.row_chunks(row_scores, root.theta, root.inverse, then=write))
        return values

    def group_totals(self, *groupings: np.ndarray) -> list[np.ndarray]:
        """Return the total influence of each group, for each of some groupings, in one pass."""
        totals = [np.zeros((codes.max() + 1, len(self.root.inverse))) for codes in groupings]
        factors = self.weights * self.freq

        def add_up(rows: slice, values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
            found = [np.unique(codes[rows], return_inverse=True) for codes in groupings]
            return [(ids, group_sums(local, values, factors[rows])) for ids, local in found]

        root = self.root
        for parts in self.scores.row_chunks(row_scores, root.theta, root.inverse, then=add_up):
            for total, (ids, sums) in zip(totals, parts, strict=True):
                total[ids] += sums
        return totals

    def with_leverage(self, then: Callable[[slice, np.ndarray, np.ndarray], Any]) -> Iterator[Any]:
        """Yield ``then(rows, influence, leverage)`` for each chunk, both without their weights."""
        root, stepped = self.root, self.slopes is not self.scores
        sharp = self.scores.map_rows(row_scores, root.theta, root.inverse) if stepped else None

        def apply(rows: slice, pair: tuple[np.ndarray, np.ndarray]) -> Any:
            return then(rows, pair[0] if sharp is None else sharp[rows], pair[1])

        return self.slopes.row_chunks(row_leverage, root.theta, root.inverse, then=apply)

    def group_shares(
        self, codes: np.ndarray, left: np.ndarray, right: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield batches of groups, with ``left @ A_g @ right`` for each. Rows are read by group."""
        order, size = np.argsort(codes, kind="stable"), len(left)
        codes, factors = codes[order], (self.weights * self.freq)[order]

        def segments() -> Iterator[tuple[int, np.ndarray]]:
            system = self.slopes.select(order)
            for rows, (first, second) in system.row_chunks(
                row_shares, self.root.theta, left, right, then=lambda *both: both
            ):
                first = first * factors[rows, None, None]
                edges = np.flatnonzero(np.diff(codes[rows], prepend=-1, append=-1)).tolist()
                for a, b in pairwise(edges):
                    if second is None:
                        yield codes[rows.start + a], first[a:b].sum(axis=0).T @ right
                    else:
                        pair = first[a:b].reshape(-1, size), second[a:b].reshape(-1, size)
                        yield codes[rows.start + a], pair[0].T @ pair[1]

        groups, most, start = int(codes[-1]) + 1, max(1, _BATCH_NUMBERS // size**2), 0
        batch = np.zeros((min(most, groups), size, size))
        for group, share in segments():
            if group == start + most:
                yield slice(start, group), batch
                start, batch = group, np.zeros((min(most, groups - group), size, size))
            batch[group - start] += share
        yield slice(start, groups), batch


def group_sums(
    codes: np.ndarray, values: np.ndarray, factors: Any = 1.0, groups: int = 0
) -> np.ndarray:
    """Return the sum of ``factors * values`` over the rows of each group."""
    from scipy.sparse import csc_array

    rows = len(codes)
    entries = np.broadcast_to(factors, rows).astype(float), codes, np.arange(rows + 1)
    return csc_array(entries, shape=(max(groups, codes.max() + 1), rows)) @ values
