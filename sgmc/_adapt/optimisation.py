"""Climbing to a mode: by Newton's method, in a metric that is whitened afresh at each step, or by
gradients alone. SciPy's L-BFGS needs the density, which a target may lack, or know only to float32.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from sgmc._core import Array, Density, Metric
from sgmc._engine import Jump

from .curvature import LaplaceFit, Local, whitening

# Squared distances from the mode, in posterior sds. A control variate is unbiased about any
# centre, so sampling needs no more than to be close.
NEAR = 0.05
EXACT = 1e-10
# Progress that stalls below this is lost in rounding error.
ROUNDING = 1e-4
# The most that one step changes the log or logit of a bounded parameter.
BOUNDED_STEP = 2.0


class UnpinnedError(Exception):
    """The density has no peak. `blame` says how far each coordinate is free to go."""

    def __init__(self, blame: Array, cause: str) -> None:
        self.blame, self.cause = blame, cause


def newton(
    metric: Metric,
    expand: Callable[[Metric], Local],
    value_at: Callable[[Array], float],
    tolerance: float,
    units: Array | None = None,
    lowest: Array | float = -np.inf,
) -> LaplaceFit | None:
    """From the metric's centre. None if there is no mode, or a coordinate passes its `lowest`.

    Given the natural `units` of a regression that has no prior, it raises UnpinnedError if the data
    leave a direction free.
    """
    local, was_singular, last_distance = expand(metric), False, np.inf
    for _ in range(200):
        if not (np.isfinite(local.precision).all() and np.isfinite(local.value)):
            return None
        if (metric.centre < lowest).any():
            return None
        factor, eigenvalues = whitening(local.precision)
        metric = metric.refined(metric.centre, factor)
        step = metric.pull(local.gradient)
        distance, singular = float(step @ step), abs(eigenvalues[0]) < 1e-12
        if units is not None and singular and was_singular:
            cause = "columns are duplicated, constant beside the intercept, or all zero"
            raise UnpinnedError(metric.sds / units, cause)
        if distance < tolerance and eigenvalues[0] < -1e-9:
            step = np.ones(len(step)) / len(step) ** 0.5  # off a saddle or a trough
        elif distance < tolerance and not singular:
            # Towards a true mode the steps shrink ever faster. Towards infinity they stay long.
            stride = np.zeros(1) if units is None else np.abs(metric.forward(step)) / units
            if stride.max() > 0.01 and distance > 0.01 * last_distance:
                raise UnpinnedError(stride, "the outcomes are perfectly separated")
            return LaplaceFit(metric, local.expansion)
        elif 0.8 * last_distance < distance < ROUNDING and not singular:
            return LaplaceFit(metric, local.expansion)
        # The full step nearly always holds, so its expansion doubles as its test.
        floor = local.value - ROUNDING - 1e-12 * abs(local.value)
        moved = metric.moved(step)
        local = expand(moved)
        if not local.value >= floor:
            for shrink in 0.3 ** np.arange(1, 40):
                moved = metric.moved(shrink * step)
                if value_at(moved.centre) >= floor:
                    break
            else:
                return None
            local = expand(moved)
        metric, was_singular, last_distance = moved, singular, distance
    return None


def ascend(target: Density, metric: Metric, tolerance: float, steps: int) -> tuple[Array, float]:
    """L-BFGS from the metric's centre, to a point and its squared gradient, in the metric."""
    u = np.zeros(target.dim)
    g = metric.pull(target.gradient(metric.centre[None])[0])
    pairs: deque[tuple[Array, Array]] = deque(maxlen=20)
    for _ in range(steps):
        if not g @ g > tolerance:
            break
        direction = _direction(g, pairs)
        x, move = metric.to_target(u), metric.forward(direction)
        length, gradient = _along(target, x, move, float(g @ direction))
        if gradient is None:
            break
        change = g - metric.pull(gradient)
        if change @ direction > 0:
            pairs.append((length * direction, change))
        u, g = u + length * direction, g - change
    return u, float(g @ g)


def ascend_together(target: Density, metric: Metric, starts: Array, known: list[Metric]) -> Array:
    """A rough climb from many points at once, with Barzilai and Borwein's step lengths.

    Returns the ends of those that never come within an sd of a `known` mode: first any that have
    settled on a peak, and otherwise the highest first.
    """
    heights, g = map(np.array, target.log_density_and_gradient(starts))
    u, g, settled = metric.from_target(starts), metric.pull(g), np.zeros(len(starts), bool)
    alive, modes = np.isfinite(heights), Jump.between(known)
    # The first step only measures the curvature. A longer one could clear a narrow peak.
    rates = 0.01 / np.maximum(np.linalg.norm(g, axis=1), 1e-300)
    for _ in range(40):
        is_known = np.linalg.norm(modes.owners(metric.to_target(u))[1], axis=1) < 1
        alive &= np.isfinite(g).all(axis=1) & ~is_known
        if not len(going := np.flatnonzero(alive & ~settled)):
            break
        lengths, norms = np.linalg.norm([u[going], g[going]], axis=2)
        rates[going] = np.minimum(rates[going], 2 * (1 + lengths) / norms)
        steps = rates[going, None] * g[going]
        reached, gradient = target.log_density_and_gradient(metric.to_target(u[going] + steps))
        higher = reached > heights[going]
        rates[going[~higher]] /= 5
        if not higher.any():
            continue
        moved, steps = going[higher], steps[higher]
        gradient = metric.pull(gradient[higher])
        curvature = (steps * (g[moved] - gradient)).sum(axis=1)
        secant = (steps * steps).sum(axis=1) / curvature
        rates[moved] = np.where(curvature > 0, secant, 10 * rates[moved])
        u[moved], g[moved], heights[moved] = u[moved] + steps, gradient, reached[higher]
        settled[moved] = (curvature > 0) & (rates[moved] * (gradient**2).sum(axis=1) < 1e-3)
    order = np.lexsort((-heights, ~settled))
    return metric.to_target(u[order[alive[order]]])


def _direction(g: Array, pairs: deque[tuple[Array, Array]]) -> Array:
    shares = []
    for step, change in reversed(pairs):
        shares.append(step @ g / (step @ change))
        g = g - shares[-1] * change
    if pairs:
        g = g * (pairs[-1][0] @ pairs[-1][1]) / (pairs[-1][1] @ pairs[-1][1])
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        g = g + (share - change @ g / (step @ change)) * step
    return g


def _along(target: Density, x: Array, move: Array, derivative: float) -> tuple[float, Array | None]:
    """A multiple of `move` at which the `derivative` along it has eased, and the gradient there."""
    longest = np.inf
    if bounds := target.bounds:
        longest = BOUNDED_STEP / np.abs(move[bounds.logarithmic]).max(initial=1e-300)
    low, high, length, best = 0.0, np.inf, min(1.0, longest), None
    for _ in range(20):
        step = length * move
        found = target.gradient((x + step)[None])[0]
        ratio = found @ move / derivative
        uphill = ratio > -0.7
        if abs(ratio) < 0.05 and length * derivative > 20:
            # A long step that ends on level ground may have cleared the hill. If it has not, the
            # gradient halfway is still well above that at the top.
            uphill = target.gradient((x + step / 2)[None])[0] @ step > 2 * abs(found @ step)
        if uphill:
            low, best = length, found
            if ratio < 0.8 or length == longest:
                break
        else:
            high = length
        bisected = (low + high) / 2 if low else high / 5
        length = min(4 * low, longest) if high == np.inf else bisected
    return low, best
