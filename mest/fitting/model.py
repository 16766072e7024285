"""A user's function bound to checked data, ready to be solved."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from mest.data.intake import Intake, take_in
from mest.data.source import Source
from mest.engine.devices import pick_device
from mest.engine.indexing import check_indices, elements_read
from mest.engine.program import program_for
from mest.engine.system import System
from mest.engine.tracing import explained, trace
from mest.errors import DataError, counted
from mest.fitting.options import Settings
from mest.model.parameters import Parameters, read_parameters
from mest.solvers.diagnosis import Terms


@dataclass(frozen=True)
class Model:
    """`kind` is what the user wrote: "psi", "logpdf" or "loss"."""

    kind: str
    parameters: Parameters
    intake: Intake
    system: System
    settings: Settings

    @property
    def start(self) -> np.ndarray:
        return self.parameters.start[self.parameters.free]

    @cached_property
    def terms(self) -> Terms:
        parameters = self.parameters
        return Terms(
            parameters.free_names,
            parameters.bounds[parameters.free],
            lambda theta: parameters.layout.unflatten(parameters.complete(theta)),
            self.intake.describe_row,
            self.kind,
        )


def bind(
    function: Callable[..., Any], kind: str, data: Any, init: Any, settings: Settings
) -> Model:
    """Trace `function`, and check the columns that it reads."""
    parameters, source = read_parameters(init, settings.fixed), Source(data)
    captured = trace(function, kind, source, parameters)
    intake = take_in(
        source,
        captured.used,
        settings.weights,
        settings.freq,
        settings.missing,
        partial(elements_read, captured),
    )
    nobs, size = intake.sample.nobs, len(parameters.free)
    if nobs <= size:
        raise DataError(
            f"there are n = {counted(nobs, 'observation')} for p = {counted(size, 'parameter')}. "
            "Standard errors need more observations than parameters."
        )
    device = pick_device(settings.device)
    with explained(kind, parameters.layout):
        program = program_for(captured, is_objective=kind != "psi")
        system = System(program, captured.constants, intake.sample, device, settings.chunk_size)
        model = Model(kind, parameters, intake, system, settings)
        labels = [source.labels[position] for position in captured.used]
        check_indices(system, model.start, labels, intake.describe_row)
        # Compile here, so that what cannot be differentiated is explained like any other fault.
        program.once(bind, lambda: system.spread(1).totals(model.start))
    return model
