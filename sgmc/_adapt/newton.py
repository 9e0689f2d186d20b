"""Newton's method, in a metric that is whitened afresh at each step."""

from collections.abc import Callable

import numpy as np

from sgmc._core.metric import Metric
from sgmc._core.validation import Array

from .curvature import LaplaceFit, Local, whitening

# Squared distances from the mode, in posterior sds. A control variate is unbiased about any
# centre, so sampling needs no more than to be close.
NEAR = 0.05
EXACT = 1e-10
# Progress that stalls below this is lost in rounding error.
ROUNDING = 1e-4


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
