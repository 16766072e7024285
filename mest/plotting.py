"""Access to matplotlib, which is optional."""

from typing import Any

from mest.errors import OptionError


def axes(ax: Any = None) -> Any:
    """Return `ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise OptionError(
            "plots need matplotlib: install mest with its extra, mest[plot]."
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def literal(text: Any) -> str:
    """Return the user's text so that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")
