"""Survival models with a likelihood for each row. `predict` takes ``times``, and gives survival."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid
from jax.scipy.stats import norm

from mest import Data, DataError, Equation, Feature, Formula
from mest.equations import follow_up
from mest.equations.common import Block, coefficients, equation, named, read
from mest.errors import check_choice

# Functions of (time, linear predictor, last parameter).
_Curve = Callable[[Any, Any, Any], Any]


def _survival_model(
    model: Formula,
    block: Block,
    log_hazard: _Curve,
    log_survival: _Curve,
    start: Callable[[float], tuple[float, dict[str, float]]],
) -> Equation:
    """`start` takes the crude event rate, and gives the predictor and any further parameter."""

    def logpdf(row: Any, theta: Any) -> Any:
        (entry, time, event), eta = follow_up.times(model, row), model.eta(row, theta)
        value = event * log_hazard(time, eta, theta[-1]) + log_survival(time, eta, theta[-1])
        if entry is None:
            return value
        return value - (entry > 0) * log_survival(jnp.where(entry > 0, entry, time), eta, theta[-1])

    def init(data: Data) -> Any:
        entry, time, event = follow_up.checked_times(model, data, positive=True)
        level, others = start(
            data.weights @ event / (data.weights @ (time - (0 if entry is None else entry)))
        )
        return coefficients(model, data, level, **others)

    def predict(row: Any, theta: Any, at: Any = None, times: Any = None) -> Any:
        return jnp.exp(
            log_survival(follow_up.horizons(times), model.eta(row, theta, at), theta[-1])
        )

    return equation(block, logpdf=logpdf, init=init, predict=predict, limits=(0, 1), formula=model)


def _growth(x: Any) -> Any:
    """Return expm1(x) / x, also near zero."""
    small = jax.lax.stop_gradient(x) ** 2 < 1e-6
    safe = jnp.where(small, 1.0, x)
    return jnp.where(
        small, 1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))), jnp.expm1(safe) / safe
    )


# The log of the baseline hazard, its integral, and the name of the parameter in them.
_HAZARDS: dict[str, tuple[Any, Any, tuple[str, ...]]] = {
    "exponential": (lambda t, _: 0.0, lambda t, _: t, ()),
    "weibull": (
        lambda t, s: s + jnp.expm1(s) * jnp.log(t),
        lambda t, s: t ** jnp.exp(s),
        ("log_shape",),
    ),
    "gompertz": (lambda t, g: g * t, lambda t, g: t * _growth(g * t), ("growth",)),
}


def hazard(
    formula: str | Formula, distribution: str = "weibull", **block: Unpack[Block]
) -> Equation:
    """Parametric proportional hazards, as ``"Surv(time, event) ~ x"`` or with delayed entry.

    The hazard is exp(x'beta) times 1 ("exponential"), ``k t^(k - 1)`` ("weibull", with a last
    parameter "log_shape") or ``exp(g t)`` ("gompertz", with a last parameter "growth").
    """
    check_choice("distribution", distribution, _HAZARDS)
    log_baseline, cumulative, extra = _HAZARDS[distribution]
    return _survival_model(
        read(formula, block),
        block,
        lambda t, eta, last: eta + log_baseline(t, last),
        lambda t, eta, last: -jnp.exp(eta) * cumulative(t, last),
        lambda rate: (np.log(rate), dict.fromkeys(extra, 0.0)),
    )


# The log hazard and log survival of the standardised error.
_ERRORS: dict[str, tuple[Any, Any]] = {
    "exponential": (lambda z: z, lambda z: -jnp.exp(z)),
    "weibull": (lambda z: z, lambda z: -jnp.exp(z)),
    "lognormal": (lambda z: norm.logpdf(z) - norm.logcdf(-z), lambda z: norm.logcdf(-z)),
    "loglogistic": (log_sigmoid, lambda z: log_sigmoid(-z)),
}


def aft(formula: str | Formula, distribution: str = "weibull", **block: Unpack[Block]) -> Equation:
    """The accelerated failure time model ``log T = x'beta + sigma e``.

    `distribution` is "exponential", or, with a last parameter "log_sigma", "weibull", "lognormal"
    or "loglogistic".
    """
    check_choice("distribution", distribution, _ERRORS)
    (log_hazard, log_survival), scaled = _ERRORS[distribution], distribution != "exponential"

    def z(t: Any, eta: Any, log_sigma: Any) -> Any:
        return (jnp.log(t) - eta) / (jnp.exp(log_sigma) if scaled else 1)

    return _survival_model(
        read(formula, block),
        block,
        lambda t, eta, last: log_hazard(z(t, eta, last)) - jnp.log(t) - (last if scaled else 0),
        lambda t, eta, last: log_survival(z(t, eta, last)),
        lambda rate: (-np.log(rate), {"log_sigma": 0.0} if scaled else {}),
    )


_MOST_PERIODS = 2_000


def pooled_logistic(
    formula: str | Formula, baseline: str | None = None, **block: Unpack[Block]
) -> Equation:
    """Logistic regression for the event in each period at risk, from one row for each person.

    The parameters are the slopes, then those of the baseline.

    Parameters
    ----------
    baseline
        By default, each distinct event time has its own intercept. Otherwise, a formula in ``t``,
        such as ``"bs(t, df=4)"``, for the periods 1, 2, ...; times must then be whole numbers.
    """
    model = read(formula, block, intercept=False)

    def learn(data: Data) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
        _, time, event = follow_up.checked_times(model, data, positive=True)
        if baseline is not None:
            data.require(
                time % 1 == 0,
                f"with a baseline, the time in {model.response} must be a whole number",
            )
        count = len(np.unique(time[event == 1])) if baseline is None else int(time.max())
        if count > _MOST_PERIODS:
            raise DataError(
                f"pooled_logistic takes up to {_MOST_PERIODS:,} periods, not {count:,}. Group the "
                "times."
            )
        if baseline is None:
            periods = np.unique(time[event == 1])
            return periods, None, [f"t={t:.10g}" for t in periods]
        import formulaic
        import pandas

        basis = formulaic.model_matrix(
            baseline, pandas.DataFrame({"t": np.arange(1.0, count + 1)}), na_action="raise"
        )
        return np.arange(1.0, count + 1), basis.to_numpy(float), list(basis.columns)

    clock = Feature(learn=learn, subset=model.subset)

    def log_odds(row: Any, theta: Any, at: Any = None) -> Any:
        basis, own = clock.learned(row)[1], theta[len(model.names(row)) :]
        return model.eta(row, theta, at) + (own if basis is None else basis @ own)

    def logpdf(row: Any, theta: Any) -> Any:
        (entry, time, event), periods, odds = (
            follow_up.times(model, row),
            clock.learned(row)[0],
            log_odds(row, theta),
        )
        exposed = (periods <= time) & (True if entry is None else periods > entry)
        return (exposed * (event * (periods == time) * odds + log_sigmoid(-odds))).sum()

    def init(data: Data) -> Any:
        (periods, basis, names), slopes = clock.learned(data), model.names(data)
        level = np.full(len(periods), -np.log(len(periods) + 1.0))
        return named(
            [0] * len(slopes) + [*(level if basis is None else np.linalg.lstsq(basis, level)[0])],
            slopes + names,
        )

    def predict(row: Any, theta: Any, at: Any = None, times: Any = None) -> Any:
        passed = clock.learned(row)[0] <= follow_up.horizons(times)[..., None]
        return jnp.exp(passed @ log_sigmoid(-log_odds(row, theta, at)))

    return equation(block, logpdf=logpdf, init=init, predict=predict, limits=(0, 1), formula=model)
