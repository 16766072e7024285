"""The row that the user's function receives from a table or a dict."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mest.errors import DataError, nearest


@jax.tree_util.register_pytree_node_class
class Row(dict[Any, Any]):
    """One observation: ``row["age"]`` is a scalar and ``row[["age", "sex"]]`` a vector.

    Each column's type is checked as it is read. Waiting to see which columns the traced
    function uses would miss ``row["sex"] == "male"``, which JAX quietly calls False.
    """

    def __init__(
        self, items: Iterable[tuple[Any, Any]], check: "weakref.ref[Callable[[Any], None]]"
    ) -> None:
        super().__init__(items)
        # Weak, since JAX's caches keep a row's structure and must not keep the data.
        self._check = check

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list) or (np.ndim(key) == 1 and not isinstance(key, tuple)):
            parts = [self[name] for name in key]
            if any(jnp.ndim(part) for part in parts):
                return jnp.hstack(parts)
            return jnp.stack(parts) if parts else jnp.zeros(0)
        if key not in self:
            raise DataError(f"the data have no column {key!r}. {nearest(key, self)}")
        if check := self._check():
            check(key)
        return super().__getitem__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return list(self.values()), (tuple(self), self._check)

    @classmethod
    def tree_unflatten(cls, structure: Any, values: Iterable[Any]) -> "Row":
        return cls(zip(structure[0], values, strict=True), structure[1])
