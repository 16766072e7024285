"""From the ``cov`` option to a covariance."""

from typing import Any

from mest.covariance.base import Covariance, Ingredients
from mest.errors import OptionError, check_choice


def check_cov(cov: Any, not_likelihood: str) -> None:
    """Refuse a ``cov`` that is unknown or invalid for this fit, before any work is done."""
    check_choice("cov", cov, ("HC0", "model"))
    if cov == "model" and not_likelihood:
        raise OptionError(f"cov={cov!r} needs a likelihood, but {not_likelihood}.")


def estimate(cov: Any, ingredients: Ingredients) -> Covariance:
    check_cov(cov, ingredients.not_likelihood)
    root = ingredients.root
    if cov == "model":
        label = "model-based (inverse observed information)"
        return Covariance((root.inverse + root.inverse.T) / 2, label)
    return Covariance(root.sandwich, "HC0 sandwich")
