"""The No-U-Turn sampler."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from sgmc._adapt.pilot import Pilot, PilotState
from sgmc._adapt.sufficient import on_sufficient_rows
from sgmc._adapt.trees import TreeTuner
from sgmc._core import Array, Minibatch, Schedule
from sgmc._core.validation import at_most, whole
from sgmc._engine import Backend, Dynamics, NoUTurn
from sgmc._engine.dynamics import MOST_DEPTH

from .base import Sampler, Tuned, register


@register
@dataclass(frozen=True, eq=False)
class NUTS(Sampler):
    """The No-U-Turn sampler (Hoffman and Gelman, 2014), which is exact.

    It is HMC whose trajectory doubles until it turns back on itself, or has doubled `max_depth`
    times. With no `step_size`, a step is split wherever it is too long for the density, so the neck
    of a funnel causes no divergence. A stated step is never split. `mass` is as for HMC.

    trace.stats gains "diverging", "energy", "tree_depth", "n_steps" and "acceptance_rate", each
    shaped (chains, draws).
    """

    step_size: Schedule | None = None
    _: KW_ONLY
    max_depth: int = 10
    mass: Any = None
    temperature: Schedule = 1.0

    exact = True
    recorded_bytes = sum(np.dtype(kind).itemsize for kind in NoUTurn.recorded.values())

    def __post_init__(self) -> None:
        super().__post_init__()
        remedy = "Each level doubles the most steps that a draw may take."
        depth = at_most("max_depth", whole("max_depth", self.max_depth), MOST_DEPTH, remedy)
        object.__setattr__(self, "max_depth", depth)

    def validate(self, backend: Backend, minibatch: Minibatch | int | None) -> None:
        super().validate(backend, minibatch)
        if not backend.builds_trees:
            raise ValueError("NUTS does not run on the GPU. Use HMC there, or backend='cpu'.")
        if backend.density.gradient_noise:
            raise ValueError("NUTS needs exact gradients. With gradient_noise, use AMAGOLD or HMC.")

    def dynamics(self, inverse_mass: Array | float = 1.0) -> Dynamics:
        assert self.step_size is not None
        return NoUTurn(
            self.step_size,
            self.temperature,
            n_steps=min(2**self.max_depth, 64),
            refresh=True,
            metropolis=True,
            max_depth=self.max_depth,
        )

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        pilot = on_sufficient_rows(pilot) or pilot
        state = replace(state, one_mode=state.one_mode and self.has_one_temperature)
        tuner = TreeTuner(pilot, state, max_depth=self.max_depth)
        tuner.learn_metric()
        stride, dynamics = tuner.settle(), tuner.dynamics()
        if not self.has_one_temperature:
            # A schedule counts iterations, and may reach 0, where any step would be split.
            stride, dynamics = 1, replace(dynamics, splits=0)
        tuned = replace(self, step_size=tuner.step).tuned(pilot, tuner.state, dynamics, stride)
        return tuned._replace(time=tuner.time)
