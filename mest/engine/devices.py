"""Where kernels run."""

from typing import Any

import jax

from mest.errors import OptionError, check_choice


def pick_device(device: Any) -> Any:
    """Return the JAX device that the `device` option asks for. The default is the CPU."""
    if isinstance(device, jax.Device):
        return device
    platform = "cpu" if device is None else device
    check_choice("device", platform, ("cpu", "gpu"))
    try:
        return jax.devices(platform)[0]
    except RuntimeError:
        raise OptionError(f"device={platform!r} was asked for, but JAX finds none here.") from None
