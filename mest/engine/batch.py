"""The totals of many small samples, each at its own theta, in few calls to XLA."""

from collections.abc import Sequence

import jax
import numpy as np

from mest.data.sample import Sample, pack
from mest.engine.kernels import batch_totals
from mest.engine.system import System, Totals


class Batch:
    """Samples laid end to end in one chunk of `system`'s shape."""

    def __init__(self, system: System, samples: Sequence[Sample]) -> None:
        self.system, (size, block) = system, system.shape
        self.slots = size // block
        self.chunk, self.starts = pack(samples, size, block)
        self.lengths = np.array([len(sample) for sample in samples], np.int32)

    def totals(self, which: np.ndarray, thetas: np.ndarray) -> Totals:
        """Return stacked `Totals`, for the samples in `which` at the rows of `thetas`."""
        system, count = self.system, len(which)

        def filled(values: np.ndarray) -> np.ndarray:
            return np.resize(values, (self.slots, *values.shape[1:]))

        places = filled(self.starts[which]), filled(self.lengths[which]), np.int32(count)
        size, block = system.shape
        with jax.enable_x64(True), jax.default_device(system.device):
            parts = system.program.call(
                batch_totals, (block,), (system.device, size),
                filled(thetas), system.constants, self.chunk, places,
            )  # fmt: skip
        return Totals(*(np.asarray(part)[:count] for part in parts))  # type: ignore[arg-type]
