"""The change of variables between bounded parameters x and the unconstrained u that samplers move.

A transform is made from arrays of lower and upper bounds, and works elementwise on the last axis.
Its Jacobian is dx/du, and its log Jacobian is the log of the size of that, less a constant.
src_c/include/bounds.h has the same transforms in C.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from .device import to_device
from .validation import Array

# A log or a logit of the distance from bounds beyond this would lose the digits of a value near 0.
FAR = 1000.0
# So would a logit, for a value near one bound, if the other were this many times as large.
WIDE = 2.0**24
# As the compiled exp does, so that a side which is open stays finite.
LEAST_LOG = -708.0


class Bounds:
    """Each bounded coordinate has the transform that keeps its precision."""

    def __init__(self, bounds: Any, names: Sequence[str]) -> None:
        try:
            pairs = [(None, None) if pair is None else pair for pair in bounds]
            low, high = zip(*pairs, strict=True)
            self.low = np.array([-np.inf if side is None else float(side) for side in low])
            self.high = np.array([np.inf if side is None else float(side) for side in high])
        except (TypeError, ValueError):
            pairs = []
        if len(pairs) != len(names):
            raise ValueError(
                f"bounds must hold a (low, high) pair for each of the {len(names)} coordinates, "
                "as in [(0, None)] * dim, or be a dict of pairs by name. None is an open side."
            )
        self.names = names
        for j in np.flatnonzero(~(self.low < self.high)).tolist():
            raise ValueError(f"The bounds of {names[j]} must have low < high, not {pairs[j]}.")
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        self.least = np.where(below, np.nextafter(self.low, np.inf), -np.inf)
        self.most = np.where(above, np.nextafter(self.high, -np.inf), np.inf)
        far, wide = _far_and_wide(self.low, self.high)
        # The coordinates that move as a log or as a logit.
        self.logarithmic = np.flatnonzero((below | above) & ~far)
        self.has_far_side = bool((far | wide).any())
        kinds: list[tuple[type[Transform], Array]] = [
            (Log, (below ^ above) & ~far),
            (Logit, below & above & ~far & ~wide),
            (CappedLog, wide),
            (NearlyLinear, far),
        ]
        self.parts: list[tuple[Array, Transform]] = [
            (at, kind(self.low[at], self.high[at]))
            for kind, chosen in kinds
            if len(at := np.flatnonzero(chosen))
        ]

    def is_bounded(self, j: int) -> bool:
        return bool(np.isfinite(self.low[j]) or np.isfinite(self.high[j]))

    def boxed(self) -> Array:
        """Whether each coordinate has two bounds."""
        return np.isfinite(self.low) & np.isfinite(self.high)

    def constrain(self, u: Array) -> Array:
        x = u.astype(float)
        for at, transform in self.parts:
            x[..., at] = transform.constrain(x[..., at])
        # Far out, rounding would reach the bound itself, where a function may well raise.
        return np.minimum(np.maximum(x, self.least), self.most)

    def unconstrain(self, x: Array) -> Array:
        u = np.clip(x, self.least, self.most)
        for at, transform in self.parts:
            u[..., at] = transform.unconstrain(u[..., at])
        return u

    def start(self) -> Array:
        """An unconstrained point. A distant bound says nothing of where the mass is, so a parameter
        starts at 0 if that is well inside, midway between bounds of like size, and otherwise 1
        from the bound that is nearer to 0."""
        start = np.zeros(len(self.low))
        for at, transform in self.parts:
            low, high = self.low[at], self.high[at]
            at_zero, chosen = (low < -1) & (high > 1), np.zeros(len(at))
            if isinstance(transform, Logit):
                near, far = np.sort(np.abs([low, high]), axis=0)
                lopsided = (far > FAR) & (far / 100 > near)
                chosen = np.where(lopsided, -np.sign(low + high) * np.log(high - low), 0)
            inside = np.clip(transform.constrain(chosen), self.least[at], self.most[at])
            zero = transform.unconstrain(np.where(at_zero, 0, inside))
            start[at] = np.where(at_zero, zero, chosen)
        return start

    def reach(self) -> Array:
        """For coordinates that move in their own units, a size beyond which all is at a bound."""
        reach = np.zeros(len(self.low))
        for at, transform in self.parts:
            if isinstance(transform, NearlyLinear):
                # Beyond 1e150 no variance can be formed.
                reach[at] = 1e3 * np.minimum(transform.unit, 1e147)
        return reach

    def check_inside(self, name: str, x: Array) -> None:
        for *at, j in np.argwhere((x <= self.low) | (x >= self.high))[:1]:
            raise ValueError(
                f"{name} has {self.names[j]} = {x[(*at, j)]:g}, which must lie strictly between "
                f"{self.low[j]:g} and {self.high[j]:g}."
            )

    def jacobian(self, u: Array) -> Array:
        """dx/du, for each coordinate."""
        jacobian = np.ones_like(u, float)
        for at, transform in self.parts:
            jacobian[..., at] = transform.jacobian(u[..., at])
        return jacobian

    def unconstrained_gradient(self, u: Array, gradient: Array) -> Array:
        """The gradient of a log density in x, as that of the log density of u."""
        return gradient * self.jacobian(u) + self.log_jacobian_gradient(u)

    def log_jacobian(self, u: Array) -> Array:
        """The log of |dx/du|, less a constant."""
        total = np.zeros_like(u[..., 0])
        for at, transform in self.parts:
            total = total + transform.log_jacobian(u[..., at]).sum(-1)
        return total

    def log_jacobian_gradient(self, u: Array) -> Array:
        gradient = np.zeros_like(u, float)
        for at, transform in self.parts:
            gradient[..., at] = transform.log_jacobian_gradient(u[..., at])
        return gradient

    def on_device(self) -> "Bounds":
        """A copy whose arrays are on the GPU."""
        twin = copy(self)
        twin.parts = [(to_device(at), copy(transform)) for at, transform in self.parts]
        for holder in (twin, *(transform for _, transform in twin.parts)):
            arrays = {k: v for k, v in vars(holder).items() if isinstance(v, np.ndarray)}
            vars(holder).update({name: to_device(array) for name, array in arrays.items()})
        return twin


@np.errstate(over="ignore")
def _far_and_wide(low: Array, high: Array) -> tuple[Array, Array]:
    """Which coordinates have only far bounds, and which have a near one and a far one.

    The tests are made in float32, as in bounds.h, so that every dtype picks the same transform.
    """
    below, above = np.isfinite(low), np.isfinite(high)
    low, high = low.astype(np.float32), high.astype(np.float32)
    far = (below | above) & (low < -FAR) & (high > FAR)
    nearer, further = np.minimum(abs(low), abs(high)), np.maximum(abs(low), abs(high))
    return far, below & above & ~far & (further / WIDE > np.maximum(nearer, 1))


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

    def _sides(self, u: Array) -> tuple[Array, Array]:
        """`ahead` and `behind`."""
        return np.where(u > 0, self.above, self.below), np.where(u > 0, self.below, self.above)

    def _terms(self, u: Array) -> tuple[Array, Array, Array]:
        """t, exp(-t), and the denominator."""
        t = np.abs(u) / self.unit
        decay = np.exp(np.maximum(-t, LEAST_LOG))
        ahead, behind = self._sides(u)
        return t, decay, ahead + behind * decay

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
        ahead, behind = self._sides(u)
        # Two forms of one difference, of which each cancels where the other does not.
        for_small_t = behind - ahead + behind * np.expm1(-t)
        difference = np.where(t < 0.25, for_small_t, behind * decay - ahead)
        return np.where(u > 0, difference, -difference) / denominator / self.unit


Transform = Log | Logit | CappedLog | NearlyLinear


def _log_share_left(x: Array, bound: Array) -> Array:
    """log(1 - x / bound), to full precision both near 0 and near the bound."""
    share = x / bound
    close = share > 0.5
    left = np.where(close, bound - np.where(close, x, 0), 1) / np.where(close, bound, 1)
    return np.where(close, np.log(left), np.log1p(-np.minimum(share, 0.5)))
