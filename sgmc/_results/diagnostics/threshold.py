"""The sampling threshold of Welling and Teh (2011): when a chain stops optimising, and samples."""

from dataclasses import dataclass, field

import numpy as np

from sgmc._core import Array
from sgmc._core.metric import rmsprop_scale
from sgmc._core.schedules import value_at
from sgmc._core.validation import positive
from sgmc._engine import Friction, Langevin

from ..result import Result
from .convergence import effective_size

SAMPLING = 0.1
HORIZON = 10**9


@dataclass(frozen=True, eq=False)
class Threshold:
    """`alpha` holds, for each draw, the ratio of the gradient's noise to the injected noise.

    It is the share by which that noise widens the variance in the worst direction. Sampling
    `began` at the draw from which it stays under 0.1, or None if it has not. `ess` is the smallest
    bulk effective sample size since then. `more_steps` is the further iterations a chain that the
    wanted size needs under the same schedule, or None if that cannot be told or is out of reach.
    """

    alpha: Array = field(repr=False)
    began: int | None
    ess: float
    more_steps: int | None


def applies(result: Result) -> bool:
    """Other samplers put the gradient's noise to use, absorb it, or test it away."""
    riemannian = isinstance(dynamics := result.plan.dynamics, Langevin) and dynamics.positive
    return result.sampler_class.is_diffusion and not riemannian


def sampling_threshold(result: Result, wanted: float = 1000) -> Threshold:
    result.need_target("sampling_threshold")
    result.need_draws()
    wanted, dynamics = positive("ess", wanted), result.plan.dynamics
    if not applies(result):
        raise ValueError(
            f"The sampling threshold applies to SGLD and SGHMC, not to {result.sampler_name}."
        )
    noise = gradient_noise(result)
    # Langevin dynamics is the case of unit friction.
    friction = np.maximum(dynamics.friction, 1e-100) if isinstance(dynamics, Friction) else 1
    with np.errstate(all="ignore"):
        noise /= np.sqrt(friction)
        variance = np.linalg.norm(noise, 2) ** 2 / (2 * len(noise))
        alpha = result.stats["step_size"] * variance / (2 * result.stats["temperature"])

    optimising = np.flatnonzero(~(alpha < SAMPLING))
    began = int(optimising[-1]) + 1 if len(optimising) else 0
    if began > len(alpha) - 8:
        return Threshold(alpha, began if began < len(alpha) else None, 0.0, None)
    x = result.spaced(result.draws[:, began:, 0].size, first=began)
    ess = float(effective_size(x, "bulk").min())
    # Effective draws grow with the sum of the steps, so a decaying step yields ever fewer.
    lacking = result.stats["step_size"][began:].sum() * result.thin * (wanted / ess - 1)
    return Threshold(alpha, began, ess, _steps_to_cover(result, lacking))


def gradient_noise(result: Result, points: int = 4000) -> Array:
    """Differences of two gradient estimates at each of the later draws, as the update sees them."""
    dim = result.draws.shape[2]
    late = result.spaced(points, first=result.draws.shape[1] // 2).reshape(-1, dim)
    late = np.resize(late, (min(points, max(400, 4 * 10**6 // dim)), dim))
    noise = result.estimates(late, result.plan) - result.estimates(late, result.plan, len(late))
    rmsprop, last = result.plan.dynamics.rmsprop, result.run.checkpoint
    if not (rmsprop and last):
        return noise
    # The update runs on x/s, whose gradient is s g.
    memory = last.state.memory
    coldest = memory.reshape(len(memory), -1, memory.shape[-1])[:, 0, :dim]
    return noise * rmsprop_scale(rmsprop, coldest.mean(axis=0))


def _steps_to_cover(result: Result, lacking: float) -> int | None:
    """The further iterations over which the step sizes add up to `lacking`."""
    now, steps = result.warmup + result.draws.shape[1] * result.thin, 0
    while lacking > 0 and steps < HORIZON:
        # Stretches of 1% follow any smooth schedule closely enough.
        stretch, t = max(1, (now + steps) // 100), now + steps
        h = value_at("step_size", result.plan.dynamics.step_size, t)
        steps, lacking = steps + int(min(stretch, np.ceil(lacking / h))), lacking - stretch * h
    return steps if lacking <= 0 else None
