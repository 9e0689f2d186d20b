"""The change of variables between bounded parameters and the unconstrained ones that move."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, TypeVar

import numpy as np

from .transforms import CappedLog, Log, Logit, NearlyLinear, Transform
from .validation import Array

# A log or a logit of the distance from bounds beyond this would lose the digits of a value near 0.
FAR = 1000.0
# So would a logit, for a value near one bound, if the other were this many times as large.
WIDE = 2.0**24

Holder = TypeVar("Holder")


class Bounds:
    """Each bounded coordinate has the transform that keeps its precision. See transforms.py."""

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
        kinds: list[tuple[Callable[[Array, Array], Transform], Array]] = [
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
            start[at] = np.where(
                at_zero, transform.unconstrain(np.where(at_zero, 0, inside)), chosen
            )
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

    def moved(self, move: Callable[[Array], Array]) -> "Bounds":
        """A copy whose arrays have been moved, as to a GPU."""
        twin = _with_arrays_moved(self, move)
        twin.parts = [(move(at), _with_arrays_moved(part, move)) for at, part in self.parts]
        return twin


def _with_arrays_moved(holder: Holder, move: Callable[[Array], Array]) -> Holder:
    twin = copy(holder)
    for name, value in vars(holder).items():
        if isinstance(value, np.ndarray):
            setattr(twin, name, move(value))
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
