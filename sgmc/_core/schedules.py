"""Step sizes and temperatures that change with the iteration t, counted from 0 through warm-up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .validation import Array, positive, whole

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


@dataclass(frozen=True)
class Cyclical:
    """A step size that falls from `step_size` to 0 along half a cosine, every `period` iterations.

    The first share `exploration` of each cycle runs at temperature 0 and keeps no draws. Its long
    steps throw the chain to another mode, which the rest of the cycle samples (Zhang, Li, Zhang,
    Chen and Wilson, 2020). That finds modes, but does not give them their right weights.
    """

    step_size: float
    period: int
    exploration: float = 0.25

    def __post_init__(self) -> None:
        object.__setattr__(self, "step_size", positive("step_size", self.step_size))
        object.__setattr__(self, "period", whole("period", self.period, 2))
        if positive("exploration", self.exploration, or_zero=True) >= 1:
            raise ValueError(f"exploration must be a share below 1, not {self.exploration}.")

    def __call__(self, t: Any) -> Any:
        return self.step_size * np.cos(np.pi / 2 * (np.asarray(t) % self.period) / self.period) ** 2


def exploring(cycle: Cyclical) -> int:
    """How many iterations at the start of each period keep no draw."""
    return min(cycle.period - 1, round(cycle.exploration * cycle.period))


def check_schedule(name: str, schedule: object) -> Schedule:
    if name == "temperature" and isinstance(schedule, Cyclical):
        raise ValueError("Cyclical is a schedule for step_size, not for temperature.")
    if callable(schedule) and not isinstance(schedule, type):
        return schedule
    return positive(name, schedule, or_zero=name == "temperature")


def is_user_function(schedule: Schedule) -> bool:
    """Whether it is the caller's own function, as a subclass of a schedule may be."""
    return callable(schedule) and type(schedule) not in (PolynomialDecay, Cyclical)


def value_at(name: str, schedule: Schedule, t: int = 0) -> float:
    return float(evaluate(name, schedule, t, t + 1)[0])


def evaluate(name: str, schedule: Schedule, first: int, end: int) -> Array:
    """The values for iterations `first` to `end`. A constant gives a single value."""
    if not callable(schedule):
        return np.array([schedule])
    if not is_user_function(schedule):
        return np.asarray(schedule(np.arange(first, end)))  # type: ignore[arg-type]
    values = [schedule(t) for t in range(first, end)]
    or_zero = name == "temperature"
    # Checking each value on its own is slow, and is needed only to name one that is at fault.
    if all(isinstance(value, float) for value in values):
        array = np.array(values)
        if np.isfinite(array).all() and (array >= 0 if or_zero else array > 0).all():
            return array
    checked = [positive(f"{name}({t})", v, or_zero=or_zero) for t, v in enumerate(values, first)]
    return np.array(checked)
