"""The change of variables between bounded parameters and the free ones that samplers move."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..validation import Array
from .parameters import Shapes, check_keys


class Bounds:
    """x = edge +- exp(u) beside one bound, and a scaled logistic of u between two."""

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
        self.one, self.two = np.flatnonzero(below ^ above), np.flatnonzero(below & above)
        self.edge = np.where(below, self.low, self.high)[self.one]
        self.sign = np.where(below, 1.0, -1.0)[self.one]
        self.width = (self.high - self.low)[self.two]
        self.least = np.where(below, np.nextafter(self.low, np.inf), -np.inf)
        self.most = np.where(above, np.nextafter(self.high, -np.inf), np.inf)

    def constrain(self, u: Array) -> Array:
        x = u.astype(float)
        if len(self.one):
            x[..., self.one] = self.edge + self.sign * np.exp(x[..., self.one])
        if len(self.two):
            x[..., self.two] = self.low[self.two] + self.width / (1 + np.exp(-x[..., self.two]))
        # Far out, rounding would reach the bound itself, where a function may well raise.
        return np.minimum(np.maximum(x, self.least), self.most)

    def unconstrain(self, x: Array) -> Array:
        u = np.clip(x, self.least, self.most)
        u[..., self.one] = np.log(self.sign * (u[..., self.one] - self.edge))
        inner = u[..., self.two]
        u[..., self.two] = np.log(inner - self.low[self.two]) - np.log(self.high[self.two] - inner)
        return u

    def start(self) -> Array:
        """In free coordinates. A distant bound says nothing of where the mass is, so a parameter
        starts at 0 if that is well inside, and otherwise 1 from its bound or midway between two."""
        roomy = (self.low < -1) & (self.high > 1)
        plain = self.constrain(np.zeros(len(roomy)))
        return np.where(roomy, self.unconstrain(np.where(roomy, 0, plain)), 0)

    def check_inside(self, name: str, x: Array) -> None:
        for *at, j in np.argwhere((x <= self.low) | (x >= self.high))[:1]:
            raise ValueError(
                f"{name} has {self.names[j]} = {x[(*at, j)]:g}, which must lie strictly between "
                f"{self.low[j]:g} and {self.high[j]:g}."
            )

    def slope(self, u: Array) -> Array:
        """dx/du."""
        slope = np.ones_like(u, float)
        if len(self.one):
            slope[..., self.one] = self.sign * np.exp(u[..., self.one])
        if len(self.two):
            slope[..., self.two] = self.width / (2 + 2 * np.cosh(u[..., self.two]))
        return slope

    def pull(self, u: Array, gradient: Array) -> Array:
        """The gradient of a log density in x, as that of the log density of u."""
        return gradient * self.slope(u) + self.log_jacobian_gradient(u)

    def log_jacobian(self, u: Array) -> Array:
        """The log of |dx/du|, less a constant."""
        total = u[..., self.one].sum(-1)
        if len(self.two):
            inner = np.abs(u[..., self.two])
            total = total - (inner + 2 * np.log1p(np.exp(-inner))).sum(-1)
        return total

    def log_jacobian_gradient(self, u: Array) -> Array:
        gradient = np.zeros_like(u, float)
        gradient[..., self.one] = 1
        if len(self.two):
            gradient[..., self.two] = -np.tanh(u[..., self.two] / 2)
        return gradient


def by_coordinate(bounds: Mapping[str, Any], shapes: Shapes) -> list[tuple[Any, Any]]:
    """Pairs by name as a pair for each coordinate. A side may be an array of the name's shape."""
    check_keys("bounds", bounds, shapes, complete=False)
    pairs: list[tuple[Any, Any]] = []
    for name, shape in shapes.items():
        try:
            sides = bounds.get(name, (None, None))
            low, high = (np.broadcast_to(side, shape).ravel().tolist() for side in sides)
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds[{name!r}] must be a (low, high) pair, with None for an open side. A side "
                f"is one number, or an array shaped {shape}."
            ) from None
        pairs += zip(low, high, strict=True)
    return pairs


def read_bounds(bounds: Any, names: Sequence[str], shapes: Shapes | None = None) -> Bounds | None:
    if isinstance(bounds, Mapping):
        bounds = by_coordinate(bounds, shapes or dict.fromkeys(names, ()))
    return None if bounds is None else Bounds(bounds, names)
