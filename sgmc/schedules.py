"""Step sizes and temperatures that change with the iteration t, counted from 0 through warm-up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .validation import Array, positive

Schedule = float | Callable[[int], float]


@dataclass(frozen=True)
class PolynomialDecay:
    """The schedule max(floor, a (b + t)^-gamma), of Welling and Teh (2011).

    Their conditions for convergence ask for gamma in (0.5, 1]. A floor keeps the chain mixing, at
    the price of the bias of a constant step of that size.
    """

    a: float
    b: float
    gamma: float
    floor: float = 0.0

    def __post_init__(self) -> None:
        positive("a", self.a)
        positive("b (t starts at 0)", self.b)
        positive("gamma", self.gamma, or_zero=True)
        positive("floor", self.floor, or_zero=True)

    def __call__(self, t: Any) -> Any:
        return np.maximum(self.floor, self.a * (self.b + np.asarray(t, float)) ** -self.gamma)


def check_schedule(name: str, schedule: Any) -> Schedule:
    if callable(schedule):
        return schedule
    return positive(name, schedule, or_zero=name == "temperature")


def evaluate(name: str, schedule: Schedule, first: int, end: int) -> Array:
    """The values for iterations `first` to `end`. A constant gives a single value."""
    if not callable(schedule):
        return np.array([schedule])
    if isinstance(schedule, PolynomialDecay):
        return schedule(np.arange(first, end))
    values = [schedule(t) for t in range(first, end)]
    or_zero = name == "temperature"
    if all(isinstance(value, float) for value in values):
        array = np.array(values)
        if np.isfinite(array).all() and (array >= 0 if or_zero else array > 0).all():
            return array
    return np.array(
        [positive(f"{name}({t})", v, or_zero=or_zero) for t, v in enumerate(values, first)]
    )
