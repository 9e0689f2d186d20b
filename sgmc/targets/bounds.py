"""The change of variables between bounded parameters and the free ones that samplers move."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..validation import Array


class Bounds:
    """x = edge +- exp(u) beside one bound, and a scaled logistic of u between two."""

    def __init__(self, bounds: Sequence[Any], names: Sequence[str]) -> None:
        if len(bounds) != len(names) or any(np.shape(pair) != (2,) for pair in bounds):
            raise ValueError(
                f"bounds must hold a (low, high) pair for each of the {len(names)} coordinates, "
                "with None for an open side."
            )
        self.names = names
        self.low = np.array([-np.inf if low is None else low for low, _ in bounds], float)
        self.high = np.array([np.inf if high is None else high for _, high in bounds], float)
        for j in np.flatnonzero(~(self.low < self.high)).tolist():
            raise ValueError(f"The bounds of {names[j]} must have low < high, not {bounds[j]}.")
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        self.one, self.two = np.flatnonzero(below ^ above), np.flatnonzero(below & above)
        self.edge = np.where(below, self.low, self.high)[self.one]
        self.sign = np.where(below, 1.0, -1.0)[self.one]
        self.width = (self.high - self.low)[self.two]

    def constrain(self, u: Array) -> Array:
        x = u.astype(float)
        x[..., self.one] = self.edge + self.sign * np.exp(x[..., self.one])
        x[..., self.two] = self.low[self.two] + self.width / (1 + np.exp(-x[..., self.two]))
        return x

    def unconstrain(self, x: Array) -> Array:
        u = np.clip(x, np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf))
        u[..., self.one] = np.log(self.sign * (u[..., self.one] - self.edge))
        inner = u[..., self.two]
        u[..., self.two] = np.log(inner - self.low[self.two]) - np.log(self.high[self.two] - inner)
        return u

    def check_inside(self, name: str, x: Array) -> None:
        for *at, j in np.argwhere((x <= self.low) | (x >= self.high))[:1]:
            raise ValueError(
                f"{name} has {self.names[j]} = {x[(*at, j)]:g}, which must lie strictly between "
                f"{self.low[j]:g} and {self.high[j]:g}."
            )

    def slope(self, u: Array) -> Array:
        """dx/du."""
        slope = np.ones_like(u, float)
        slope[..., self.one] = self.sign * np.exp(u[..., self.one])
        slope[..., self.two] = self.width / (2 + 2 * np.cosh(u[..., self.two]))
        return slope

    def log_jacobian(self, u: Array) -> Array:
        """The log of |dx/du|, less a constant."""
        inner = np.abs(u[..., self.two])
        return u[..., self.one].sum(-1) - (inner + 2 * np.log1p(np.exp(-inner))).sum(-1)

    def log_jacobian_gradient(self, u: Array) -> Array:
        gradient = np.zeros_like(u, float)
        gradient[..., self.one] = 1
        gradient[..., self.two] = -np.tanh(u[..., self.two] / 2)
        return gradient
