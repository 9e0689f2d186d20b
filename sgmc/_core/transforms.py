"""Maps from an unconstrained u to a bounded x. src_c/include/bounds.h has the same in C.

Each is made from arrays of lower and upper bounds, and works elementwise on the last axis. The
Jacobian is dx/du, and the log Jacobian is the log of its size, less a constant.
"""

from typing import Protocol

import numpy as np

from .validation import Array

# As the compiled exp does, so that a side which is open stays finite.
LEAST_LOG = -708.0


class Transform(Protocol):
    def constrain(self, u: Array) -> Array: ...

    def unconstrain(self, x: Array) -> Array: ...

    def jacobian(self, u: Array) -> Array: ...

    def log_jacobian(self, u: Array) -> Array: ...

    def log_jacobian_gradient(self, u: Array) -> Array: ...


class Log:
    """x = edge +- exp(u), beside one bound."""

    def __init__(self, low: Array, high: Array) -> None:
        below = np.isfinite(low)
        self.edge, self.sign = np.where(below, low, high), np.where(below, 1.0, -1.0)

    def constrain(self, u: Array) -> Array:
        return self.edge + self.sign * np.exp(u)

    def unconstrain(self, x: Array) -> Array:
        return np.log(self.sign * (x - self.edge))

    def jacobian(self, u: Array) -> Array:
        return self.sign * np.exp(u)

    def log_jacobian(self, u: Array) -> Array:
        return u

    def log_jacobian_gradient(self, u: Array) -> Array:
        return np.ones_like(u)


class Logit:
    """x = low + (high - low) / (1 + exp(-u)), between two bounds."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high, self.width = low, high, high - low
        # Measuring from a lower bound that is much the larger would lose the digits near the upper.
        self.sign = np.where(low < -1000 * np.maximum(1, np.abs(high)), -1.0, 1.0)
        self.edge = np.where(self.sign > 0, low, high)

    def constrain(self, u: Array) -> Array:
        return self.edge + self.sign * self.width / (1 + np.exp(-self.sign * u))

    def unconstrain(self, x: Array) -> Array:
        return np.log(x - self.low) - np.log(self.high - x)

    def jacobian(self, u: Array) -> Array:
        return self.width / (2 + 2 * np.cosh(u))

    def log_jacobian(self, u: Array) -> Array:
        return -(np.abs(u) + 2 * np.log1p(np.exp(-np.abs(u))))

    def log_jacobian_gradient(self, u: Array) -> Array:
        return -np.tanh(u / 2)


class CappedLog:
    """x = edge +- 1 / (exp(-u) + 1 / width), between a near edge and a far one.

    It is the logit, shifted so that it is the Log of the near edge until x nears the far one.
    """

    def __init__(self, low: Array, high: Array) -> None:
        rising = np.abs(low) < np.abs(high)
        self.edge, self.cap = np.where(rising, low, high), np.where(rising, high, low)
        self.sign, self.width = np.where(rising, 1.0, -1.0), high - low
        self.log_width = np.log(self.width)

    def _gap(self, u: Array) -> tuple[Array, Array]:
        """The distance from the nearer bound, and the share of the width that is beyond it."""
        odds = np.exp(-np.abs(u - self.log_width))
        below = np.exp(np.minimum(u, self.log_width))
        return np.where(u > self.log_width, self.width * odds, below) / (1 + odds), 1 / (1 + odds)

    def constrain(self, u: Array) -> Array:
        gap = self.sign * self._gap(u)[0]
        return np.where(u > self.log_width, self.cap - gap, self.edge + gap)

    def unconstrain(self, x: Array) -> Array:
        return np.log(np.abs(x - self.edge)) - np.log(np.abs(self.cap - x) / self.width)

    def jacobian(self, u: Array) -> Array:
        gap, share = self._gap(u)
        return self.sign * gap * share

    def log_jacobian(self, u: Array) -> Array:
        return u - 2 * np.logaddexp(0, u - self.log_width)

    def log_jacobian_gradient(self, u: Array) -> Array:
        return -np.tanh((u - self.log_width) / 2)


class NearlyLinear:
    """dx/du = (1 - x / low) (1 - x / high), with x = 0 at u = 0, for bounds far either side of 0.

    It is the log or the logit, shifted and scaled so that x = u until x nears a bound. With
    1 / unit = 1 / high - 1 / low and t = |u| / unit, the solution is

        |x| = unit (1 - exp(-t)) / (ahead + behind exp(-t)),

    where `ahead` is unit / |bound| for the bound on u's side, and `behind` that for the other.
    Nothing forms high - low, which can overflow.
    """

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high = low, high
        least = np.minimum(-low, high)
        self.unit = least / (1 + least / np.maximum(-low, high))
        self.below, self.above = self.unit / -low, self.unit / high

    def _terms(self, u: Array) -> tuple[Array, Array, Array]:
        """t, exp(-t), and the denominator."""
        t = np.abs(u) / self.unit
        decay = np.exp(np.maximum(-t, LEAST_LOG))
        denominator = np.where(
            u > 0, self.above + self.below * decay, self.below + self.above * decay
        )
        return t, decay, denominator

    def constrain(self, u: Array) -> Array:
        t, decay, denominator = self._terms(u)
        # t underflows where the bounds are near the largest float.
        numerator = np.where(t < 1e-17, u, np.sign(u) * self.unit * -np.expm1(-t))
        left = decay / denominator  # the share of the way to the bound that remains
        near_bound = np.where(u > 0, self.high, self.low) * (1 - np.minimum(left, 0.5))
        return np.where(left < 0.5, near_bound, numerator / denominator)

    def unconstrain(self, x: Array) -> Array:
        logit = _log_share_left(x, self.low) - _log_share_left(x, self.high)
        return np.where(np.abs(logit) < 1e-17, x, self.unit * logit)

    def jacobian(self, u: Array) -> Array:
        _, decay, denominator = self._terms(u)
        return decay / denominator / denominator

    def log_jacobian(self, u: Array) -> Array:
        t, _, denominator = self._terms(u)
        return -t - 2 * np.log(denominator)

    def log_jacobian_gradient(self, u: Array) -> Array:
        t, decay, denominator = self._terms(u)
        ahead = np.where(u > 0, self.above, self.below)
        behind = np.where(u > 0, self.below, self.above)
        # Two forms of one difference, of which each cancels where the other does not.
        difference = np.where(
            t < 0.25, behind - ahead + behind * np.expm1(-t), behind * decay - ahead
        )
        return np.where(u > 0, difference, -difference) / denominator / self.unit


def _log_share_left(x: Array, bound: Array) -> Array:
    """log(1 - x / bound), to full precision both near 0 and near the bound."""
    share = x / bound
    close = share > 0.5
    left = np.where(close, bound - np.where(close, x, 0), 1) / np.where(close, bound, 1)
    return np.where(close, np.log(left), np.log1p(-np.minimum(share, 0.5)))
