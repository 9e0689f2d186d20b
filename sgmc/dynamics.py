"""Fully specified dynamics at unit mass, and the rows of coefficients that the loops run on."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from . import streams
from .schedules import Schedule, evaluate
from .streams import Stream
from .validation import Array


@dataclass(frozen=True, eq=False)
class Dynamics:
    loop: ClassVar[str]

    step_size: Schedule
    temperature: Schedule
    n_steps: int = 1
    refresh: bool = False
    metropolis: bool = False

    @property
    def width(self) -> int:
        """1, or the dimension if the coefficients differ between coordinates."""
        return 1

    @property
    def varies(self) -> bool:
        """Whether each iteration has coefficients of its own."""
        return callable(self.step_size) or callable(self.temperature)

    def schedules(self, first: int, end: int) -> tuple[Array, Array]:
        """The step sizes and temperatures of some iterations. A constant gives a single value."""
        h = evaluate("step_size", self.step_size, first, end)
        return h, evaluate("temperature", self.temperature, first, end)

    def rows(self, h: Array, T: Array, key: int, first: int, end: int, dtype: type) -> Array:
        """Shaped (iterations, coefficients, width). One row serves all if nothing varies."""
        columns = self.coefficients(h[:, None], T[:, None], key, first, end)
        rows: Array = np.empty((max(map(len, columns)), len(columns), self.width), dtype)
        for place, column in enumerate(columns):
            rows[:, place] = column
        return rows

    def coefficients(self, h: Array, T: Array, key: int, first: int, end: int) -> list[Array]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Langevin(Dynamics):
    """`positive` makes it Riemannian, for a target whose gradient is the drift of that metric:

    x = |x + h g + sqrt(2 h T x) z|
    """

    loop = "langevin"

    positive: bool = False

    def coefficients(self, h: Array, T: Array, key: int, first: int, end: int) -> list[Array]:
        return [h, np.sqrt(2 * h * T)]


@dataclass(frozen=True, eq=False)
class Friction(Dynamics):
    """`friction` and `noise_variance` are numbers, or have a value a coordinate."""

    loop = "friction"

    friction: Any = 1.0
    noise_variance: Any = 0.0
    integrator: str = "baoab"

    @property
    def width(self) -> int:
        return max(np.size(self.friction), np.size(self.noise_variance))

    def coefficients(self, h: Array, T: Array, key: int, first: int, end: int) -> list[Array]:
        """xp, xg, xz, pp, pg, pz, the sd of a redrawn p, and the share of the kick after that."""
        C, V = self.friction, self.noise_variance
        if self.integrator == "euler":
            a, s = 1 - h * C, self._noise_sd(2 * C * T * h, V * h**2, h)
            return [h * a, h * h, h * s, a, h, s, np.sqrt(T), np.ones(1)]
        a = np.exp(-C * h)
        travel = h * (1 + a) / 2
        s = self._noise_sd(-np.expm1(-2 * C * h) * T, V * travel**2, h)
        return [travel, travel * h, h * s / 2, a, a * h, s, np.sqrt(T), np.full(1, 0.5)]

    def _noise_sd(self, wanted: Array, from_gradient: Array, h: Array) -> Array:
        short = from_gradient > wanted * (1 + 1e-12)
        if short.any():
            step = np.broadcast_to(h, short.shape)[short][0]
            raise ValueError(
                f"friction is too low for noise_variance at step_size {step:g}: friction times "
                "temperature must be at least noise_variance * step_size / 2 (a little more for "
                "BAOAB). Raise friction, or lower step_size."
            )
        return np.sqrt(np.maximum(wanted - from_gradient, 0))


@dataclass(frozen=True, eq=False)
class Leapfrog(Dynamics):
    """`jitter` names what varies at random, so that no trajectory length can resonate.

    "n_steps" is uniform from a third of n_steps to all of it, and "step_size" is uniform within
    30%. All chains share the value, so a tile of them stays in step.
    """

    loop = "leapfrog"

    jitter: str | None = None

    @property
    def varies(self) -> bool:
        return bool(self.jitter) or super().varies

    def coefficients(self, h: Array, T: Array, key: int, first: int, end: int) -> list[Array]:
        length: Array = np.full(1, self.n_steps)
        if self.jitter:
            uniform = streams.uniforms(key, Stream.JITTER, 0, np.arange(first, end))[:, None]
            if self.jitter == "n_steps":
                length = np.maximum(1, np.rint((1 + 2 * uniform) / 3 * self.n_steps))
            else:
                h = h * (0.7 + 0.6 * uniform)
        return [h, np.sqrt(T), T, length]
