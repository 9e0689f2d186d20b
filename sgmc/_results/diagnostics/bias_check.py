"""Tests of the draws against fresh gradients, and the remedies for draws that fail them."""

import numpy as np

from sgmc._adapt.bias import BiasReport, assess, whiten
from sgmc._adapt.pilot import largest_variance
from sgmc._core import Array
from sgmc._core.schedules import Cyclical
from sgmc._core.validation import at_most, whole
from sgmc._engine import Friction, Langevin

from ..result import Result
from .threshold import gradient_noise

# Where the advice aims, inside what the check tolerates: for the temperature, and for the mean.
AIM, MEAN_AIM = 0.1, 0.07
DIVISORS = np.r_[2:10, 10:100:5, 100:1001:50]
MOST_POINTS = 200_000


def can_check_bias(result: Result) -> bool:
    return result.draws[..., 0].size >= 100 and result.stats["temperature"].min() > 0


def check_bias(result: Result) -> BiasReport:
    result.need_target("check_bias")
    if not can_check_bias(result):
        raise ValueError("The bias check needs 100 draws or more, at temperatures above 0.")
    affordable = np.clip(result.evaluations // 4, 2000, 40_000)
    x = result.spaced(int(min(affordable, max(400, 4e6 / result.density.dim))))
    temperature = result.stats["temperature"][result.places(x.shape[1]), None]
    return assess(x, result.gradients(x) / temperature)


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
