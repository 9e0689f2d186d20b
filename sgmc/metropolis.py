"""The Metropolis rule. The compiled leapfrog loop applies the same one."""

import numpy as np

from .validation import Array

# An energy error above this many temperatures means that the integrator blew up.
BLOWN_UP = 1000


def decide(energy_error: Array, temperature: float, uniform: Array, tallies: Array) -> Array:
    """Accept with probability min(1, exp(-energy_error / temperature)).

    An error that is not finite is a rejection. At temperature 0 only moves that gain no energy
    pass. Each chain's tallies gain its probability, its acceptance and its blow-up, if any.
    """
    finite = np.isfinite(energy_error)
    probability = finite * np.exp(np.where(energy_error > 0, -energy_error / temperature, 0))
    accepted = uniform < probability
    blown_up = finite & (energy_error > BLOWN_UP * temperature)
    tallies += np.stack([probability, accepted, blown_up], axis=1)
    return accepted
