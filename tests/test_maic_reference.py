"""MAIC against the reference analyses."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mest
from mest import maic
from tests.reference import FOLDER, load

CASES = [
    *(
        "unanchored_log_or",
        "anchored_log_or",
        "anchored_rd_discrete_median",
        "anchored_log_rr_three_sds",
    ),
    *("unanchored_mean_badly_scaled", "anchored_mean_missing_covariate", "anchored_log_rate_ratio"),
    *("unanchored_cox_raw_weights", "unanchored_cox_weights_sum_to_n", "anchored_cox"),
    *(
        "anchored_cox_ties_efron",
        "anchored_cox_ties_breslow",
        "unanchored_survival_at_180",
        "anchored_rmst_36",
    ),
]


def read(name, kind="cases"):
    case = next(case for case in load("maic.json")[kind] if case["id"] == f"maic_{name}")
    ipd = pd.read_csv(FOLDER / case["data"])
    for column, values in case["rows"].items():
        ipd = ipd[ipd[column].isin(values)]
    return case, ipd


def target_of(case):
    """Return the target, and the names of its parts in the reference's order."""
    fields, names = {}, []
    for m in case["moments"]:
        if m["stat"] == "proportion":
            fields.setdefault("proportion", {}).setdefault(m["column"], {})[m["level"]] = m["value"]
            names.append(f"proportion({m['column']} = {m['level']})")
        else:
            fields.setdefault(m["stat"], {})[m["column"]] = m["value"]
            name = f"{m['stat']}({m['column']})"
            names.append(f"share above {name} = {m['value']:g}" if m["stat"] == "median" else name)
    return maic.Target(**fields, n=case.get("target_n", math.inf)), names


def outcome_of(case):
    columns = case["outcome"].values()
    return {
        "log_odds_ratio": lambda: maic.Binary(*columns),
        "log_risk_ratio": lambda: maic.Binary(*columns, "RR"),
        "risk_difference": lambda: maic.Binary(*columns, "RD"),
        "mean_difference": lambda: maic.Continuous(*columns),
        "log_rate_ratio": lambda: maic.Rate(*columns),
        "log_hazard_ratio": lambda: maic.HazardRatio(*columns, case["ties"]),
        "survival_difference": lambda: maic.SurvivalAt(*columns, at=case["horizon"]),
        "rmst_difference": lambda: maic.RMST(*columns, horizon=case["horizon"]),
    }[case["measure"]]()


def comparator_of(given):
    if given["kind"] == "pseudo_ipd":
        return maic.PseudoIPD(pd.read_csv(FOLDER / given["data"]), "arm", *given["arms"])
    if given["kind"] == "hazard_ratio_ci":
        return maic.Published(ratio=given["hr"], ci=(given["lower"], given["upper"]))
    kind = {"counts": maic.Counts, "means": maic.Means, "rates": maic.Rates}[given["kind"]]
    return kind(**pd.DataFrame(given["arms"]).to_dict("list"))


def test_every_case_is_covered():
    assert [f"maic_{name}" for name in CASES] == [case["id"] for case in load("maic.json")["cases"]]


@pytest.mark.parametrize("name", CASES)
def test_analyses_match_the_reference(name):
    case, ipd = read(name)
    target, names = target_of(case)
    result = maic.compare(
        ipd,
        target,
        outcome_of(case),
        arm="arm",
        **dict(zip(["treated", "control"], case["arms"], strict=False)),
        comparator=comparator_of(case["comparator"]),
        missing="drop",
        scale=case.get("weight_scale", "n"),
    )
    weights, errors, other = result.weights, result.standard_errors, result.comparator
    found = {
        "n": weights.n,
        "n_dropped": len(ipd) - weights.n,
        "alpha": [weights.alpha[name] for name in names],
        "sum_raw_weights": weights.raw.sum(),
        "ess": weights.ess,
        "df_weights": weights.df,
        "max_weight_share": weights.values.max() / weights.values.sum(),
        "ipd_arm_values": result.arm_values,
        "ipd_estimate": result.adjusted.estimate,
        "ipd_se_fixed_hc0": errors["fixed HC0"],
        "ipd_se_stacked_hc0": errors["stacked"],
        "ipd_se_stacked_jackknife": errors["jackknife"],
        "ipd_target_gradient": [result.target_gradient[name] for name in names],
        "ipd_se_from_targets": errors["targets"],
        "comparator_estimate": other and other.estimate,
        "comparator_se": other and other.se,
        "effect": result.indirect.estimate,
        "effect_se_fixed_hc0": np.hypot(errors["fixed HC0"], other.se if other else 0),
        "effect_se_stacked_hc0": np.hypot(errors["stacked"], other.se if other else 0),
    }
    if "comparator_se_model_based" in case["expected"]:
        pseudo = pd.read_csv(FOLDER / case["comparator"]["data"])
        found["comparator_se_model_based"] = mest.fit(
            mest.equations.cox("Surv(time, event) ~ arm"), pseudo, cov="model"
        ).se[0]
    for key, expected in case["expected"].items():
        assert_allclose(found[key], expected, rtol=case["rtol"], err_msg=key)
    total = errors["jackknife"] ** 2 + errors["targets"] ** 2 + (other.se**2 if other else 0)
    assert result.indirect.se**2 == pytest.approx(total)
    assert result.indirect.df == pytest.approx(
        weights.df * (total / result.indirect.parts["patients"]) ** 2
    )
    if "effect_se_from_interval" in case["peer"] and name != "anchored_cox":
        assert result.fixed.se == pytest.approx(case["peer"]["effect_se_from_interval"], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("target_outside_range", r"'mean\(age\)'.*from 45 to 75"),
        ("sd_unreachable", r"reach 'sd\(age\)':.*at this mean can reach from 0 to 15\."),
        ("jointly_infeasible", r"'mean\(age\)' and 'share above median\(age\) = 66' together"),
        ("percentage_as_proportion", "smoke.*from 0 to 1"),
        ("target_on_boundary", r"^'proportion\(smoke = 1\)' can be reached only by"),
    ],
)
@pytest.mark.parametrize("method", ["entropy", "max-ess"])
def test_unreachable_targets_are_named(name, message, method):
    case, ipd = read(name, "edge_cases")
    with pytest.raises(maic.InfeasibleTarget, match=message):
        maic.weights(ipd, target_of(case)[0], method=method)


def test_patients_on_the_wrong_side_of_a_boundary_are_excluded_on_request():
    case, ipd = read("target_on_boundary", "edge_cases")
    weights = maic.weights(ipd, target_of(case)[0], boundary="exclude")
    found = [weights.n, weights.ess, np.average(ipd["response"], weights=weights.values)]
    assert_allclose(found, list(case["expected_if_excluded"].values()), rtol=case["rtol"])
    assert "160 patients left out" in str(weights)


def test_redundant_levels_are_dropped_only_if_they_agree():
    case, ipd = read("redundant_levels", "edge_cases")
    weights = maic.weights(ipd, target_of(case)[0])
    assert_allclose(
        weights.values, maic.weights(ipd, maic.Target(proportion={"male": 0.49}, n=300)).values
    )
    assert "follows from the rest" in str(weights)
    with pytest.raises(
        maic.InfeasibleTarget, match=r"male = 1\)' and 'proportion\(male = 0\)' together"
    ):
        maic.weights(ipd, maic.Target(proportion={"male": {1: 0.49, 0: 0.52}}, n=300))


def test_arms_pool_with_the_term_between_them():
    (case,) = load("maic.json")["summary_cases"]
    pooled = maic.Target.pool(
        *(maic.Target(n=a["n"], mean={"x": a["mean"]}, sd={"x": a["sd"]}) for a in case["arms"])
    )
    assert_allclose(
        [pooled.mean["x"], pooled.sd["x"]], list(case["expected"].values()), rtol=case["rtol"]
    )
