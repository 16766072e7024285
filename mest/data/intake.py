"""Deciding which rows of the data count, and refusing values that cannot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mest.data.columns import numeric
from mest.data.fingerprint import fingerprint
from mest.data.labels import Labels
from mest.data.sample import Sample
from mest.data.source import Source
from mest.errors import DataError, counted


@dataclass(frozen=True)
class Intake:
    """A sample, where it came from, and how many rows were `dropped` as missing."""

    source: Source
    sample: Sample
    used: Sequence[int]
    weighting: Mapping[str, Any]
    dropped: int
    digest: bytes

    @property
    def labels(self) -> list[str]:
        """How messages refer to each column of the sample."""
        return [self.source.labels[position] for position in self.used]

    def describe_row(self, row: int) -> str:
        """Return the user's name for a row of the sample."""
        return self.source.describe_row(int(self.sample.positions(np.array(row))))

    def reread(self) -> Source:
        """Return the data as they are now, having checked that what was fitted is unchanged."""
        held = [*self.sample.columns, *(getattr(self.sample, option) for option in self.weighting)]
        try:
            source = Source(self.source.data)
            now = source.columns(source.positions_like(self.source, self.used))
            now += [_factor(source, *option)[0] for option in self.weighting.items()]
        except DataError:
            now = None
        # A table can swap a column for a new one, and leave the array held here as it was.
        versions = [now, held] if now is None or not all(map(_same_memory, now, held)) else [now]
        for columns in versions:
            if columns is None or fingerprint(columns, len(source))[0] != self.digest:
                raise DataError(
                    "the data have changed since the fit, and this needs them as they were. "
                    "Fit again, or fit a copy of data that you mean to change."
                )
        return source


def _same_memory(first: np.ndarray, second: np.ndarray) -> bool:
    return first.__array_interface__ == second.__array_interface__


def take_in(
    source: Source,
    used: Sequence[int],
    weights: Any = None,
    freq: Any = None,
    missing: str = "raise",
    elements_read: Callable[[int], np.ndarray] | None = None,
    labels: Sequence[tuple[str, Any]] = (),
) -> Intake:
    """Return the rows of `source` that count, with the columns at the positions in `used`.

    ``elements_read(k)`` flags the parts of a row of column ``used[k]`` that are read. `labels`
    pairs the name of an option with a column of labels, such as clusters, that must be complete.
    """
    columns = source.columns(used)
    weighting = {k: v for k, v in (("weights", weights), ("freq", freq)) if v is not None}
    factors = {option: _factor(source, option, given) for option, given in weighting.items()}
    if not len(source):
        raise DataError("the data have no rows.")
    digest, suspects = fingerprint([*columns, *(f[0] for f in factors.values())], len(source))

    screen = _Screen(source, missing)
    for option, (values, label) in factors.items():
        screen.factor(values, label, whole=option == "freq")
    for values, label in factors.values():
        screen.gaps(np.isnan(values), label, allowed=False)
    for option, given in labels:
        found = Labels.read(*source.per_row(given, option))
        screen.gaps(found.missing, found.name, allowed=False)
    suspect = [
        (columns[k], elements_read(k) if elements_read else True, source.labels[used[k]])
        for k in range(len(used))
        if suspects[k]
    ]
    for values, read, label in suspect:
        screen.gaps(np.isnan(values) & read, label, allowed=missing == "allow")
    for values, read, label in suspect if missing != "allow" else ():
        screen.refuse(np.isinf(values) & read, label, "infinite value", "Values must be finite.")

    counts = {option: values for option, (values, _) in factors.items()}
    sample = Sample(columns, len(source), counts.get("weights"), counts.get("freq"), screen.kept())
    return Intake(source, sample, used, weighting, screen.dropped, digest)


def _factor(source: Source, option: str, given: Any) -> tuple[np.ndarray, str]:
    column, label = source.per_row(given, option)
    values = numeric(column, label)
    if values.size != len(values):
        raise DataError(f"{label} must have one number for each row, not shape {values.shape}.")
    return values.reshape(-1), label


class _Screen:
    """Tracks the rows still present while each column is looked over."""

    def __init__(self, source: Source, missing: str) -> None:
        self.source, self.missing = source, missing
        self.present = np.ones(len(source), bool)
        self.dropped = 0

    def _rows(self, flags: np.ndarray) -> np.ndarray:
        return flags.any(axis=tuple(range(1, flags.ndim))) & self.present

    def refuse(self, flags: np.ndarray, label: str, noun: str, advice: str) -> None:
        rows = self._rows(flags)
        if rows.any():
            first = int(rows.argmax())
            where = self.source.describe_row(first)
            if flags[first].size > 1:
                where += f", at position {flags[first].argmax()} of the row"
            count = counted(int(flags[rows].sum()), noun)
            raise DataError(f"{label} has {count}, first in {where}. {advice}")

    def gaps(self, flags: np.ndarray, label: str, allowed: bool) -> None:
        if self.missing == "drop":
            rows = self._rows(flags)
            self.dropped += int(rows.sum())
            self.present &= ~rows
            if not self.present.any():
                raise DataError(f"no row is left once those that lack {label} are dropped.")
        elif not allowed:
            advice = 'Fill them in, or pass missing="drop" to leave those rows out.'
            self.refuse(flags, label, "missing value", advice)

    def factor(self, values: np.ndarray, label: str, whole: bool) -> None:
        self.refuse(values < 0, label, "negative value", "They must be zero or more.")
        self.refuse(np.isinf(values), label, "infinite value", "They must be finite.")
        if whole:
            advice = "freq counts repeated rows; pass sampling weights as weights."
            self.refuse(values % 1 > 0, label, "fractional value", advice)
        self.present &= values != 0
        if not self.present.any():
            raise DataError(f"{label} is zero in every row, from row 0 on: nothing is left to fit.")

    def kept(self) -> np.ndarray | None:
        return None if self.present.all() else np.flatnonzero(self.present)
