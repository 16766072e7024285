"""A user's function bound to checked data, ready to be solved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from mest.covariance.base import CovarianceKind
from mest.data.intake import Intake, take_in
from mest.data.source import Source
from mest.engine.devices import pick_device
from mest.engine.indexing import check_indices, elements_read
from mest.engine.jaxprs import Captured
from mest.engine.program import program_for
from mest.engine.system import System
from mest.engine.tracing import SIGNS, explained, trace
from mest.errors import DataError, counted
from mest.fitting.options import Settings
from mest.model.parameters import Parameters, read_parameters
from mest.solvers.diagnosis import Terms


@dataclass(frozen=True)
class Model:
    """`kind` is what the user wrote: "psi", "moments", "logpdf" or "loss"."""

    kind: str
    parameters: Parameters
    intake: Intake
    system: System
    settings: Settings
    captured: Captured
    cov: CovarianceKind | None

    def check_size(self, count: int, noun: str) -> None:
        """Refuse data with no more observations than `count` parameters or moments."""
        if self.system.nobs <= count:
            raise DataError(
                f"there are n = {counted(self.system.nobs, 'observation')} for {noun[0]} = "
                f"{counted(count, noun)}. Standard errors need more observations than {noun}s."
            )

    def take_in(self, data: Any, weighted: bool = True) -> Intake:
        """Return the rows that count in other data of the same form, for the same psi."""
        source, first = Source(data), self.intake.source
        used = source.positions_like(first, self.intake.used)
        plain = Settings(missing=self.settings.missing)
        settings, cov = (self.settings, self.cov) if weighted else (plain, None)
        intake = _take_in(source, used, self.captured, settings, cov)
        check_indices(self.system.on(intake.sample), self.start, intake.labels, intake.describe_row)
        return intake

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
    function: Callable[..., Any],
    kind: str,
    data: Any,
    init: Any,
    settings: Settings,
    cov: CovarianceKind | None = None,
) -> Model:
    """Trace `function`, and check the columns that it and the covariance `cov` read."""
    parameters, source = read_parameters(init, settings.fixed), Source(data)
    captured = trace(function, kind, source, parameters)
    intake = _take_in(source, captured.used, captured, settings, cov)
    device = pick_device(settings.device)
    with explained(kind, parameters.layout):
        program = program_for(captured, is_objective=SIGNS[kind] != 0)
        system = System(program, captured.constants, intake.sample, device, settings.chunk_size)
        model = Model(kind, parameters, intake, system, settings, captured, cov)
        check_indices(system, model.start, intake.labels, intake.describe_row)
        # Compile here, so that what cannot be differentiated is explained like any other fault.
        program.once(bind, lambda: system.spread(1).totals(model.start))
    return model


def _take_in(
    source: Source,
    used: Sequence[int],
    captured: Captured,
    settings: Settings,
    cov: CovarianceKind | None,
) -> Intake:
    labels = cov.label_columns(len(source)) if cov else []
    read = partial(elements_read, captured)
    return take_in(source, used, settings.weights, settings.freq, settings.missing, read, labels)
