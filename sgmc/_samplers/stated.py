"""From the caller's settings to a plan's parts, with nothing chosen."""

from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._core.metric import LinearMap, Metric
from sgmc._core.validation import Array, inverse_root, require_memory
from sgmc._engine.dynamics import Dynamics, Friction, Langevin, Leapfrog

from .base import AMAGOLD, HMC, MALA, SGFS, SGHMC, SGNHT, Single, SubsampledMH


def is_complete(sampler: Single | None) -> bool:
    if sampler is None or isinstance(sampler, SGFS | SubsampledMH):
        return False
    needed = ("step_size", "friction") + ("n_steps",) * (not isinstance(sampler, SGHMC))
    return all(getattr(sampler, name, 1) is not None for name in needed)


def mass_metric(mass: Any, dim: int) -> tuple[Metric | None, Any]:
    """The metric in which the mass is 1, and the inverse of the mass along each of its axes.

    Friction and gradient noise, which are stated in the caller's coordinates, scale by the latter.
    """
    if mass is None:
        return None, 1.0
    if mass.shape not in ((), (dim,), (dim, dim)):
        raise ValueError(
            f"mass has shape {mass.shape}. It must be a number, {dim} numbers, or a {dim} x {dim} "
            "matrix."
        )
    if mass.ndim < 2:
        return Metric.scaled(np.zeros(dim), np.full(dim, mass**-0.5)), 1 / mass
    require_memory(8 * mass.nbytes, f"A dense mass in {dim:,} dimensions", "Give a diagonal one.")
    root = inverse_root("mass", mass)
    rotation, singular_values, _ = np.linalg.svd(root)
    forward = rotation.T @ root
    maps = (LinearMap(dim, right=matrix) for matrix in (forward, np.linalg.inv(forward)))
    return Metric(np.zeros(dim), *maps), singular_values**2


def damping_rate(sampler: Any, inverse_mass: Any) -> Any:
    """The friction over the mass, along each axis of the mass's metric."""
    if np.ndim(sampler.friction) == 2:
        return sampler.friction.flat[0] / sampler.mass.flat[0]
    return sampler.friction * inverse_mass


def dynamics_of(sampler: Single, inverse_mass: Any = 1.0, jitter: str | None = None) -> Dynamics:
    h, T, rmsprop = sampler.step_size, sampler.temperature, getattr(sampler, "preconditioner", None)
    assert h is not None
    match sampler:
        case SGHMC(n_steps=n_steps):
            return Friction(
                h,
                T,
                n_steps or 1,
                refresh=n_steps is not None,
                rmsprop=rmsprop,
                friction=damping_rate(sampler, inverse_mass),
                noise_variance=sampler.noise_variance * inverse_mass,
                integrator=sampler.integrator,
            )
        case SGNHT(friction=friction):
            return Friction(h, T, memory=friction, friction=friction, thermostat=True)
        case AMAGOLD(n_steps=n_steps):
            rate = damping_rate(sampler, inverse_mass)
            tested = Friction(h, T, n_steps or 1, True, True, jitter)
            return replace(tested, friction=rate, integrator="amagold")
        case HMC(n_steps=n_steps):
            return Leapfrog(h, T, n_steps or 1, True, sampler.metropolis, jitter)
        case MALA():
            return Leapfrog(h, T, 1, True, True, langevin_step=True)
    return Langevin(h, T, rmsprop=rmsprop)


def limit_in(metric: Metric | None, limit: Array) -> Array:
    return limit if metric is None else metric.inverse.magnitudes()(limit + np.abs(metric.centre))
