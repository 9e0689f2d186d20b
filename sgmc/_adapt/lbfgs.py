"""L-BFGS that goes by gradients. SciPy's needs the density, which a target may lack, or know only
to float32.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from sgmc._core.density import Density
from sgmc._core.metric import Metric
from sgmc._core.validation import Array

# The most that one step changes the log or logit of a bounded parameter.
BOUNDED_STEP = 2.0


def ascend(target: Density, metric: Metric, tolerance: float, steps: int) -> tuple[Array, float]:
    """From the metric's centre. Returns the end point and its squared gradient, in the metric."""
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


def ascend_together(
    target: Density, metric: Metric, starts: Array, is_known: Callable[[Array], Array]
) -> Array:
    """A rough climb from many points at once, with Barzilai and Borwein's step lengths.

    Returns the ends of those that never reach a known place: first any that have settled on a
    peak, and otherwise the highest first.
    """
    u, heights = metric.from_target(starts), np.array(target.log_density(starts))
    alive = np.isfinite(heights)
    g, settled = np.zeros_like(u), np.zeros(len(u), bool)
    if alive.any():
        g[alive] = metric.pull(target.gradient(starts[alive]))
    # The first step only measures the curvature. A longer one could clear a narrow peak.
    rates = 0.01 / np.maximum(np.linalg.norm(g, axis=1), 1e-300)
    for _ in range(40):
        alive &= np.isfinite(g).all(axis=1) & ~is_known(metric.to_target(u))
        if not len(going := np.flatnonzero(alive & ~settled)):
            break
        lengths, slopes = np.linalg.norm([u[going], g[going]], axis=2)
        rates[going] = np.minimum(rates[going], 2 * (1 + lengths) / slopes)
        steps = rates[going, None] * g[going]
        x = metric.to_target(u[going] + steps)
        reached = target.log_density(x)
        higher = reached > heights[going]
        rates[going[~higher]] /= 5
        if not higher.any():
            continue
        moved, steps, gradient = going[higher], steps[higher], target.gradient(x[higher])
        gradient = metric.pull(gradient)
        bend = (steps * (g[moved] - gradient)).sum(axis=1)
        rates[moved] = np.where(bend > 0, (steps * steps).sum(axis=1) / bend, 10 * rates[moved])
        u[moved], g[moved], heights[moved] = u[moved] + steps, gradient, reached[higher]
        settled[moved] = (bend > 0) & (rates[moved] * (gradient**2).sum(axis=1) < 1e-3)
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


def _along(target: Density, x: Array, move: Array, slope: float) -> tuple[float, Array | None]:
    """A multiple of `move` at which the slope has eased, and the gradient there."""
    longest = np.inf
    if bounds := target.bounds:
        longest = BOUNDED_STEP / np.abs(move[bounds.logarithmic]).max(initial=1e-300)
    low, high, length, best = 0.0, np.inf, min(1.0, longest), None
    for _ in range(20):
        found = target.gradient((x + length * move)[None])[0]
        ratio = found @ move / slope
        # A long step that ends on level ground may have cleared the hill.
        doubtful = abs(ratio) < 0.05 and length * slope > 20
        if ratio > -0.7 and not (doubtful and _overshot(target, x, length * move, found)):
            low, best = length, found
            if ratio < 0.8 or length == longest:
                break
        else:
            high = length
        length = min(4 * low, longest) if high == np.inf else (low + high) / 2 if low else high / 5
    return low, best


def _overshot(target: Density, x: Array, step: Array, end: Array) -> bool:
    """Halfway up a hill, the slope is still well above that at the top."""
    return not target.gradient((x + step / 2)[None])[0] @ step > 2 * abs(end @ step)
