"""Trajectories of minibatch gradients, each under one Metropolis test on all the data."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from sgmc._adapt.adjusted import LeapfrogTuner
from sgmc._adapt.pilot import Pilot, PilotState
from sgmc._core import Array, Schedule
from sgmc._engine import Dynamics, Friction

from .base import Sampler, Tuned, register

# The friction times the time of a trajectory.
DAMPING = 0.3
# Its steps are cheap beside its test, and longer ones than this stick in a stiff tail.
LONGEST_STEP = 0.4


@register
@dataclass(frozen=True, eq=False)
class AMAGOLD(Sampler):
    """SGHMC made exact by one full-data Metropolis test a draw (Zhang, Cooper and De Sa, 2020).

    Each draw takes p from N(0, m T), and then `n_steps` steps, with a fresh batch for each and with
    b = C/2m, the paper's beta:

        x += h p/2m;   p' = ((1 - h b) p + h g + sqrt(2 h C T) z) / (1 + h b);   x += h p'/2m
        rho -= h g.(p + p')/2m

    It is accepted with probability min(1, exp((the rise in log density + rho)/T)). Gradient noise
    lowers the acceptance, and adds no bias.
    """

    step_size: Schedule | None = None
    friction: float | None = None
    n_steps: int | None = None
    _: KW_ONLY
    mass: Any = None
    temperature: Schedule = 1.0

    exact = takes_minibatch = needs_independent_batches = True
    needs = ("step_size", "friction", "n_steps")
    batch_scheme = "subset"

    def dynamics(self, inverse_mass: Array | float = 1.0) -> Dynamics:
        assert self.step_size is not None and self.friction is not None and self.n_steps
        return Friction(
            self.step_size,
            self.temperature,
            n_steps=self.n_steps,
            refresh=True,
            metropolis=True,
            friction=self.friction * inverse_mass,
            integrator="amagold",
        )

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        jitter = "step_size" if self.step_size is None else None

        def filled(step: float, length: int) -> AMAGOLD:
            chosen = DAMPING / (step * length * np.max(state.inverse_mass))
            friction = chosen if self.friction is None else self.friction
            return replace(self, step_size=step, friction=friction, n_steps=length)

        tuner = LeapfrogTuner(
            pilot,
            state,
            self.step_size,
            n_steps=self.n_steps,
            jitter=jitter,
            longest=math.inf if state.fixed_metric else LONGEST_STEP,
            trajectory=lambda step, length: filled(step, length).dynamics(state.inverse_mass),
        )
        stride = tuner.tune(self.temperature)
        sampler = replace(filled(tuner.step, tuner.length), step_size=self.step_size or tuner.step)
        dynamics = replace(sampler.dynamics(state.inverse_mass), jitter=jitter)
        return sampler.tuned(pilot, tuner.state, dynamics, stride)
