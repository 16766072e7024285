"""Access to matplotlib, which is optional."""

import importlib
from typing import Any

from mest.errors import OptionError


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"matplotlib.{name}")
    except ImportError as error:
        message = "plots need matplotlib: install mest with its extra, mest[plot]."
        raise OptionError(message) from error


def axes(ax: Any = None) -> Any:
    """Return `ax`, or the axes of a new figure."""
    return _module("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def figure() -> Any:
    """Return a figure that opens no window."""
    return _module("figure").Figure(layout="constrained")


def literal(text: Any) -> str:
    """Return the user's text so that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")
