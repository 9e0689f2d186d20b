"""Welling and Teh's sampling threshold: when a chain stops optimising and starts to sample."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from sgmc._core.metric import rmsprop_scale
from sgmc._core.schedules import value_at
from sgmc._core.validation import Array
from sgmc._engine.dynamics import Friction, Langevin

from .convergence import effective_size

if TYPE_CHECKING:
    from ..trace import Trace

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


def applies(trace: "Trace") -> bool:
    """Other samplers put the gradient's noise to use, absorb it, or test it away."""
    dynamics = trace._result.run.plan.dynamics if trace._result.run.tuned_plan else None
    riemannian = isinstance(dynamics, Langevin) and dynamics.positive
    return trace._result.sampler_class.is_diffusion and not riemannian


def _sampler(trace: "Trace") -> str:
    return trace.settings.get("replicas", trace.settings["sampler"])


def sampling_threshold(trace: "Trace", wanted: float) -> Threshold:
    result, dynamics = trace._result, trace._result.plan.dynamics
    if not applies(trace):
        raise ValueError(
            f"The sampling threshold applies to SGLD and SGHMC, not to {_sampler(trace)}."
        )
    noise = gradient_noise(trace)
    with np.errstate(all="ignore"):
        # Langevin dynamics is the case of unit friction.
        noise /= np.sqrt(
            np.maximum(dynamics.friction, 1e-100) if isinstance(dynamics, Friction) else 1
        )
        variance = np.linalg.norm(noise, 2) ** 2 / (2 * len(noise))
        alpha = trace.stats["step_size"] * variance / (2 * trace.stats["temperature"])

    optimising = np.flatnonzero(~(alpha < SAMPLING))
    began = int(optimising[-1]) + 1 if len(optimising) else 0
    if began > len(alpha) - 8:
        return Threshold(alpha, began if began < len(alpha) else None, 0.0, None)
    x = trace._spaced(trace.draws[:, began:, 0].size, first=began)
    ess = float(effective_size(x, "bulk").min())
    # Effective draws grow with the sum of the steps, so a decaying step yields ever fewer.
    owed = trace.stats["step_size"][began:].sum() * result.thin * (wanted / ess - 1)
    return Threshold(alpha, began, ess, _steps_to_cover(trace, owed))


def gradient_noise(trace: "Trace", points: int = 4000) -> Array:
    """Differences of two gradient estimates at each of the later draws, as the update sees them."""
    result, dim = trace._result, trace.draws.shape[2]
    late = trace._spaced(points, first=trace.draws.shape[1] // 2).reshape(-1, dim)
    late = np.resize(late, (min(points, max(400, 4 * 10**6 // dim)), dim))
    noise = result.estimates(late, result.plan) - result.estimates(late, result.plan, len(late))
    return noise * _rmsprop_scale(trace)


def _rmsprop_scale(trace: "Trace") -> Array | float:
    """The update runs on x/s, whose gradient is s g."""
    result, last = trace._result, trace._result.run.checkpoint
    if not (result.plan.dynamics.rmsprop and last):
        return 1.0
    memory = last.state.memory
    coldest = memory.reshape(len(memory), -1, memory.shape[-1])[:, 0, : result.density.dim]
    return rmsprop_scale(result.plan.dynamics.rmsprop, coldest.mean(axis=0))


def _steps_to_cover(trace: "Trace", owed: float) -> int | None:
    result = trace._result
    now, steps = result.warmup + trace.draws.shape[1] * result.thin, 0
    while owed > 0 and steps < HORIZON:
        # Stretches of 1% follow any smooth schedule closely enough.
        stretch, t = max(1, (now + steps) // 100), now + steps
        h = value_at("step_size", result.plan.dynamics.step_size, t)
        steps, owed = steps + int(min(stretch, np.ceil(owed / h))), owed - stretch * h
    return steps if owed <= 0 else None
