"""MAIC beyond the reference: invariances, options, diagnostics and the report."""

import math
import pickle
import re

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import mest
from mest import equations as eq
from mest import maic
from tests.trial import table

matplotlib.use("agg")
IPD = table(300).assign(
    arm=lambda d: np.where(d["z"], "A", "C"),
    grade=lambda d: d["stage"].map({1: "I", 2: "II", 3: "III"}),
)
TARGET = maic.Target(
    mean={"age": 60}, sd={"age": 12}, proportion={"sex": 0.4, "grade": {"II": 0.4}}, n=200
)
PSEUDO = table(200, 1)[["time", "event", "a"]]
ARMS = {"arm": "arm", "treated": "A", "control": "C"}
OUTCOMES = [
    maic.Binary("died", "RR"),
    maic.Rate("count", "w"),
    maic.HazardRatio("month", "event"),
    maic.RMST("time", "event", 10),
]


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_row_order_labels_units_and_scale_change_nothing(outcome):
    expected = maic.compare(IPD, TARGET, outcome, **ARMS)
    shuffled = IPD.sample(frac=1, random_state=0)
    changed = pl.from_pandas(
        shuffled.assign(age=1e5 * shuffled["age"] + 1e9, arm=shuffled["z"] == 1)
    ).cast({"grade": pl.Categorical})
    target = maic.Target(
        mean={"age": 6e6 + 1e9}, sd={"age": 12e5}, proportion=TARGET.proportion, n=200
    )
    found = maic.compare(
        changed, target, outcome, arm="arm", treated=True, control=False, scale="raw"
    )
    assert_allclose(
        found.weights.values / found.weights.values.mean(), expected.weights.values[shuffled.index]
    )
    assert_allclose(found.adjusted.conf_int(), expected.adjusted.conf_int())


@pytest.mark.parametrize(
    "options", [{}, {"by_arm": True}, {"method": "max-ess"}, {"by_arm": True, "scale": "raw"}]
)
@pytest.mark.parametrize("outcome", [OUTCOMES[0], OUTCOMES[2]])
def test_the_target_gradient_equals_refitting(options, outcome):
    def estimate(share):
        target = maic.Target(mean={"age": 66}, proportion={"sex": share}, n=200)
        return maic.compare(IPD, target, outcome, **ARMS, **options)

    slope = (estimate(0.4001).adjusted.estimate - estimate(0.3999).adjusted.estimate) / 2e-4
    assert estimate(0.4).target_gradient["proportion(sex)"] == pytest.approx(slope, rel=2e-3)


def test_weights_by_arm_match_the_target_in_each():
    weights = maic.weights(IPD, TARGET, by="arm")
    for _, arm in IPD.assign(weight=weights.values).groupby("arm"):
        assert_allclose(
            [np.average(arm["age"], weights=arm["weight"]), arm["weight"].mean()], [60, 1]
        )


def test_maximum_ess_weights_solve_the_quadratic_programme_and_have_its_variance():
    data, target = IPD[:120], maic.Target(mean={"age": 66}, proportion={"sex": 0.4}, n=math.inf)
    result = maic.compare(data, target, maic.Continuous("y"), method="max-ess", variance="stacked")
    matrix = np.vstack([np.ones(120), (data["age"] - 66) / 10, data["sex"] - 0.4])
    best = optimize.nnls(np.vstack([1e6 * matrix, np.eye(120)]), np.r_[1e6 * 120, np.zeros(122)])[0]
    assert_allclose(result.weights.values, best, atol=1e-6)
    assert (result.weights.values == 0).any()
    assert result.weights.ess > maic.weights(data, target).ess
    assert result.fit.bootstrap(2000, seed=0).se["outcome"][0] == pytest.approx(
        result.adjusted.se, rel=0.1
    )


def test_balancing_stacks_with_a_users_own_outcome():
    match = maic.balancing(TARGET)
    outcome = eq.glm(
        "died ~ z", "binomial", weights=lambda row, theta: match.predict(row, theta["match"])
    )
    fit = mest.fit(mest.stack(match=match, outcome=outcome), IPD)
    result = maic.compare(IPD, TARGET, maic.Binary("died"), **ARMS)
    assert_allclose(
        [fit.params["outcome"][1], fit.se["outcome"][1]],
        [result.adjusted.estimate, result.standard_errors["stacked"]],
    )
    with pytest.raises(maic.InfeasibleTarget, match="mean"):
        mest.fit(maic.balancing(maic.Target(mean={"age": 90}, n=50)), IPD)


def test_the_survival_jackknife_divides_by_both_leverages():
    result = maic.compare(IPD, TARGET, OUTCOMES[2], **ARMS)
    w, age = result.weights.values, IPD["age"]
    z = np.column_stack(
        [age - 60, age**2 - 60**2 - 12**2, IPD["sex"] - 0.4, (IPD["grade"] == "II") - 0.4]
    )
    h = w * np.diag(z @ np.linalg.solve(z.T * w @ z, z.T))
    share = w / pd.Series(w).groupby(IPD["arm"]).transform("sum")
    influence = result.fit.influence()[:, -1] / 300
    assert result.standard_errors["jackknife"] == pytest.approx(
        np.linalg.norm(influence / (1 - h) / (1 - share))
    )


@pytest.mark.parametrize(
    ("outcome", "comparator"),
    [
        (maic.Binary("died"), maic.Counts(12, 40)),
        (maic.HazardRatio("time", "event"), maic.PseudoIPD(PSEUDO[:40])),
    ],
)
def test_an_unanchored_bootstrap_includes_the_comparators_uncertainty(outcome, comparator):
    usual, drawn = (
        maic.compare(IPD, TARGET, outcome, comparator=comparator, variance=v, seed=0)
        for v in ("stacked", "bootstrap")
    )
    assert usual.indirect.parts["comparator"] > 3 * usual.indirect.parts["patients"]
    assert drawn.indirect.se == pytest.approx(usual.indirect.se, rel=0.15)
    assert_allclose(
        drawn.indirect.conf_int(), usual.indirect.conf_int(), atol=0.5 * usual.indirect.se
    )


def test_the_worst_case_adds_the_errors_of_targets_and_comparator():
    options = {"comparator": maic.Published(difference=0.2, se=0.1), **ARMS}
    usual, worst = (
        maic.compare(IPD, TARGET, maic.Continuous("y"), worst_case=flag, **options)
        for flag in (False, True)
    )
    parts = usual.indirect.parts
    assert worst.indirect.se**2 == pytest.approx(
        parts["patients"] + (parts["targets"] ** 0.5 + 0.1) ** 2
    )
    assert mest.bucher(usual.adjusted, usual.comparator).se == pytest.approx(usual.indirect.se)
    assert not hasattr(usual.indirect, "ratio")


def test_a_risk_ratio_works_with_risks_near_one():
    data = IPD.assign(well=(IPD.index % 40 > 0) | (IPD["arm"] == "A"))
    result = maic.compare(data, TARGET, maic.Binary("well", "RR"), **ARMS)
    control = data["arm"] == "C"
    assert result.adjusted.ratio == pytest.approx(
        1 / np.average(data["well"][control], weights=result.weights.values[control])
    )


@pytest.mark.parametrize(("ties", "tied"), [("below", 0), ("split", 0.5), ("above", 1)])
def test_the_convention_for_ties_at_a_quantile_can_be_changed(ties, tied):
    weights = maic.weights(
        IPD, maic.Target(median={"stage": 2}, quantile={"age": {0.25: 45}}, ties=ties, n=99)
    )
    assert np.average(
        (IPD["stage"] > 2) + tied * (IPD["stage"] == 2), weights=weights.values
    ) == pytest.approx(0.5)
    assert np.average(IPD["age"] <= 45, weights=weights.values) == pytest.approx(0.25)
    assert ties in str(weights)


def test_nobody_is_dropped_unasked_and_the_result_says_who_was():
    data = IPD.assign(
        arm=IPD["arm"].where(IPD.index > 9, "B"),
        y=IPD["y"].where(IPD.index != 20),
        age=IPD["age"].where(IPD.index % 100 != 1),
    )
    with pytest.raises(mest.DataError, match="'age' has 2 missing values, first in row 101"):
        maic.compare(data, TARGET, maic.Continuous("y"), **ARMS)
    result = maic.compare(data, TARGET, maic.Continuous("y"), missing="drop", **ARMS)
    assert [list(rows) for rows in result.weights.left_out.values()] == [
        [20, 101, 201],
        list(range(10)),
    ]
    assert "3 patients left out: a value is missing" in str(result)
    assert result.adjusted.se == pytest.approx(
        maic.compare(data[10:].dropna(), TARGET, maic.Continuous("y"), **ARMS).adjusted.se
    )


def test_the_balance_table_includes_unmatched_covariates():
    weights = maic.weights(IPD, TARGET)
    balance = weights.balance(reported=maic.Target(mean={"cost": 3}, n=200))
    assert_allclose(
        balance.loc["sd(age)", ["target", "before", "after"]].astype(float),
        [12, IPD["age"].std(ddof=0), 12],
    )
    assert balance.loc["mean(cost)", ["matched", "target"]].tolist() == [False, 3]
    assert balance.loc["proportion(arm = A)", "after"] == pytest.approx(
        np.average(IPD["z"], weights=weights.values)
    )


def test_a_low_ess_is_pointed_out():
    with pytest.warns(mest.MestWarning, match="effective sample size is only"):
        assert "Warning" in str(maic.weights(IPD, maic.Target(mean={"age": 78}, n=99)))


def test_a_digitised_curve_gives_back_its_patients():
    truth = sm.SurvfuncRight(IPD["time"], IPD["event"])
    grid = np.arange(0, 20, 4)
    counts = [(IPD["time"] >= t).sum() for t in grid]
    points = (
        np.r_[truth.surv_times, IPD["time"].max()],
        np.r_[truth.surv_prob, truth.surv_prob[-1]].round(4),
    )
    rebuilt = maic.reconstruct(*points, grid, counts, int(IPD["event"].sum()))
    found = sm.SurvfuncRight(rebuilt["time"], rebuilt["event"])
    assert [(rebuilt["time"] >= t).sum() for t in grid] == counts
    assert abs(rebuilt["event"].sum() - IPD["event"].sum()) <= 3
    assert_allclose(
        np.interp(grid, found.surv_times, found.surv_prob), np.interp(grid, *points), atol=0.01
    )
    assert len(maic.reconstruct(*points, [0], [300])) == 300


def test_the_check_of_hazards_sees_curves_that_cross():
    unit = np.random.default_rng(0).exponential(size=300)
    steady, crossing = (
        IPD.assign(time=np.where(IPD["z"], treated, unit)) for treated in (2 * unit, unit**2.5)
    )
    checks = [
        maic.compare(data, TARGET, maic.HazardRatio("time", "event"), **ARMS).check_hazards()
        for data in (steady, crossing)
    ]
    assert checks[0].tests["weighted"].pvalue > 0.05 > 0.001 > checks[1].tests["weighted"].pvalue


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    name = "<script>$a_{$"
    data = IPD.assign(arm=IPD["arm"].replace("A", name)).rename(columns={"age": name})
    options = {
        "arm": "arm",
        "treated": name,
        "control": "C",
        "comparator": maic.PseudoIPD(PSEUDO, "a", 1, 0),
    }
    result = maic.compare(
        data, maic.Target(mean={name: 60}, n=200), maic.HazardRatio("time", "event"), **options
    )
    loaded = pickle.loads(pickle.dumps(result))
    assert str(loaded) == str(result)
    loaded.report(tmp_path / "report.html", title=name)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 4
    assert f"{result.indirect.ratio:#.4g}" in page
    assert "Proportional hazards" in page


def run(outcome=OUTCOMES[0], target=TARGET, data=IPD, **options):
    return maic.compare(data, target, outcome, **(ARMS | options))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: maic.Target(sd={"age": 3}, n=9), "needs its mean"),
        (lambda: maic.Target(mean={"age": None}, n=9), "finite number"),
        (
            lambda: maic.Target.pool(
                maic.Target(proportion={"a": 0.5, "b": 0.5}, n=9),
                maic.Target(proportion={"a": 0.2}, n=9),
            ),
            r"lacks 'proportion\(b\)'",
        ),
        (lambda: run(target=maic.Target(mean={"agee": 60}, n=9)), "Did you mean 'age'"),
        (lambda: run(target=maic.Target(proportion={"stage": 0.5}, n=9)), "'stage' must be 0 or 1"),
        (lambda: run(target=maic.Target(proportion={"grade": 0.5}, n=9)), "by level"),
        (lambda: run(target=maic.Target(proportion={"stage": {"2": 0.5}}, n=9)), "no level '2'"),
        (lambda: run(target=maic.Target(proportion={"grade": {"IV": 0.1}}, n=9)), "from 0 to 0"),
        (lambda: run(treated="a"), "no arm 'a'"),
        (lambda: run(maic.Binary("count")), "'count' must be 0 or 1"),
        (lambda: run(maic.Binary("z")), "arm 'A' has a mean outcome of 1"),
        (
            lambda: run(maic.SurvivalAt("time", "died", 99), data=IPD.assign(died=IPD["time"] < 5)),
            "follow-up in arm 'A' ends",
        ),
        (lambda: run(OUTCOMES[2], control=None), "needs comparator=maic.PseudoIPD"),
        (lambda: run(comparator=maic.Counts([5], [9])), "anchored comparison needs 2"),
        (lambda: run(comparator=maic.Counts([0.4, 0.3], [90, 90])), "numbers of events"),
        (lambda: run(comparator=maic.Counts([0, 3], [90, 90])), "infinite"),
        (lambda: run(comparator=maic.Means([1, 2], [1, 1], [9, 9])), "goes with a Continuous"),
        (lambda: run(comparator=maic.Published(difference=1, se=1)), r"needs Published\(ratio"),
        (lambda: maic.Published(ratio=2, ci=(0.5, 1.5)), "around the estimate"),
        (lambda: run(variance="robust"), "variance='robust'"),
        (lambda: maic.reconstruct([1, 2], [90, 80], [0], [50]), "from 0 to 1"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(mest.MestError, match=message):
        call()
