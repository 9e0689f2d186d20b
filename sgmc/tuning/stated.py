"""From the caller's settings to a plan's parts, with nothing chosen."""

from typing import Any

import numpy as np

from ..dynamics import Dynamics, Friction, Langevin, Leapfrog
from ..linear import Basis, LinearMap
from ..samplers import HMC, SGHMC, SGLD, Sampler
from ..validation import Array, inverse_root, require_memory


def is_complete(sampler: Sampler | None) -> bool:
    if sampler is None or sampler.step_size is None:
        return False
    if isinstance(sampler, HMC):
        return sampler.n_steps is not None
    return isinstance(sampler, SGLD) or sampler.friction is not None


def mass_basis(mass: Any, dim: int) -> tuple[Basis | None, Any]:
    """The basis in which the mass is 1, and the inverse of the mass along each of its axes.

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
        return Basis.scaled(np.zeros(dim), np.full(dim, mass**-0.5)), 1 / mass
    require_memory(8 * mass.nbytes, f"A dense mass in {dim:,} dimensions", "Give a diagonal one.")
    root = inverse_root("mass", mass)
    rotation, singular_values, _ = np.linalg.svd(root)
    forward = rotation.T @ root
    maps = (LinearMap(dim, right=matrix) for matrix in (forward, np.linalg.inv(forward)))
    return Basis(np.zeros(dim), *maps), singular_values**2


def dynamics_of(sampler: Sampler, inverse_mass: Any = 1.0, jitter: str | None = None) -> Dynamics:
    h, T = sampler.step_size, sampler.temperature
    assert h is not None
    match sampler:
        case SGHMC(n_steps=n_steps):
            return Friction(
                h,
                T,
                n_steps or 1,
                refresh=n_steps is not None,
                friction=sampler.friction * inverse_mass,
                noise_variance=sampler.noise_variance * inverse_mass,
                integrator=sampler.integrator,
            )
        case HMC(n_steps=n_steps):
            return Leapfrog(h, T, n_steps or 1, True, sampler.metropolis, jitter)
    return Langevin(h, T)


def limit_in(basis: Basis | None, limit: Array) -> Array:
    return limit if basis is None else basis.inverse.magnitudes()(limit + np.abs(basis.centre))
