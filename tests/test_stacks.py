"""Equations, stacks, formulas and predictions."""

import dataclasses
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from jax.nn import sigmoid
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import mest
from mest import Equation, stack
from mest import equations as eq
from tests.trial import DF, table

PS = eq.glm("a ~ age + sex", family="binomial")


def ate(row, theta):
    p = PS.predict(row, theta["ps"])
    return row["y"] * (row["a"] / p - (1 - row["a"]) / (1 - p)) - theta["ate"]


def test_a_stack_equals_the_psi_written_out_in_any_order_of_blocks():
    def by_hand(row, t):
        x = jnp.array([1, row["age"], row["sex"]])
        p = sigmoid(x @ t[:3])
        return x * (row["a"] - p), row["y"] * (row["a"] / p - (1 - row["a"]) / (1 - p)) - t[3]

    expected = mest.fit(by_hand, DF, np.zeros(4), cov="HC3")
    fit = mest.fit(stack(ps=PS, ate=Equation(ate, init=0.0)), DF, cov="HC3")
    assert fit.names == ["ps.Intercept", "ps.age", "ps.sex", "ate"]
    assert_allclose(fit.cov, expected.cov)
    assert mest.fit(stack(ate=Equation(ate, 0.0), ps=PS), DF, cov="HC3").se["ate"] == pytest.approx(
        expected.se[3]
    )
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)
    with pytest.raises(mest.OptionError, match="a stack is no single likelihood"):
        fit.with_cov("model")


def test_blocks_nest_and_may_be_densities_or_losses():
    inner = stack(
        sd=Equation(
            logpdf=lambda r, t: norm.logpdf(r["y"], t["centre"], t["sd"]), init=mest.positive(50)
        ),
        centre=Equation(loss=lambda r, t: (r["y"] - t["centre"] - t["shift"]) ** 2, init=0),
    )
    ratio = Equation(lambda r, t: t["normal"]["sd"] / t["normal"]["centre"] - t["cv"], 0)
    fit = mest.fit(stack(cv=ratio, normal=inner, shift=eq.mean("sex"), centre=eq.mean("age")), DF)
    centre = DF["y"].mean() - DF["sex"].mean()
    assert fit.params["cv"] == pytest.approx(np.sqrt(np.mean((DF["y"] - centre) ** 2)) / centre)
    assert fit.se["normal"]["centre"] == pytest.approx((DF["y"] - DF["sex"]).sem(ddof=0))


def test_blocks_that_need_each_other_are_solved_together():
    first = Equation(lambda r, t: r["y"] - t["u"] - t["v"], 0)
    fit = mest.fit(stack(u=first, v=Equation(lambda r, t: r["age"] - t["u"] + t["v"], 0)), DF)
    assert fit.params["u"] == pytest.approx((DF["y"] + DF["age"]).mean() / 2)


def test_two_samples_stack_with_each_missing_the_others_columns():
    trial, registry = (
        DF[["y", "age"]].assign(source="trial"),
        table(200, 1)[["age", "cost"]].assign(source="registry"),
    )
    model = eq.glm("y ~ age", subset=lambda data: data["source"] == "trial")
    moved = Equation(
        lambda r, t: model.predict(r, t["model"]) + jnp.log(r["cost"]) - t["mean"],
        0,
        subset=lambda data: data["source"] == "registry",
    )
    fit = mest.fit(stack(model=model, mean=moved), pd.concat([trial, registry]))
    alone = mest.fit(eq.glm("y ~ age"), trial)
    values, x = (
        alone.predict(registry).params + np.log(registry["cost"]),
        np.array([1, registry["age"].mean()]),
    )
    assert_allclose(
        [fit.params["mean"], fit.se["mean"] ** 2],
        [values.mean(), values.sem(ddof=0) ** 2 + x @ alone.cov @ x],
    )
    assert fit.nobs == 800


def test_a_total_stacks_like_any_block():
    def weighted_variance(data, theta, c):
        mean = c @ data["y"] / c.sum()
        return c @ (data["y"] - mean) ** 2 / c.sum() - theta["variance"]

    def tilt(row, theta):
        return jnp.exp(theta["tilt"] * row["sex"])

    total = Equation(weighted_variance, 1.0, total=True, weights=tilt, subset="a")
    fit = mest.fit(
        stack(variance=total, tilt=eq.mean("died")), DF, weights="w", cov=mest.Cluster("site")
    )
    rows = stack(both=eq.variance("y", weights=tilt, subset="a"), tilt=eq.mean("died"))
    expected = mest.fit(rows, DF, weights="w", cov=mest.Cluster("site"))
    assert_allclose(fit.cov, expected.cov[1:, 1:])


def test_rows_are_dropped_once_before_levels_and_knots_are_learned():
    data = DF.astype({"cost": float, "site": float})
    data.loc[data["stage"] == 3, "cost"], data.loc[:20, "age"], data.loc[30:40, "site"] = (
        np.nan,
        np.nan,
        np.nan,
    )
    model = stack(
        line=eq.glm("y ~ bs(age, df=4) + C(stage)"),
        cost=Equation(lambda r, t: r["cost"] - t["cost"], 0),
    )
    fit = mest.fit(model, data, missing="drop", cov=mest.Cluster("site"))
    assert_allclose(fit.cov, mest.fit(model, data.dropna(), cov=mest.Cluster("site")).cov)
    assert f"{600 - len(data.dropna())} rows dropped" in str(fit)
    with pytest.raises(mest.DataError, match="in block 'line', column 'age' has 21 missing values"):
        mest.fit(model, data)


def test_an_equation_is_immutable_and_learns_each_data_set_afresh():
    model = eq.glm("y ~ C(stage) + scale(age)")
    first, second = mest.fit(model, DF), mest.fit(model, DF[DF["stage"] > 1])
    assert (first.names[1], second.names[1]) == ("C(stage)[T.2]", "C(stage)[T.3]")
    assert_allclose(first.predict(DF[:5]).params, first.predict().params[:5])
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.init = 0


UNTIDY = DF.assign(
    center=DF["stage"].map({1: "a", 2: "b", 3: "c"}),
    sex=DF["sex"] == 1,
    died=DF["died"] == 1,
    z=DF["z"].astype("int8") * 100,
).rename(columns={"age": "age (years)"})
FORMULA = "died ~ `age (years)` * sex + center + I(z**2) + offset(log(w))"


@pytest.mark.parametrize(
    "data",
    [
        UNTIDY,
        UNTIDY.convert_dtypes().sample(frac=1, random_state=0),
        UNTIDY.astype({"center": pd.CategoricalDtype(["a", "unused", "b", "c"])}),
        pl.from_pandas(UNTIDY).cast({"center": pl.Categorical}),
        pa.Table.from_pandas(UNTIDY),
        {name: UNTIDY[name].to_numpy() for name in UNTIDY},
    ],
)
def test_a_formula_reads_any_table(data):
    fit = mest.fit(eq.glm(FORMULA, "binomial"), data)
    formula = "died ~ C(stage) + age + sex + I(1e4 * z) + age:sex"
    peer = sm.GLM.from_formula(
        formula, DF, family=sm.families.Binomial(), offset=np.log(DF["w"])
    ).fit(tol=1e-13)
    assert_allclose(fit.params[[0, 3, 4, 1, 2, 5, 6]], peer.params, rtol=1e-7)
    assert fit.names[3] == "center[T.b]"


def test_predictions_have_the_intervals_of_the_link_scale():
    fit = mest.fit(eq.glm("died ~ age * a", "binomial"), DF)
    peer = sm.GLM.from_formula("died ~ age * a", DF, family=sm.families.Binomial()).fit(
        cov_type="HC0", tol=1e-13
    )
    new = pd.DataFrame({"age": np.linspace(0, 120, 50_000)})
    found, expected = (
        fit.predict(new.assign(a=0), at={"a": 1}),
        peer.get_prediction(new.assign(a=1)),
    )
    assert_allclose(found.conf_int(), expected.conf_int())
    assert len(str(found).splitlines()) < 40
    gap = fit.predict(new[:2].assign(a=[1, 0], age=50)).delta(lambda risk: risk[0] - risk[1])
    assert gap.se == pytest.approx(
        fit.delta(
            lambda b: sigmoid(b[0] + 50 * (b[1] + b[3]) + b[2]) - sigmoid(b[0] + 50 * b[1])
        ).se
    )


def test_init_and_fixed_name_an_equations_parameters():
    fit = mest.fit(stack(ps=PS, ate=Equation(ate, 0.0)), DF, init={"ate": 5}, fixed={"ps.sex": 0})
    assert_allclose(fit.params["ps"][:2], mest.fit(eq.glm("a ~ age", "binomial"), DF).params)


def test_a_formula_serves_a_plain_psi():
    formula = mest.Formula("y ~ age + twice(sex)", context={"twice": lambda values: 2 * values})
    fit = mest.fit(
        lambda row, b: formula.x(row) * (formula.y(row) - formula.eta(row, b)), DF, np.zeros(3)
    )
    assert_allclose(fit.params * [1, 1, 2], mest.fit(eq.glm("y ~ age + sex"), DF).params)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mest.fit(eq.glm("y ~ agee"), DF), "no column 'agee'. Did you mean 'age'"),
        (
            lambda: mest.fit(eq.glm("y ~ log(count)"), DF),
            r"'log\(count\)' in the formula must be finite.*first in row",
        ),
        (lambda: mest.fit(eq.glm("y ~ age +"), DF), "cannot be evaluated"),
        (lambda: mest.fit(eq.glm("center ~ sex", "binomial"), UNTIDY), "'center' holds text"),
        (lambda: mest.fit(eq.glm("y ~ C(age)"), table(6000)), "'age' has 6,000 levels"),
        (lambda: mest.fit(eq.glm("y ~ day"), DF.assign(day=pd.Timestamp(0))), "'day' holds dates"),
        (lambda: mest.fit(eq.glm("y ~ age"), DF.to_numpy()), "table or a dict"),
        (
            lambda: mest.fit(eq.glm("y ~ C(stage)"), DF).predict({"stage": [1, 4]}),
            "not fitted on: 4",
        ),
        (
            lambda: mest.fit(eq.glm("y ~ center"), UNTIDY).predict(at={"center": "z"}),
            "not fitted on: 'z'",
        ),
        (
            lambda: mest.fit(eq.glm("y ~ age"), DF).predict({"age": [1, None]}),
            "missing value, first in row 1",
        ),
        (lambda: mest.fit(eq.glm("y ~ age"), DF).predict(at={"aeg": 1}), "Did you mean 'age'"),
        (lambda: mest.fit(eq.aipw("a ~ age", "y ~ a"), DF).predict(), "Name one with block="),
        (lambda: mest.fit(eq.mean("y", subset="stage"), DF), "subset must be true or false"),
        (
            lambda: mest.fit(eq.mean("y", weights=lambda r, t: r["age"] - 40), DF),
            "not finite in row.*weights",
        ),
        (
            lambda: mest.fit(
                stack(ps=eq.glm("a ~ age + I(2 * age)", "binomial"), m=eq.mean("y")), DF
            ),
            r"'ps.age' and 'ps.I\(2 \* age\)' are not identified",
        ),
        (
            lambda: mest.fit(stack(ps=eq.glm("a ~ I(a * sex)", "binomial"), m=eq.mean("y")), DF),
            "diverges.*separation",
        ),
        (lambda: mest.fit(stack(ate=Equation(ate, 0)), DF), "KeyError: 'ps'"),
        (lambda: mest.fit(ate, DF), "init is needed"),
        (lambda: stack(ate=ate), "must be an Equation"),
        (lambda: Equation(ate), "needs init"),
    ],
)
def test_faults_in_a_stack_or_formula_are_named(call, message):
    with pytest.raises(mest.MestError, match=message):
        call()
