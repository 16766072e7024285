"""Effects of a binary treatment, each as a stack of regressions and means.

A model may be given as a formula: logistic for a propensity score, and linear for an outcome.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid

from mest import Data, Equation, Formula, OptionError, Stack, stack
from mest.equations.basic import mean
from mest.equations.common import check_between, coefficients, named
from mest.equations.families import family_and_link
from mest.equations.generalised import glm
from mest.equations.margins import check_predicts, difference, standardised
from mest.errors import check_choice

# The weight that each estimand gives a row, from its propensity score.
_TILTS: dict[str, Callable[[Any], Any]] = {
    "ATE": lambda p: 1.0,
    "ATT": lambda p: p,
    "ATC": lambda p: 1 - p,
}


def _outcome_model(model: str | Equation) -> Equation:
    model = glm(model) if isinstance(model, str) else model
    check_predicts(model, "outcome")
    return model


def _propensity_model(model: str | Equation) -> Equation:
    given = glm(model, "binomial") if isinstance(model, str) else model
    check_predicts(given, "ps")

    def init(data: Data) -> Any:
        _check_binary(data, given.formula.y(data), given.formula.response)
        return given.start(data)

    return replace(given, init=init)


def _check_binary(data: Data, values: np.ndarray, name: str) -> None:
    data.require((values == 0) | (values == 1), f"{name!r} must be 0 or 1")


def _arm_weights(
    ps: Equation, estimand: str, truncate: Any
) -> Callable[[Any, Any], tuple[Any, Any]]:
    """Return a function that gives a row's weights in the control and the treated arm."""
    check_choice("estimand", estimand, _TILTS)
    if truncate is not None and (
        np.shape(truncate) != (2,) or not 0 <= truncate[0] < truncate[1] <= 1
    ):
        raise OptionError(
            f"truncate must be a pair of limits such as (0.01, 0.99), not {truncate!r}."
        )

    def weights(row: Any, theta: Any) -> tuple[Any, Any]:
        treated, p = ps.formula.y(row), ps.predict(row, theta["ps"])
        p = p if truncate is None else jnp.clip(p, *truncate)
        # Dividing by the chance of the arm observed avoids 0 / 0 where the other has none.
        weight = _TILTS[estimand](p) / (treated * p + (1 - treated) * (1 - p))
        return (1 - treated) * weight, treated * weight

    return weights


def _two_arms(
    psi: Callable[[Any, Any, int], Any], scale: str, subset: Any, **models: Equation
) -> Stack:
    def arm(k: int) -> Equation:
        return Equation(lambda row, theta: psi(row, theta, k), 0.0, subset=subset)

    return stack(ate=difference("mu1", "mu0", scale), mu1=arm(1), mu0=arm(0), **models)


def gformula(
    outcome: str | Equation,
    treatment: Any,
    levels: tuple[Any, Any] = (1, 0),
    *,
    scale: str = "difference",
    subset: Any = None,
    times: Any = None,
) -> Stack:
    """The mean predicted outcome with `treatment` set to each of two `levels`.

    The blocks are "ate", "mu1", "mu0" and "outcome". `scale` is "difference", "log_ratio" or
    "log_odds_ratio". `subset` is the target population, such as the treated. With a survival model,
    `times` gives standardised survival curves.
    """
    model = _outcome_model(outcome)
    options = {} if times is None else {"times": times}
    mu1, mu0 = (
        standardised("outcome", model, {treatment: k}, {"subset": subset}, **options)
        for k in levels
    )
    return stack(
        ate=difference("mu1", "mu0", scale, mu1.init),
        mu1=mu1,
        mu0=mu0,
        outcome=_using(model, treatment),
    )


def _using(model: Equation, treatment: Any) -> Equation:
    """Return `model`, set to refuse a formula in which `treatment` could have no effect."""

    def init(data: Data) -> Any:
        if model.formula and treatment not in model.formula.variables(data):
            raise OptionError(f"the treatment {treatment!r} is not in the outcome's formula.")
        return model.start(data)

    return replace(model, init=init)


def ipw(
    ps: str | Equation,
    outcome: Any,
    *,
    kind: str = "hajek",
    estimand: str = "ATE",
    truncate: tuple[float, float] | None = None,
    scale: str = "difference",
) -> Stack:
    """Inverse probability weighting of the column `outcome`. The treatment is the response of `ps`.

    The blocks are "ate", "mu1", "mu0" and "ps".

    Parameters
    ----------
    kind
        "hajek" divides by the sum of the weights, and "horvitz-thompson" by its expectation.
    estimand
        The effect in everyone ("ATE"), in the treated ("ATT") or in the controls ("ATC").
    truncate
        Limits to which the propensity score is clipped.
    """
    check_choice("kind", kind, ("hajek", "horvitz-thompson"))
    model = _propensity_model(ps)
    weights = _arm_weights(model, estimand, truncate)

    def psi(row: Any, theta: Any, arm: int) -> Any:
        weight, mu = weights(row, theta)[arm], theta[f"mu{arm}"]
        return weight * row[outcome] - mu * (
            weight if kind == "hajek" else _TILTS[estimand](model.formula.y(row))
        )

    return _two_arms(psi, scale, model.subset, ps=model)


def aipw(
    ps: str | Equation,
    outcome: str | Equation,
    *,
    truncate: tuple[float, float] | None = None,
    scale: str = "difference",
) -> Stack:
    """Augmented inverse probability weighting, which is consistent if either model is right.

    The blocks are "ate", "mu1", "mu0", "ps" and "outcome".
    """
    propensity, model = _propensity_model(ps), _outcome_model(outcome)
    weights, treatment = (
        _arm_weights(propensity, "ATE", truncate),
        propensity.formula.response_column,
    )

    def psi(row: Any, theta: Any, arm: int) -> Any:
        predicted = model.predict(row, theta["outcome"], {treatment: arm})
        return (
            predicted
            + weights(row, theta)[arm] * (model.formula.y(row) - predicted)
            - theta[f"mu{arm}"]
        )

    return _two_arms(psi, scale, propensity.subset, ps=propensity, outcome=model)


def msm(
    ps: str | Equation,
    formula: str | Formula,
    model: Callable[..., Equation] = glm,
    *,
    truncate: tuple[float, float] | None = None,
    **options: Any,
) -> Stack:
    """A marginal structural model: a regression weighted by the inverse chance of the arm observed.

    The blocks are "msm" and "ps". `model` is any regression, such as `cox`, and takes the
    `options`.
    """
    propensity = _propensity_model(ps)
    weights = _arm_weights(propensity, "ATE", truncate)
    weighted = model(
        formula,
        weights=lambda row, theta: sum(weights(row, theta)),
        subset=propensity.subset,
        **options,
    )
    return stack(msm=weighted, ps=propensity)


def balancing_score(formula: str | Formula, estimand: str = "ATE", **block: Any) -> Equation:
    """A logistic propensity score whose weights balance the covariates exactly, for use as `ps`."""
    check_choice("estimand", estimand, _TILTS)
    logistic = glm(formula, "binomial", **block)

    def loss(row: Any, beta: Any) -> Any:
        treated, eta = logistic.formula.y(row), logistic.formula.eta(row, beta)
        own = {
            "ATE": (jnp.exp(-eta) - eta, jnp.exp(eta) + eta),
            "ATT": (-eta, jnp.exp(eta)),
            "ATC": (jnp.exp(-eta), eta),
        }
        return jnp.where(treated == 1, *own[estimand])

    return replace(logistic, logpdf=None, loss=loss)


def g_estimation(
    ps: str | Equation,
    blip: str,
    link: str = "identity",
    *,
    treatment: Any = None,
    baseline: str | None = None,
) -> Stack:
    """G-estimation of a structural nested mean model.

    The blocks are "blip", "ps" and any "baseline".

    Parameters
    ----------
    ps
        The model for the treatment; or for an instrument, if `treatment` is named.
    blip
        The outcome and the modifiers of the effect, as ``"y ~ 1"`` or ``"y ~ sex"``.
    link
        "identity" for a difference in means, or "log" for a ratio.
    baseline
        The right side of a formula for the mean outcome without treatment. It adds precision, and
        makes the estimate consistent if either model is right.
    """
    check_choice("link", link, ("identity", "log"))
    exposure = glm(ps, "binomial") if isinstance(ps, str) else ps
    check_predicts(exposure, "ps")
    effect, curve = Formula(blip, subset=exposure.subset), family_and_link("gaussian", link)[1]
    untreated = Formula(baseline, subset=exposure.subset) if baseline else None

    def residual(row: Any, theta: Any) -> Any:
        change = effect.eta(row, theta["blip"]) * (
            exposure.formula.y(row) if treatment is None else row[treatment]
        )
        removed = effect.y(row) - change if link == "identity" else effect.y(row) * jnp.exp(-change)
        return removed - (curve.mean(untreated.eta(row, theta["baseline"])) if untreated else 0)

    def psi(row: Any, theta: Any) -> Any:
        return (
            effect.x(row)
            * (exposure.formula.y(row) - exposure.predict(row, theta["ps"]))
            * residual(row, theta)
        )

    blocks = {
        "blip": Equation(psi, lambda data: named(0, effect.names(data)), subset=exposure.subset),
        "ps": exposure,
    }
    if untreated:
        blocks["baseline"] = Equation(
            lambda row, theta: untreated.x(row) * residual(row, theta),
            lambda data: coefficients(untreated, data, curve.of(effect.y(data).mean())),
            subset=exposure.subset,
        )
    return stack(**blocks)


def instrument(outcome: Any, treatment: Any, instrument: Any) -> Stack:
    """The usual instrumental-variable estimate: the blocks "effect" and "instrument", its mean."""

    def effect(row: Any, theta: Any) -> Any:
        centred = row[instrument] - theta["instrument"]
        return centred * (row[outcome] - theta["effect"] * row[treatment])

    return stack(effect=Equation(effect, 0.0), instrument=mean(instrument))


def missing_mean(observed: str, outcome: Any, bias: float | Callable[[Any], Any] = 0.0) -> Stack:
    """The mean of a partly missing `outcome`, under an assumed departure from missing at random.

    The log odds of being observed are ``x'beta + bias * y``, or ``x'beta + bias(y)``. Fit it for a
    range of `bias` to see how much the mean depends on it. The blocks are "mean" and "observed".

    Parameters
    ----------
    observed
        A formula such as ``"seen ~ age"``, whose response is 1 where the outcome is known.
    """
    model = Formula(observed)
    if not callable(bias):
        check_between("bias", bias, -np.inf)

    def seen(data: Data) -> np.ndarray:
        return model.y(data) == 1

    def weight(row: Any, theta: Any) -> tuple[Any, Any]:
        y = row.within(seen)[outcome]
        return model.y(row) / sigmoid(
            model.eta(row, theta["observed"]) + (bias(y) if callable(bias) else bias * y)
        ), y

    def init(data: Data) -> Any:
        _check_binary(data, model.y(data), model.response)
        y = data.within(seen).numbers(outcome)
        shift = np.mean(bias(y) if callable(bias) else bias * y)
        return coefficients(
            model, data, np.log(len(y) / max(len(data) - len(y), 0.5)) - float(shift)
        )

    return stack(
        mean=Equation(lambda row, theta: jnp.multiply(*weight(row, theta)) - theta["mean"], 0.0),
        observed=Equation(lambda row, theta: model.x(row) * (weight(row, theta)[0] - 1), init),
    )
