"""Averages of a model's predictions. As blocks of a stack, they count the covariates as sampled."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from mest import Data, Equation, Feature, OptionError, Stack, stack
from mest.equations.common import Block, check_block, named
from mest.errors import check_choice

SCALES: dict[str, Callable[[Any], Any]] = {
    "difference": lambda mean: mean,
    "log_ratio": jnp.log,
    "log_odds_ratio": lambda mean: jnp.log(mean / (1 - mean)),
}


def check_predicts(model: Any, name: str) -> None:
    if not isinstance(model, Equation) or model.predict is None:
        raise OptionError(f"{name} must be a regression, such as eq.glm(...), not {model!r:.60}.")


def _zeros_like(value: Callable[[Any, Any], Any], model: Equation) -> Callable[[Data], Any]:
    """Return an init of zeros, shaped like ``value(row, coefficients)``."""

    def init(data: Data) -> Any:
        start = model.start(data)
        return np.zeros(
            data.shape_of(
                lambda row: value(
                    row, jnp.asarray(np.asarray(getattr(start, "start", start), float))
                )
            )
        )

    return init


def standardised(name: str, model: Equation, at: Any, block: Block, **options: Any) -> Equation:
    """Return the block for the mean prediction of `model`, which its stack calls `name`."""
    check_block(block)

    def value(row: Any, coefficients: Any) -> Any:
        return model.predict(row, coefficients, at, **options)

    return _mean_of(value, name, _zeros_like(value, model), block)


def _mean_of(value: Callable[[Any, Any], Any], name: str, init: Any, block: Block) -> Equation:
    return Equation(
        lambda row, theta, own: value(row, theta[name]) - own, init, own="both", **block
    )


def difference(first: str, second: str, scale: str, init: Any = 0.0) -> Equation:
    """Return the block that compares two others of its stack, on one of the `SCALES`."""
    check_choice("scale", scale, SCALES)
    curve = SCALES[scale]
    return Equation(
        lambda _, theta, own: curve(theta[first]) - curve(theta[second]) - own, init, own="both"
    )


def contrast(
    model: Equation,
    first: Mapping[Any, Any],
    second: Mapping[Any, Any],
    scale: str = "difference",
    *,
    times: Any = None,
    **block: Unpack[Block],
) -> Stack:
    """The mean prediction with columns set as in `first`, against that as in `second`.

    The blocks are "contrast", "first", "second" and "model". `scale` is "difference", "log_ratio"
    or "log_odds_ratio". `subset` picks the rows to average over, and `times` is for survival
    models.
    """
    check_predicts(model, "model")
    options = {} if times is None else {"times": times}
    one, other = (standardised("model", model, at, block, **options) for at in (first, second))
    return stack(
        contrast=difference("first", "second", scale, one.init),
        first=one,
        second=other,
        model=model,
    )


def marginal_effects(model: Equation, columns: Any = None, **block: Unpack[Block]) -> Stack:
    """The average effect of each column on the prediction, through all of the terms that it is in.

    A numeric column has a slope. A factor, or a column of zeros and ones, has the change from its
    first level to each other. The blocks are "effects" and "model". By default, all columns count.
    """
    check_predicts(model, "model")
    check_block(block)

    def plan(data: Data) -> dict[str, tuple[Any, Any, Feature | None]]:
        chosen = (
            model.formula.variables(data) if columns is None else np.atleast_1d(columns).tolist()
        )
        for column in set(chosen) - set(model.formula.variables(data)):
            raise OptionError(f"{column!r} is not on the right side of {model.formula.text!r}.")
        return {
            name: change
            for column in chosen
            for name, change in _changes(model, data, column).items()
        }

    changes = Feature(learn=plan, subset=model.subset)

    def effects(row: Any, coefficients: Any) -> Any:
        def change(high: Any, low: Any, width: Feature | None) -> Any:
            ends = [model.predict(row, coefficients, at) for at in (high, low)]
            return (ends[0] - ends[1]) / (width(row) if width else 1)

        return jnp.stack([change(*each) for each in changes.learned(row).values()])

    def init(data: Data) -> Any:
        zeros = _zeros_like(effects, model)(data)
        names = [
            name + "".join(f"[{k}]" for k in index)
            for name in changes.learned(data)
            for index in np.ndindex(zeros.shape[1:])
        ]
        return named(0, names)

    return stack(
        effects=_mean_of(lambda row, beta: effects(row, beta).ravel(), "model", init, block),
        model=model,
    )


def _changes(
    model: Equation, data: Data, column: Any
) -> dict[str, tuple[Any, Any, Feature | None]]:
    """Return, by name, the `at` of each end of a change in `column`, and a slope's width."""
    values = data[column]
    if values.dtype == object or model.formula.is_factor(column) or np.isin(values, [0, 1]).all():
        (base,), *others = data.groups(column)[1]
        name = (
            (lambda level: column)
            if others == [(1,)] and base == 0
            else (lambda level: f"{column}[{level}]")
        )
        return {name(level): ({column: level}, {column: base}, None) for (level,) in others}
    least, most, floor = values.min(), values.max(), 1e-2 * values.std()

    def moved(sign: int) -> Callable[[Data], np.ndarray]:
        # A central difference, which stays within the range of a spline's knots.
        def to(rows: Data) -> np.ndarray:
            now = rows[column]
            step = 1e-5 * np.minimum(
                np.maximum(np.abs(now), 0 if least > 0 else floor), 100 * floor
            )
            return np.clip(now + sign * step, np.minimum(now, least), np.maximum(now, most))

        return to

    high, low = moved(1), moved(-1)
    return {column: ({column: high}, {column: low}, Feature(lambda rows: high(rows) - low(rows)))}
