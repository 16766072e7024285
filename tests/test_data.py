"""Data as people really have them give the result of clean data, or an error that says why not."""

import collections
import copy
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import mest
from tests.models import mean, ols, simulated

rng = np.random.default_rng(0)
CLEAN = {"age": 1.0 * rng.integers(20, 70, 50), "male": 1.0 * rng.integers(2, size=50)}
CLEAN["y"] = CLEAN["age"] / 10 + rng.normal(size=50)
X = np.column_stack([np.ones(50), CLEAN["age"], CLEAN["male"]])
EXPECTED = np.linalg.lstsq(X, CLEAN["y"])[0]
FRAME = pd.DataFrame(CLEAN)


def psi(row, beta):
    x = jnp.hstack([1, row[["age", "male"]]])
    return x * (row["y"] - x @ beta)


TABLES = {
    "dict": CLEAN,
    "dict of lists": {name: column.tolist() for name, column in CLEAN.items()},
    "dict of series": {**dict(FRAME.items()), "note": "no column", "ids": ["a"] * 3},
    "dict of jax": {name: jnp.asarray(column) for name, column in CLEAN.items()},
    "structured": FRAME.to_records(),
    "pandas": FRAME,
    "pandas nullable": FRAME.astype({"age": "Int16", "male": "boolean", "y": "Float64"}),
    "pandas arrow": FRAME.astype({"age": "int8[pyarrow]", "male": "bool[pyarrow]"}),
    "pandas objects": FRAME.assign(
        age=FRAME["age"].map(Decimal), male=FRAME["male"].astype(object)
    ),
    "pandas sparse": FRAME.astype({"male": pd.SparseDtype(float, 0.0)}),
    "pandas shuffled": FRAME.sample(frac=1, random_state=0),
    "pandas odd names": pd.concat(
        [FRAME, pd.DataFrame("a", FRAME.index, [0, (1, 2), "", ""])], axis=1
    ),
    "polars": pl.DataFrame(CLEAN).cast({"age": pl.UInt8, "male": pl.Boolean}),
    "polars decimal": pl.DataFrame(CLEAN).cast({"age": pl.Decimal(10, 2)}),
    "arrow": pa.concat_tables([pa.table(CLEAN)[:20], pa.table(CLEAN)[20:]]),
    "arrow batch": pa.record_batch(CLEAN),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_kind_of_table_gives_the_same_fit(name):
    assert_allclose(mest.fit(psi, TABLES[name], np.zeros(3)).params, EXPECTED, rtol=1e-10)


Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize(
    ("data", "split"),
    [
        ((X, CLEAN["y"]), lambda row: row),
        (Pair(np.asfortranarray(X), FRAME["y"]), lambda row: (row.x, row.y)),
        (np.column_stack([X, CLEAN["y"]]), lambda row: (row[:3], row[3])),
        ({"x": pd.DataFrame(X).astype({2: bool}), "y": FRAME["y"]}, lambda r: (r["x"], r["y"])),
        ({"in": {"x": pl.DataFrame(X)}, "out": (CLEAN["y"],)}, lambda r: (r["in"]["x"], *r["out"])),
    ],
)
def test_the_row_mirrors_the_data(data, split):
    def regression(row, beta):
        return ols(dict(zip("xy", split(row), strict=True)), beta)

    assert_allclose(mest.fit(regression, data, np.zeros(3)).params, EXPECTED, rtol=1e-10)


def test_a_jitted_psi_reads_a_table():
    assert_allclose(mest.fit(jax.jit(psi), FRAME.assign(s="a"), np.zeros(3)).params, EXPECTED)


@pytest.mark.parametrize(
    "column",
    [
        pd.array([True, None, False, True], "boolean"),
        pd.Series([1, None, 0, 1], dtype="int32[pyarrow]"),
        pl.Series([True, None, False, True]),
        pl.Series([1.0, float("nan"), 0, 1]),
        pa.array([True, None, False, True]),
        np.ma.masked_equal([1, 9, 0, 1], 9),
        [1, None, 0, 1],
    ],
)
def test_every_kind_of_missing_value_is_seen(column):
    with pytest.raises(mest.DataError, match="1 missing value, first in row 1"):
        mest.fit(mean, column, 0)
    assert mest.fit(mean, column, 0, missing="drop").params == pytest.approx(2 / 3)


def test_only_the_columns_of_a_matrix_that_are_read_can_drop_a_row():
    data = np.column_stack([X, CLEAN["y"], np.where(np.arange(50) < 9, np.nan, 0)])

    def regression(row, beta):
        return row[:3] * (row[3] - row[:3] @ beta)

    for missing in ("raise", "drop"):
        assert_allclose(mest.fit(regression, data, np.zeros(3), missing=missing).params, EXPECTED)
    with pytest.raises(mest.DataError, match="first in row 0, at position 4"):
        mest.fit(lambda row, t: row[np.array([1, 4])] - t, data, [0, 0])


def test_rows_are_dropped_once_across_columns_and_weights():
    data = FRAME.assign(w=1.0 + FRAME.index % 3)
    data.loc[[1, 2], "age"], data.loc[[2, 3], "y"], data.loc[4, "w"] = np.nan, np.nan, np.nan
    before = copy.deepcopy(data)
    fit = mest.fit(psi, data, np.zeros(3), weights="w", missing="drop")
    assert_allclose(fit.cov, mest.fit(psi, data.dropna(), np.zeros(3), weights="w").cov)
    assert (fit.nobs, "4 rows dropped" in str(fit)) == (46, True)
    pd.testing.assert_frame_equal(data, before)


def test_a_row_of_zero_weight_may_hold_anything():
    values = np.array([np.nan, 1, 2, np.inf, 6])
    assert mest.fit(mean, values, 0, weights=np.isfinite(values)).params == pytest.approx(3)


def test_freq_equals_repeating_the_rows_also_with_weights():
    data, freq, weights = simulated(ols, 40), np.arange(40) % 4, 1 + np.arange(40) % 3
    repeated = {name: np.repeat(column, freq, axis=0) for name, column in data.items()}
    fit = mest.fit(ols, data, np.zeros(3), freq=freq, weights=weights)
    expected = mest.fit(ols, repeated, np.zeros(3), weights=np.repeat(weights, freq))
    assert fit.nobs == expected.nobs == 60
    for name in ("vector", "cov", "bread", "meat"):
        assert_allclose(getattr(fit, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("function", "data", "options", "message"),
    [
        (lambda r, t: r["Age"] - t, FRAME, {}, "no column 'Age'. Did you mean 'age'"),
        (lambda r, t: r[["age", "mael"]] - t, CLEAN, {}, "'mael'. Did you mean 'male'"),
        (lambda r, t: (r["s"] == "m") - t, FRAME.assign(s="m"), {}, "'s' holds text"),
        (lambda r, t: r["s"] - t, pl.DataFrame({"s": ["1", "2"]}), {}, "'s' holds text"),
        (lambda r, t: r["s"] - t, pd.DataFrame({"s": [1, "n/a"]}), {}, "text .'n/a' in row 1"),
        (
            lambda r, t: r["s"] - t,
            pa.table({"s": pa.array([1, 2]).dictionary_encode()}),
            {},
            "categorical",
        ),
        (lambda r, t: r["s"] - t, pl.DataFrame({"s": [[1, 2], [3]]}), {}, "column 's'"),
        (lambda r, t: r["y"] - t, pd.concat([FRAME] * 2, axis=1), {}, "2 columns named 'y'"),
        (mean, pd.Series([1, np.nan], ["p1", "p2"]), {}, r"row 1 \(labelled 'p2'\)"),
        (mean, np.array([1j, 2j]), {}, "complex"),
        (mean, [[1, 2], [3]], {}, "unequal length"),
        (mean, np.zeros(0), {}, "no rows"),
        (mean, 3.0, {}, "data must be an array"),
        (mean, "file.csv", {}, "not a str"),
        (mean, pl.DataFrame(CLEAN).lazy(), {}, "held in memory, not a LazyFrame"),
        (mean, scipy.sparse.eye(3), {}, "sparse"),
        (mean, [np.nan] * 3, {"missing": "drop"}, "no row is left"),
        (mean, [1, 2, 3], {"weights": "w"}, "weights='w' is not a column"),
        (mean, [1, 2, 3], {"weights": [1, 2]}, "3 rows, but weights has 2"),
        (mean, [1, 2, 3], {"weights": 2.0}, "weights must have a value for each row"),
        (mean, [1, 2, 3], {"freq": [1, 2.5, 1]}, "freq has 1 fractional value, first in row 1"),
        (lambda r, t: r["y"] - t, FRAME, {"weights": "agee"}, "Did you mean 'age'"),
        (lambda r, t: r["y"] - t, FRAME[::-1], {"weights": FRAME["age"]}, "different orders"),
    ],
)
def test_bad_data_are_named(function, data, options, message):
    with pytest.raises(mest.DataError, match=message):
        mest.fit(function, data, 0.0, **options)


@pytest.mark.parametrize("code", [-1, 0.5, 2, np.nan])
def test_take_refuses_a_bad_group_code(code):
    data = {"g": np.array([0, 1, 0, code, 1]), "y": np.arange(5.0)}
    with pytest.raises(mest.DataError, match=f"in row 3, where column 'g' is {code}"):
        mest.minimize(
            lambda r, t: (r["y"] - mest.take(t, r["g"])) ** 2, data, [0, 0], missing="allow"
        )


def test_take_gives_group_means():
    fit = mest.minimize(lambda r, t: (r["y"] - mest.take(t, r["male"])) ** 2, FRAME, [0, 0])
    assert_allclose(fit.params, FRAME.groupby("male")["y"].mean())
