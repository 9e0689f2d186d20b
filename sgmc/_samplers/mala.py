"""Langevin proposals under a Metropolis test."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from sgmc._adapt.adjusted import LeapfrogTuner
from sgmc._adapt.mixing import mixing
from sgmc._adapt.pilot import Pilot, PilotState
from sgmc._adapt.sufficient import on_sufficient_rows
from sgmc._core import Array, Schedule
from sgmc._engine import Dynamics, Leapfrog

from .base import Sampler, Tuned, register

ACCEPTANCE = 0.65


@register
@dataclass(frozen=True, eq=False)
class MALA(Sampler):
    """The Metropolis-adjusted Langevin algorithm (Roberts and Tweedie, 1996), which is exact.

    It proposes x + h g/m + sqrt(2 h T/m) z, as HMC does with one step of size sqrt(2h).
    """

    step_size: Schedule | None = None
    _: KW_ONLY
    mass: Any = None
    temperature: Schedule = 1.0

    exact = True

    def dynamics(self, inverse_mass: Array | float = 1.0) -> Dynamics:
        assert self.step_size is not None
        h, T = self.step_size, self.temperature
        return Leapfrog(h, T, refresh=True, metropolis=True, langevin_step=True)

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        """Longer trajectories learn the metric sooner, so they come first."""
        pilot = on_sufficient_rows(pilot) or pilot
        tuner = LeapfrogTuner(pilot, state)
        tuner.adapt_step_and_metric()
        tuner.length, tuner.jitter = 1, None
        tuner.adapt_step(200, ACCEPTANCE)
        rate = mixing(tuner.state.metric.from_target(tuner.run(400)[0]))
        sampler = replace(self, step_size=tuner.step**2 / 2)
        stride = math.ceil(1.5 / max(rate, 2e-3))
        return sampler.tuned(pilot, tuner.state, sampler.dynamics(), stride)
