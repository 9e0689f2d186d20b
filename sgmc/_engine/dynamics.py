"""Fully specified dynamics at unit mass, and the rows of coefficients that the loops run on."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import ClassVar

import numpy as np

from sgmc._core import Array, RMSprop, Schedule, Stream, streams
from sgmc._core.schedules import Cyclical, evaluate, exploring

from .integrators import INTEGRATORS, Coefficient

# By name, a value for each of some iterations, or a single value if it never changes. Those that a
# loop has recorded are instead shaped (chains, draws).
Statistics = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`jitter` names what varies at random, so that no trajectory length can resonate.

    "n_steps" is uniform from a third of n_steps to all of it, and "step_size" is uniform within
    30%. All chains share the value, so a tile of them stays in step.

    `memory` is where each chain's RMSprop mean squares start, or its thermostat.
    """

    loop: ClassVar[str]
    # What a trace keeps for each draw. `statistics` gives the values.
    per_draw: ClassVar[tuple[str, ...]] = ("step_size", "temperature")
    # What the loop records of each chain's draw, with its dtype. It writes them after the draw.
    recorded: ClassVar[Mapping[str, type]] = MappingProxyType({})
    # What a loop with a Metropolis test adds up for each chain, in the order of the columns.
    tallied: ClassVar[tuple[str, ...]] = ("probability", "acceptance", "blown_up")
    # The state says all about a chain at each multiple of this. In between, a loop must replay.
    renewal = 1

    step_size: Schedule
    temperature: Schedule
    _: KW_ONLY
    n_steps: int = 1
    refresh: bool = False
    metropolis: bool = False
    jitter: str | None = None
    rmsprop: RMSprop | None = None
    memory: Coefficient = 1.0

    @property
    def width(self) -> int:
        """1, or the dimension if the coefficients differ between coordinates."""
        return 1

    @property
    def gradients(self) -> int:
        """How many gradient numbers an iteration takes from the random streams."""
        return self.n_steps + (self.loop == "leapfrog")

    def length(self, uniform: Array) -> Coefficient:
        """Of each iteration's trajectory."""
        if self.jitter != "n_steps":
            return self.n_steps
        return np.maximum(1, np.rint((1 + 2 * uniform) / 3 * self.n_steps))

    @property
    def mean_steps(self) -> float:
        return self.n_steps * (2 / 3 if self.jitter == "n_steps" else 1)

    def reported(self) -> dict[str, object]:
        """For a trace's settings: what tuning chose that is no setting of the sampler."""
        return {"jitter": self.jitter}

    def memory_size(self, dim: int) -> int:
        """How many numbers a chain adapts as it goes."""
        return dim if self.rmsprop else 0

    def learning_rate(self, warming_up: bool) -> float:
        """The weight of a new gradient in RMSprop's mean squares."""
        rmsprop = self.rmsprop
        return 1 - rmsprop.decay if rmsprop and (warming_up or not rmsprop.freeze) else 0.0

    @property
    def scheduled(self) -> bool:
        return callable(self.step_size) or callable(self.temperature)

    @property
    def varies(self) -> bool:
        """Whether each iteration has coefficients of its own."""
        return self.scheduled or bool(self.jitter)

    def statistics(self, first: int, end: int) -> Statistics:
        h = evaluate("step_size", self.step_size, first, end)
        T = evaluate("temperature", self.temperature, first, end)
        if isinstance(self.step_size, Cyclical):
            T = T * (np.arange(first, end) % self.step_size.period >= exploring(self.step_size))
        return {"step_size": h, "temperature": T}

    def rows(
        self, key: int, first: int, end: int, dtype: type, known: Statistics | None = None
    ) -> Array:
        """Shaped (iterations, coefficients, width). One row serves all if nothing varies.

        Statistics that are `known` save asking the caller's schedules twice.
        """
        known = known or self.statistics(first, end)
        h, T, uniform = known["step_size"][:, None], known["temperature"][:, None], np.ones((1, 1))
        if self.jitter:
            uniform = streams.uniforms(key, Stream.JITTER, 0, np.arange(first, end))[:, None]
        if self.jitter == "step_size":
            h = h * (0.7 + 0.6 * uniform)
        columns = self.coefficients(h, T, uniform)
        rows: Array = np.empty((max(len(h), len(T), len(uniform)), len(columns), self.width), dtype)
        for place, column in enumerate(columns):
            rows[:, place] = column
        return rows

    def coefficients(self, h: Array, T: Array, uniform: Array) -> list[Coefficient]:
        """`uniform` is each iteration's random number, if there is jitter."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Langevin(Dynamics):
    """`positive` makes it Riemannian, for a target whose gradient is the drift of that metric:

        x += h g + sqrt(2 h T max(x, 0)) z

    The target reads a negative x as 0. Reflecting it instead would add mass at every crossing,
    and makes the mean of a Gamma(0.01) over ten times too large at any step of use.

    `fisher` makes it Fisher scoring: it holds each coordinate's variance of g, over 2T.
    """

    loop = "langevin"

    positive: bool = False
    fisher: Array | None = None

    @property
    def width(self) -> int:
        return 1 if self.fisher is None else len(self.fisher)

    def coefficients(self, h: Array, T: Array, uniform: Array) -> list[Coefficient]:
        """The factors of g and of z."""
        if self.fisher is None:
            return [h, np.sqrt(2 * h * T)]
        shrink = 1 / (1 + h * self.fisher)
        return [shrink * h, shrink * np.sqrt(2 * h * T)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Friction(Dynamics):
    """`friction` and `noise_variance` are numbers, or have a value a coordinate.

    A `thermostat` replaces BAOAB's damping, though not its noise, by that of each chain's memory.
    """

    loop = "friction"

    friction: Coefficient = 1.0
    noise_variance: Coefficient = 0.0
    integrator: str = "baoab"
    thermostat: bool = False

    @property
    def width(self) -> int:
        return np.broadcast(self.friction, self.noise_variance).size

    def memory_size(self, dim: int) -> int:
        return 1 if self.thermostat else super().memory_size(dim)

    @property
    def moves(self) -> int:
        return INTEGRATORS[self.integrator].length

    @property
    def kicked(self) -> int:
        return INTEGRATORS[self.integrator].kicked

    def coefficients(self, h: Array, T: Array, uniform: Array) -> list[Coefficient]:
        """The sd of a redrawn p, the share of the kick after that, h, T, and then the moves."""
        integrator = INTEGRATORS[self.integrator]
        moves = integrator.moves(h, T, self.friction, self.noise_variance)
        return [np.sqrt(T), integrator.first_kick, h, T, *(c for move in moves for c in move)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Leapfrog(Dynamics):
    """With `langevin_step`, the step size is that of the Langevin update that one step equals."""

    loop = "leapfrog"

    langevin_step: bool = False

    def coefficients(self, h: Array, T: Array, uniform: Array) -> list[Coefficient]:
        """The step, the sd of p, T and the length."""
        return [np.sqrt(2 * h) if self.langevin_step else h, np.sqrt(T), T, self.length(uniform)]


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitLeapfrog(Dynamics):
    """HMC whose trajectory is tried again with half the step, up to `splits` times, until the
    energy varies by at most `tolerance` along it. backends/numpy_nuts.py states it. A step is

        p += kick g + kick_by_x x;   x += drift p;   p += kick g + kick_by_x x

    If it `rotates`, it follows the standard normal's orbit exactly, and is kicked only by g + x,
    the part of the gradient that is not that density's (Shahbaba, Lan, Johnson and Neal, 2014).
    Far from that normal, a long rotation is never accepted unless it can be split.

    Of the tallies, "probability" is the acceptance that there would have been with no splitting.
    """

    loop = "split"
    tallied: ClassVar[tuple[str, ...]] = (*Dynamics.tallied, "gradients", "split")

    rotates: bool = False
    splits: int = 0
    tolerance: float = 1.0

    def coefficients(self, h: Array, T: Array, uniform: Array) -> list[Coefficient]:
        steps = (self._step(h / 2**split) for split in range(self.splits + 1))
        return [T, self.tolerance, self.length(uniform), *(c for step in steps for c in step)]

    def _step(self, h: Array) -> tuple[Array, Array, Array]:
        """drift, kick and kick_by_x. A rotation is itself a kick, a drift and a kick."""
        return (np.sin(h), h / 2, h / 2 - np.tan(h / 2)) if self.rotates else (h, h / 2, 0 * h)

    def reported(self) -> dict[str, object]:
        chosen = {"integrator": self.rotates and "rotation", "splits": self.splits}
        return super().reported() | {name: value for name, value in chosen.items() if value}


@dataclass(frozen=True, eq=False, kw_only=True)
class NoUTurn(SplitLeapfrog):
    """Each step is split on its own. `n_steps` is only a guess at a trajectory's gradients."""

    loop = "nuts"
    tallied = (*SplitLeapfrog.tallied, "too_deep")
    recorded = MappingProxyType(
        {
            "diverging": np.bool_,
            "energy": np.float64,
            "tree_depth": np.int32,
            "n_steps": np.int32,
            "acceptance_rate": np.float32,
        }
    )

    max_depth: int = 10

    def length(self, uniform: Array) -> Coefficient:
        return 1


# The random blocks of a trajectory's leaves are numbered within 32 bits.
MOST_DEPTH = 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Subsampled(Dynamics):
    """Proposals u' = keep u + spread z, for the test that metropolis.py states.

    They preserve the standard normal, with `step_size` as their spread. The tails of a posterior
    that is wider than that would trap them, so a share `walking` are instead a random walk of
    spread `walk`. `total_bound` is the sum of the rows' bounds, which hold within any `radius`.
    """

    loop = "subsampled"
    tallied = ("probability", "acceptance", "rows")

    total_bound: float = 0.0
    walking: float = 0.0
    walk: float = 0.0
    radius: float | None = None

    def coefficients(self, h: Array, T: Array, uniform: Array) -> list[Coefficient]:
        """keep, spread, the factor of |u'|^2 - |u|^2 in the log proposal ratio, the bound, and the
        radius or 0."""
        walks = uniform < self.walking
        keep, spread = np.where(walks, 1, np.sqrt(1 - h * h)), np.where(walks, self.walk, h)
        return [keep, spread, ~walks / 2, self.total_bound, self.radius or 0.0]


class OwnDynamics(Dynamics):
    """Those that a model defines and runs. A stored run has them under the name of their `loop`."""

    # The fields that they add, all whole numbers from 1. These are stored names, and must stay.
    stored_counts: ClassVar[tuple[str, ...]]
