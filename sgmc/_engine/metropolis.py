"""The Metropolis rule. The compiled loops apply the same one, in metropolis.pxi."""

import numpy as np

from sgmc._core.validation import Array

# An energy error above this many temperatures means that the integrator blew up.
BLOWN_UP = 1000


def probability(energy_error: Array, temperature: float) -> Array:
    """min(1, exp(-energy_error / temperature)).

    An error that is not finite is a rejection. At temperature 0 only moves that gain no energy
    pass.
    """
    exponent = np.where(energy_error > 0, -energy_error / temperature, 0)
    return np.isfinite(energy_error) * np.exp(exponent)


def decide(energy_error: Array, temperature: float, uniform: Array, tallies: Array) -> Array:
    """Each chain's tallies gain its probability, its acceptance and its blow-up, if any."""
    chance = probability(energy_error, temperature)
    accepted = uniform < chance
    blown_up = np.isfinite(energy_error) & (energy_error > BLOWN_UP * temperature)
    tallies += np.stack([chance, accepted, blown_up], axis=1)
    return accepted
