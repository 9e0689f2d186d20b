"""The friction loop's integrators at unit mass, each as a list of linear moves.

A move takes one standard normal z, and its coefficients (xp, xg, xz, pp, pg, pz) mean

    x += xp p + xg g + xz z
    p  = pp p + pg g + pz z

The arguments are the step h, the temperature T, the friction C and the known noise variance V.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sgmc._core import Array

# A number, or an array that broadcasts to (iterations, coordinates).
Coefficient = Array | float
Move = tuple[Coefficient, ...]


class Integrator(NamedTuple):
    """A step is `length` moves, with its gradient taken just before move number `kicked`.

    `first_kick` is the share of that gradient in the step after the momentum is redrawn.
    """

    moves: Callable[[Array, Array, Coefficient, Coefficient], list[Move]]
    length: int = 1
    kicked: int = 0
    first_kick: float = 1.0


def euler(h: Array, T: Array, C: Coefficient, V: Coefficient) -> list[Move]:
    a, s = 1 - h * C, _noise_sd(2 * C * T * h, V * h**2, h, T)
    return [(h * a, h * h, h * s, a, h, s)]


def baoab(h: Array, T: Array, C: Coefficient, V: Coefficient) -> list[Move]:
    a = np.exp(-C * h)
    travel = h * (1 + a) / 2
    s = _noise_sd(-np.expm1(-2 * C * h) * T, V * travel**2, h, T)
    return [(travel, travel * h, h * s / 2, a, a * h, s)]


def ubu(h: Array, T: Array, C: Coefficient, V: Coefficient) -> list[Move]:
    """Each half step of exact force-free motion has correlated noise in x and p, so two moves."""
    t, u = h / 2, C * h / 2
    spread = _noise_sd(2 * C * T * h, V * h**2, h, T) / np.sqrt(2)
    once, twice = _mean_decay(u), _mean_decay(2 * u)
    # The variance of x over (spread t)^2. Its closed form cancels badly for small u.
    closed = (1 - 2 * once + twice) / np.maximum(u, 0.01) ** 2
    variance = np.where(u < 0.01, 1 / 3 - u / 4 + 7 * u**2 / 60 - u**3 / 24, closed)
    shared = once**2 / (2 * np.sqrt(twice))
    xp, xz, pp, pz = t * once, spread * t * shared, np.exp(-u), spread * np.sqrt(twice)
    rest = (0, 0, spread * t * np.sqrt(variance - shared**2), 1, 0, 0)
    return [(xp, 0, xz, pp, 0, pz), rest, (xp, xp * h, xz, pp, pp * h, pz), rest]


def amagold(h: Array, T: Array, C: Coefficient, V: Coefficient) -> list[Move]:
    damping = 1 + h * C / 2
    pp, pg, pz = 2 / damping - 1, h / damping, np.sqrt(2 * h * C * T) / damping
    return [(h / 2, 0, 0, 1, 0, 0), (h / 2 * pp, h / 2 * pg, h / 2 * pz, pp, pg, pz)]


INTEGRATORS = {
    "euler": Integrator(euler),
    # BAOAB's kick joins the half kicks of two steps.
    "baoab": Integrator(baoab, first_kick=0.5),
    "ubu": Integrator(ubu, length=4, kicked=2),
    "amagold": Integrator(amagold, length=2, kicked=1),
}


def _mean_decay(u: Array) -> Array:
    """The mean of exp(-s) for s from 0 to u."""
    u = np.maximum(u, 1e-300)
    return -np.expm1(-u) / u


def _noise_sd(wanted: Array, from_gradient: Array, h: Array, T: Array) -> Array:
    short = (from_gradient > wanted * (1 + 1e-12)) & (T > 0)
    if short.any():
        step = np.broadcast_to(h, short.shape)[short][0]
        raise ValueError(
            f"friction is too low for noise_variance at step_size {step:g}: friction times "
            "temperature must be at least noise_variance * step_size / 2 (a little more for "
            "BAOAB). Raise friction, or lower step_size."
        )
    return np.sqrt(np.maximum(wanted - from_gradient, 0))
