"""Hamiltonian Monte Carlo, with or without its Metropolis test."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from sgmc._adapt.adjusted import PATH, LeapfrogTuner
from sgmc._adapt.paths import rotation_if_normal, tune_path
from sgmc._adapt.pilot import Pilot, PilotState
from sgmc._adapt.sufficient import on_sufficient_rows
from sgmc._adapt.trees import TreeTuner, can_reshape
from sgmc._adapt.unadjusted import MOST_STEPS_A_DRAW, Proposal, Scheme
from sgmc._core import Array, Schedule
from sgmc._core.validation import flag
from sgmc._engine import Dynamics, Leapfrog

from .base import Tuned, Unadjusted, register


@register
@dataclass(frozen=True, eq=False)
class HMC(Unadjusted):
    """Hamiltonian Monte Carlo (Duane, Kennedy, Pendleton and Roweth, 1987).

    Each draw takes p from N(0, m T), and then `n_steps` leapfrog steps:

        p += h g/2;   x += h p/m;   p += h g/2

    The Metropolis test accepts with probability min(1, exp(-dH/T)), where H is p^2/2m less the log
    density, and makes the draws exact. Without it the bias is of order h^2, and gradient noise
    heats the chain with nothing to cool it. `mass` is a number, a vector or a matrix.
    """

    step_size: Schedule | None = None
    n_steps: int | None = None
    mass: Any = None
    metropolis: bool = True
    temperature: Schedule = 1.0

    needs = ("step_size", "n_steps")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "metropolis", flag("metropolis", self.metropolis))

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.metropolis

    def dynamics(self, inverse_mass: Array | float = 1.0) -> Dynamics:
        assert self.step_size is not None and self.n_steps
        h, T = self.step_size, self.temperature
        return Leapfrog(h, T, n_steps=self.n_steps, refresh=True, metropolis=self.metropolis)

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        if not self.metropolis:
            return super().adapt(pilot, state)
        pilot = on_sufficient_rows(pilot) or pilot
        may_reshape = self.step_size is None and self.n_steps is None and self.has_one_temperature
        tuner, stride = self._tune(pilot, state, may_reshape and can_reshape(pilot, state))
        sampler = replace(self, step_size=self.step_size or tuner.step, n_steps=tuner.length)
        dynamics = replace(tuner.dynamics(), step_size=sampler.step_size)  # type: ignore[arg-type]
        return sampler.tuned(pilot, tuner.state, dynamics, stride)._replace(time=tuner.time)

    def _tune(self, pilot: Pilot, state: PilotState, reshapes: bool) -> tuple[LeapfrogTuner, int]:
        """A tuner that has finished, and the iterations that a draw should take."""
        if reshapes and not pilot.fit:
            trees = TreeTuner(pilot, state)
            trees.learn_metric()
            if found := tune_path(trees):
                return found
            state, reshapes = replace(trees.state, metric=trees.form.plain), False
        jitter = "n_steps" if self.n_steps is None else "step_size"
        tuner = LeapfrogTuner(pilot, state, self.step_size, self.n_steps, jitter=jitter)
        if self.step_size is None:
            tuner.adapt_step_and_metric()
        if reshapes and (rotating := rotation_if_normal(tuner)):
            return rotating, 1
        return tuner, tuner.finish(self.temperature)

    def scheme(self, inverse_mass: Array | float) -> Scheme:
        return Scheme(0.28, self.step_size)

    def filled(self, proposal: Proposal) -> Self:
        n_steps = min(MOST_STEPS_A_DRAW, math.ceil(PATH * proposal.shape.width / proposal.step))
        return replace(super().filled(proposal), n_steps=self.n_steps or n_steps)

    def proposed_dynamics(self, proposal: Proposal, inverse_mass: Array | float) -> Dynamics:
        jitter = "n_steps" if self.n_steps is None else None
        return replace(self.filled(proposal).dynamics(), jitter=jitter)
