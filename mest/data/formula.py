"""Model formulas, through formulaic."""

import keyword
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from mest.data.features import Data, Feature, Subset
from mest.errors import DataError, MestError, OptionError, listing

# A factor with more levels than this is a mistake, and its matrix would not fit in memory.
MOST_LEVELS = 5_000

_SPECIALS = {
    "offset": lambda values: values,
    "cbind": lambda *columns: np.column_stack(columns),
    "Surv": lambda *columns: np.column_stack(columns),
}
_TOKENS = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"|.", re.DOTALL)
# A name in backticks or Q(), any other string, or a word, perhaps used as a function or keyword.
_NAMES = re.compile(
    r"""`(?P<quoted>[^`]+)`|\bQ\(['"](?P<called>.+?)['"]\)|'[^']*'|\"[^"]*\""""
    r"|(?<![\w.])(?P<word>[^\W\d][\w.]*)(?P<use>\s*(\(|=(?!=)))?"
)


def split(text: str, separator: str) -> list[str]:
    """Split a formula where `separator` stands outside all brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKENS.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


@lru_cache
def _parsed(text: str) -> Any:
    import formulaic

    return formulaic.Formula(text)


@dataclass(frozen=True)
class _Design:
    """What a formula learned from the data. `kept` and `offsets` pick columns of its matrix."""

    spec: Any
    names: list[str]
    terms: dict[str, list[int]]
    kept: list[int]
    offsets: list[int]
    fitted: dict[int, np.ndarray]


class Formula:
    """A formula such as ``"y ~ age + C(stage) * sex + bs(bmi, df=4) + offset(log(years))"``.

    Its methods take a row, inside a psi, or `Data`, inside an ``init``. Levels, knots and centres
    are learned once from the rows that count, and reused for counterfactuals and new data. A
    missing value or an unseen level is an error. Booleans count as 0 and 1.

    Parameters
    ----------
    text
        In formulaic's syntax. The response is optional; ``cbind(a, b)`` gives it several columns.
    subset
        The rows to learn from, as in `Equation`.
    context
        Functions and values of your own that the formula names.
    intercept
        False drops the intercept's column but codes factors as if it were there, for models that
        have one built in.
    """

    def __init__(
        self,
        text: str,
        *,
        subset: Any = None,
        context: Mapping[str, Any] | None = None,
        intercept: bool = True,
    ) -> None:
        if not isinstance(text, str) or len(sides := split(text, "~")) > 2:
            raise OptionError(f"a formula must be text such as 'y ~ x', not {text!r:.60}.")
        self.text, self.subset = text, Subset.of(subset)
        self.response, self.right = sides if len(sides) == 2 else ("", sides[0])
        self.context = dict(context or {})
        self._context = {**_SPECIALS, **self.context}
        self._x = self._feature(self.right if intercept else f"{self.right} + 1", intercept, "kept")
        self._offset, self._changed = Feature(self._offsets), Feature(self._changed_columns)
        self._y = self._feature(f"0 + {self.response}", True, "response")

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    def x(self, row: Any, at: Mapping[Any, Any] | None = None) -> Any:
        """Return the design vector, with the columns in `at` set to the values given."""
        if not at or isinstance(row, Data) or not self._x.is_ready(row):
            return self._x(row, at)
        # Most columns stay as they are, so only those that change are computed and stored again.
        moved, changed = self._moved(self._x.learned(row), at)[1], self._changed(row, at)
        x = self._x(row)
        return x.at[..., np.array(moved)].set(changed) if moved else x

    def y(self, row: Any) -> Any:
        """Return the response."""
        if not self.response:
            raise OptionError(f"the formula {self.text!r} needs a response, as in 'y ~ x'.")
        return self._y(row)

    def offset(self, row: Any, at: Mapping[Any, Any] | None = None) -> Any:
        """Return the sum of the ``offset(...)`` terms."""
        return self._offset(row, at) if self._x.learned(row).offsets else 0.0

    def eta(self, row: Any, coefficients: Any, at: Mapping[Any, Any] | None = None) -> Any:
        """Return the linear predictor. Coefficients beyond those of the design are ignored."""
        x = self.x(row, at)
        return x @ coefficients[: x.shape[-1]] + self.offset(row, at)

    def names(self, row: Any) -> list[str]:
        """Return the names of the design's columns."""
        return list(self._x.learned(row).names)

    def terms(self, row: Any) -> dict[str, list[int]]:
        """Return the positions of each term's columns."""
        return dict(self._x.learned(row).terms)

    def variables(self, data: Data) -> list[str]:
        """Return the columns that the right side reads."""
        return self._variables(self.right, data)

    def is_factor(self, column: str) -> bool:
        """Return whether the right side wraps `column` in ``C(...)``."""
        return bool(re.search(rf"\bC\(\s*`?{re.escape(column)}`?\s*[,)]", self.right))

    @cached_property
    def response_column(self) -> str:
        """The response, if it is the bare name of a column."""
        return self.response.strip("`")

    def _feature(self, text: str, intercept: bool, part: str) -> Feature:
        def compute(data: Data, design: _Design) -> np.ndarray:
            matrix = self._matrix(text, data, design)
            if part == "response":
                return matrix[:, 0] if matrix.shape[1] == 1 else matrix
            return matrix if len(design.kept) == matrix.shape[1] else matrix[:, design.kept]

        return Feature(
            compute, partial(self._learn, text, intercept, part == "response"), self.subset
        )

    def _moved(self, design: _Design, columns: Iterable[Any]) -> tuple[list[Any], list[int]]:
        """Return the terms that may involve `columns`, and their positions in the design."""
        terms = [
            t
            for t in design.spec.terms
            if str(t) in design.terms and any(str(c) in str(t) for c in columns)
        ]
        return terms, [k for term in terms for k in design.terms[str(term)]]

    def _changed_columns(self, data: Data) -> np.ndarray:
        design = self._x.learned(data)
        terms = self._moved(design, dict(data.changes))[0]
        if not terms:
            return np.zeros((len(data), 0))
        return self._matrix(
            self.right, data, replace(design, spec=design.spec.subset(terms, ordering="none"))
        )

    def _offsets(self, data: Data) -> np.ndarray:
        design = self._x.learned(data)
        return self._matrix(self.right, data, design)[:, design.offsets].sum(axis=1)

    def _variables(self, text: str, data: Data) -> list[str]:
        # formulaic's own list misses the argument of bs(), and a column named "center".
        from formulaic.transforms import TRANSFORMS

        found, columns = [], data.columns
        for match in _NAMES.finditer(text):
            word = match["word"] or ""
            stem = word if word in columns else word.partition(".")[0]
            if match["quoted"] or match["called"]:
                found.append(match["quoted"] or match["called"])
            elif word and not (match["use"] and stem == word):
                known = stem in TRANSFORMS or stem in self._context or keyword.iskeyword(stem)
                found += [stem] * (stem in columns or not known)
        return list(dict.fromkeys(found))

    def _frame(self, text: str, data: Data, numeric: bool = False) -> Any:
        import pandas

        columns = {}
        for name in self._variables(text, data):
            values: Any = data.numbers(name) if numeric else data[name]
            if values.dtype.kind in "mM" or values.ndim > 1:
                data.numbers(name)
                raise DataError(
                    f"column {name!r} has several values in each row, so no formula can use it."
                )
            if values.dtype == object:
                changed = any(column == name for column, _ in data.changes)
                codes, levels = pandas.factorize(values) if changed else data.groups(name)
                values = pandas.Categorical.from_codes(
                    codes, levels if changed else [level[0] for level in levels]
                )
            factor = values.dtype == "category" or self.is_factor(name)
            if factor and (count := len(pandas.unique(values))) > MOST_LEVELS:
                raise DataError(
                    f"{name!r} has {count:,} levels; a formula takes up to {MOST_LEVELS:,}."
                )
            columns[name] = values
        return pandas.DataFrame(columns, index=pandas.RangeIndex(len(data)), copy=False)

    def _learn(self, text: str, intercept: bool, is_response: bool, data: Data) -> _Design:
        frame = self._frame(text, data, numeric=is_response)
        options = {"context": self._context, "output": "numpy", "na_action": "ignore"}
        matrix = self._guarded(lambda: _parsed(text).get_model_matrix(frame, **options))
        spec = getattr(matrix, "model_spec", None)
        if not hasattr(spec, "term_indices"):
            raise OptionError(f"the formula {self.text!r} has more parts than this model takes.")
        assert spec is not None
        # Numbers reach formulaic as floats, which would name a level 2.0.
        names = [re.sub(r"(?<=\d)\.0\]", "]", name) for name in spec.column_names]
        places = {str(term): list(columns) for term, columns in spec.term_indices.items()}
        offsets = [k for term, ks in places.items() if term.startswith("offset(") for k in ks]
        kept = [
            k
            for k, name in enumerate(names)
            if k not in offsets and (intercept or name != "Intercept")
        ]
        terms = {t: [kept.index(k) for k in ks] for t, ks in places.items() if set(ks) <= set(kept)}
        fitted = {id(data.rows): np.asarray(matrix, float)}
        return _Design(spec, [names[k] for k in kept], terms, kept, offsets, fitted)

    def _matrix(self, text: str, data: Data, design: _Design) -> np.ndarray:
        matrix = None if data.changes else design.fitted.pop(id(data.rows), None)
        if matrix is None:
            frame = self._frame(text, data)
            made = self._guarded(lambda: design.spec.get_model_matrix(frame, context=self._context))
            matrix = np.asarray(made, float)
        if not np.isfinite(matrix.sum()):
            sound = np.isfinite(matrix)
            broken = [design.spec.column_names[k] for k in np.flatnonzero(~sound.all(axis=0))]
            data.require(sound, f"{listing(broken, most=3)} in the formula must be finite")
        return matrix

    def _guarded(self, work: Callable[[], Any]) -> Any:
        from formulaic.errors import DataMismatchWarning

        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                # Left alone, formulaic codes a level that it has not seen as the reference.
                warnings.simplefilter("error", DataMismatchWarning)
                return work()
        except MestError:
            raise
        except Exception as error:
            if unseen := re.search(r"not seen in original dataset\): \{(.*?)\}", str(error)):
                levels = re.sub(r"np\.\w+\((.*?)\)", r"\1", unseen[1])
                raise DataError(
                    f"the formula {self.text!r} met a level that it was not fitted on: {levels}."
                ) from error
            first_line = str(error).strip().partition("\n")[0]
            raise DataError(
                f"the formula {self.text!r} cannot be evaluated: {first_line}"
            ) from error
