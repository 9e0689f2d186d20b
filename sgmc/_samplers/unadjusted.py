"""How a sampler with no Metropolis test adapts."""

import math
from dataclasses import replace
from functools import partial
from typing import Self

from sgmc._adapt.pilot import Pilot, PilotState
from sgmc._adapt.unadjusted import Proposal, Scheme, UnadjustedTuner
from sgmc._core.validation import Array
from sgmc._engine.dynamics import Dynamics

from .base import Sampler, Tuned

UNCONFIRMED = (
    "Tuning found no step that its pilot run could confirm, so the draws may be biased. HMC() on "
    "all the data is exact. With minibatches, leave minibatch=None to have them chosen."
)


class Unadjusted(Sampler):
    """A subclass needs `dynamics` and `scheme`, and `filled` if more than its step may be blank."""

    def scheme(self, inverse_mass: Array | float) -> Scheme:
        raise NotImplementedError

    def filled(self, proposal: Proposal) -> Self:
        return self.with_settings(step_size=self.step_size or proposal.step)

    def proposed_dynamics(self, proposal: Proposal, inverse_mass: Array | float) -> Dynamics:
        return self.filled(proposal).dynamics(inverse_mass)

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        tuned = self.adapt_within(pilot, state, math.inf)
        assert tuned
        return tuned

    def adapt_within(self, pilot: Pilot, state: PilotState, budget: float) -> Tuned | None:
        """None if a draw would read more rows than `budget`."""
        inverse_mass = state.inverse_mass
        dynamics = partial(self.proposed_dynamics, inverse_mass=inverse_mass)
        tuner = UnadjustedTuner(pilot, state, self.scheme(inverse_mass), dynamics)
        if (choice := tuner.tune(budget)) is None:
            return None
        sampler = self.filled(choice.proposal)
        tuned = outcome(pilot, tuner.state, sampler, choice.dynamics, choice.stride)
        return tuned if choice.verified else tuned.warning(UNCONFIRMED)


def outcome(
    pilot: Pilot, state: PilotState, sampler: Sampler, dynamics: Dynamics, stride: int
) -> Tuned:
    """Back at the caller's temperature. A schedule of them counts iterations, so all are draws."""
    plan = pilot.plan(state, replace(dynamics, temperature=sampler.temperature), pilot.key)
    return Tuned(plan, sampler, state.position, 1 if callable(sampler.temperature) else stride)
