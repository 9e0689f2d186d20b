"""Tests of the draws against fresh gradients: for bias, with its remedies, and for when a chain
stopped optimising and began to sample, by the threshold of Welling and Teh (2011)."""

from dataclasses import dataclass, field

import numpy as np

from sgmc._adapt.bias import BiasReport, assess, whiten
from sgmc._adapt.mixing import largest_variance
from sgmc._core import Array
from sgmc._core.metric import rmsprop_scale
from sgmc._core.schedules import Cyclical, value_at
from sgmc._core.validation import at_most, positive, whole
from sgmc._engine import Friction, Langevin

from ..result import Result
from .convergence import effective_size

# Where the advice aims, inside what the check tolerates: for the temperature, and for the mean.
AIM, MEAN_AIM = 0.1, 0.07
DIVISORS = np.r_[2:10, 10:100:5, 100:1001:50]
MOST_POINTS = 200_000
SAMPLING = 0.1
HORIZON = 10**9


def can_check_bias(result: Result) -> bool:
    return result.draws[..., 0].size >= 100 and result.stats["temperature"].min() > 0


def check_bias(result: Result) -> BiasReport:
    result.need_target("check_bias")
    if not can_check_bias(result):
        raise ValueError("The bias check needs 100 draws or more, at temperatures above 0.")
    affordable = min(max(result.evaluations // 4, 2000), 40_000)
    x = result.spaced(int(min(affordable, max(400, 4e6 / result.density.dim))))
    temperature = result.stats["temperature"][result.places(x.shape[1]), None]
    g = result.gradients(x)
    g /= temperature
    return assess(x, g)


def bias_warning(result: Result, report: BiasReport, *, converged: bool) -> str:
    factor = report.variance_factor
    if abs(factor - 1) > 3 * report.variance_error and abs(factor - 1) > 0.1:
        finding = (
            f"they are too {'hot' if factor > 1 else 'cold'}. Their covariance with the gradient "
            f"is {factor:.3g} times that of true draws, which is the error of the variance only if "
            "the density is Gaussian"
        )
    elif np.isfinite(factor):
        finding = (
            f"they are off centre. Their mean gradient is {abs(report.mean_shift):.2g} per sd, "
            "where that of true draws is 0"
        )
    else:
        finding = "the gradient is not finite at some of them"
    finding = f"in a direction mostly along {result.names[report.coordinate]}, {finding}"
    remedies = _remedies(result, report)
    if converged:
        return f"The draws are biased: {finding}. Remedies: {remedies}."
    return (
        f"The draws are biased, or still far from converged: {finding}. If a longer run shows the "
        f"same: {remedies}."
    )


def _remedies(result: Result, report: BiasReport) -> str:
    """Causes that no smaller step removes come first."""
    settings, cold = result.settings, report.variance_factor < 1
    own = result.sampler_class.remedies(settings, cold=cold)
    remedies = list(own.before)
    if not getattr(settings["preconditioner"], "freeze", True):
        remedies.append("use RMSprop(freeze=True)")
    cycles = isinstance(settings["step_size"], Cyclical)
    if cycles and cold:
        remedies.append("lengthen period or lower exploration, which cools the chains")
    # A smaller step only slows the recovery of chains that were cooled.
    if own.shorter_step_helps and not (cold and cycles):
        divisor = _divisor(result, report)
        remedies.append(f"divide step_size by {divisor}, and multiply thin by that")
    if settings["minibatch"]:
        remedies.append("use a larger minibatch or a control variate")
    remedies += own.after
    last = "use HMC(), which is exact" if "step_size" in settings["chosen"] else "set no step_size"
    return f"{'; '.join(remedies)}; or {last}"


def _divisor(result: Result, report: BiasReport) -> int:
    """The least by which the step must fall for the check to pass.

    On any density, gradient noise raises the temperature by a share that can be measured. The rest
    of the error is the integrator's, and falls as the step to the power of its order.
    """
    factor = report.variance_factor
    if not np.isfinite(factor):
        return 10
    order = 1 if isinstance(result.plan.dynamics, Langevin) else 2
    heat, decline = _heat(result)
    heat = min(heat, abs(factor - 1))
    # As a share of the larger, since the ratio itself has no bound near an unstable step.
    low, high = sorted([max(factor, 0), 1 + np.copysign(heat, factor - 1)])
    rest = 1 - low / high if low < high else 0
    error = heat * decline + rest / DIVISORS**order
    shift = abs(report.mean_shift) - 2 * report.mean_error
    enough = (error <= AIM) & (shift / DIVISORS**order <= MEAN_AIM)
    return int(DIVISORS[enough.argmax() if enough.any() else -1])


def _heat(result: Result) -> tuple[float, Array]:
    """The share h V / 2CT that noise adds to the temperature, and what each divisor leaves."""
    dynamics = result.plan.dynamics
    h, T = result.weights @ result.stats["step_size"], result.stats["temperature"][-1]
    with np.errstate(all="ignore"):
        variance = np.nan_to_num(largest_variance(gradient_noise(result, 400)) / 2, nan=np.inf)
    friction = 1.0 if isinstance(dynamics, Langevin) else 0.0
    if isinstance(dynamics, Friction):
        friction = np.min(dynamics.friction)
        variance = abs(variance - np.max(dynamics.noise_variance))
    # Redrawing the momentum acts as a friction, which grows as the trajectories shorten.
    redrawing = 0.5 / (h * dynamics.n_steps) if dynamics.refresh else 0.0
    damping = max(friction + redrawing, 1e-100)
    decline = damping / (damping + redrawing * (DIVISORS - 1)) / DIVISORS
    return h * variance / (2 * damping * T), decline


def stein_discrepancy(result: Result, points: int) -> float:
    result.need_target("stein_discrepancy")
    x = result.spaced(whole("points", points, 2))
    _check_points(x.size // x.shape[-1])
    g = result.gradients(x) / (result.stats["temperature"][-1] or 1)
    return discrepancy(*(a.reshape(-1, x.shape[-1]) for a in whiten(x, g)))


def _check_points(count: int) -> None:
    at_most("The number of points", count, MOST_POINTS, "The time grows as its square. Give fewer.")


def discrepancy(x: Array, g: Array) -> float:
    """The kernel Stein discrepancy of points with scores `g`, both shaped (n, dim).

    The kernel is the inverse multiquadric (1 + |x - y|^2)^(-1/2) of Gorham and Mackey (2017).
    """
    n, dim = x.shape
    _check_points(n)
    block = min(256, 2**22 // n)
    squares, products, total = (x * x).sum(axis=1), (x * g).sum(axis=1), 0.0
    for start in range(0, n, block):
        rows = slice(start, start + block)
        distance = np.maximum(squares[rows, None] + squares - 2 * x[rows] @ x.T, 0)
        q = 1 / (1 + distance)
        mixed = products[rows, None] + products - x[rows] @ g.T - g[rows] @ x.T
        total += (np.sqrt(q) * (g[rows] @ g.T + q * (mixed + dim - 3 * q * distance))).sum()
    return float(np.sqrt(total) / n)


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


def has_threshold(result: Result) -> bool:
    """Other samplers put the gradient's noise to use, absorb it, or test it away."""
    riemannian = isinstance(dynamics := result.plan.dynamics, Langevin) and dynamics.positive
    return result.sampler_class.is_diffusion and not riemannian


def sampling_threshold(result: Result, wanted: float = 1000) -> Threshold:
    result.need_target("sampling_threshold")
    result.need_draws()
    wanted, dynamics = positive("ess", wanted), result.plan.dynamics
    if not has_threshold(result):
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
