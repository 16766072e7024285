"""Indexing parameters by a group column."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def take(values: ArrayLike, group: ArrayLike) -> jax.Array:
    """Return ``values[group]``, for a column that codes the groups as 0, 1, ..., k - 1.

    A code that is negative, fractional, missing or too large stops the fit with an error that
    names its row. Plain JAX indexing would wrap, truncate or clamp it to another group.

    Examples
    --------
    >>> def loss(row, theta):
    ...     return (row["y"] - mest.take(theta["level"], row["site"])) ** 2
    """
    values, group = jnp.asarray(values), jnp.asarray(group)
    valid = (group >= 0) & (group == jnp.floor(group))
    # The engine checks every index against its array, so a bad code need only be out of range.
    return values[jnp.where(valid, group, len(values)).astype(int)]
