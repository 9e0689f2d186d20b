"""Short trial runs, and the metric learned from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple

import numpy as np

from sgmc._core import Array, Batches, DivergenceError, Metric, Minibatch, streams
from sgmc._core.metric import limit_in
from sgmc._engine import Backend, Draws, Dynamics, Jump, Langevin, Plan, driver
from sgmc._engine.backends.cpu import CpuBackend

from .abilities import HasKnownModes, HasLaplace
from .curvature import LaplaceFit
from .guarded import Guarded
from .metric_fit import refit
from .mixing import mixing
from .probe import probe_metric
from .starts import find_mass
from .walls import NO_WALLS, Walls

MOST_THINNING = 10
# Chains start this many sds apart, so that R-hat means something.
SPREAD = 0.5


class RunawayError(ValueError):
    """Tuning found no way to keep the chains from infinity."""


@dataclass(frozen=True, eq=False)
class PilotState:
    """What adaptation has learned so far: where the pilot's few chains are, and how they move.

    A tuner must end in `fixed_metric`, if there is one. `inverse_mass` is that of the caller's
    mass along each of its axes. With `free_batch`, the size of the batches may be changed. A
    metric's cost is weighed against `gradient_work`, the work of a gradient on all the data.
    Without `one_mode`, the dynamics must serve the whole density, and are not fitted to its shape.
    """

    position: Array
    metric: Metric
    temperature: float
    batches: Batches | None = None
    jumps: tuple[Jump, ...] = ()
    fixed_metric: Metric | None = None
    inverse_mass: Array | float = 1.0
    free_batch: bool = False
    gradient_work: float = math.inf
    one_mode: bool = True

    def fixed(self) -> "PilotState":
        return replace(self, metric=self.fixed_metric or self.metric)

    @property
    def window(self) -> int:
        """Draws a chain that are enough for a dense metric, where that is affordable."""
        chains, dim = self.position.shape
        return min(100, max(50, math.ceil(6 * dim / chains)))


class Trial(NamedTuple):
    """If it `diverged`, the state is as it was before. `rates` are the mean tallies, by name."""

    state: PilotState
    draws: Array
    rates: dict[str, float]
    diverged: bool


@dataclass(frozen=True, eq=False)
class Pilot:
    """Runs trials for a tuner, each on a key of its own that is derived from the run's `key`.

    `minibatch` is the caller's. `starts` are those of the run's chains, and `has_init` says whether
    the caller gave them. `temperature` is that of the replica whose draws are kept.
    """

    backend: Backend
    key: int
    limit: Array
    temperature: float
    fit: LaplaceFit | None
    minibatch: Minibatch | int | None
    starts: Array
    has_init: bool
    _trials: Iterator[int] = field(default_factory=lambda: count(2))

    @property
    def dim(self) -> int:
        return self.backend.density.dim

    @cached_property
    def rng(self) -> "np.random.Generator":
        return np.random.default_rng(streams.derive(self.key, 1))

    @cached_property
    def walls(self) -> Walls:
        density = self.backend.density
        if self.fit and isinstance(density, HasLaplace):
            return density.walls(self.fit.metric, self.temperature, self.backend.map)
        return NO_WALLS

    @cached_property
    def guarded(self) -> Guarded:
        """The density for a search, with its gradients by compiled code where that is all of it."""
        backend, density = self.backend, self.backend.density
        is_compiled = isinstance(backend, CpuBackend) and not backend.calls_python
        if not is_compiled or density.gradient_noise or backend.dtype is not np.float64:
            return Guarded(density)
        return Guarded(density, partial(backend.gradients, Plan(Langevin(1.0, 1.0), 0, self.limit)))

    def begin(self, starts: Array) -> PilotState:
        """As many chains about the mode, or with none, where climbs from these starts end."""
        density = self.backend.density
        work = density.work(None)
        if not (self.fit and isinstance(density, HasLaplace)):
            if self.minibatch is None:
                points, T = starts if self.has_init else starts[:1], self.temperature
                position, metric = find_mass(self.guarded, points, T, self.limit, self.rng)
                starts = np.resize(position, starts.shape)
            else:
                metric = probe_metric(density, starts[0], work)
            several = isinstance(density, HasKnownModes) and density.mode_count > 1
            state = PilotState(starts, metric, self.temperature, gradient_work=work)
            return self.scatter(replace(state, one_mode=not several))
        metric = self.fit.metric
        moves = metric.forward(SPREAD * self.rng.normal(size=starts.shape))
        sound = density.falls(metric, moves, self.backend.map) < 10 + self.dim
        position = np.where(sound[:, None], metric.centre + moves, metric.centre)
        return PilotState(position, metric, self.temperature, gradient_work=work)

    def scatter(self, state: PilotState) -> PilotState:
        """Move the chains apart, wherever the density allows."""
        density, position = self.backend.density, state.position
        moved = position + state.metric.forward(SPREAD * self.rng.normal(size=position.shape))
        sound = np.all(np.isfinite(density.gradient(moved)), axis=1)
        if density.has_log_density:
            sound &= density.log_density(position) - density.log_density(moved) < 10 + self.dim
        return replace(state, position=np.where(sound[:, None], moved, position))

    def plan(self, state: PilotState, dynamics: Dynamics, key: int | None = None) -> Plan:
        limit = np.maximum(limit_in(state.metric, self.limit), 1e6)
        key = streams.derive(self.key, next(self._trials)) if key is None else key
        return Plan(dynamics, key, limit, state.batches, state.metric, jumps=state.jumps)

    def work(self, state: PilotState, dynamics: Dynamics) -> float:
        return self.backend.work(self.plan(state, dynamics))

    def run(
        self,
        state: PilotState,
        dynamics: Dynamics,
        draws: int,
        *,
        thin: int = 1,
        warmup: int = 0,
        leap: float = np.inf,
    ) -> Trial:
        """A move of over `leap` between draws, in the metric, counts as a divergence.

        An unstable step may throw a chain far out on a flat tail, where it stays within its limits
        and takes for ever to come back.
        """
        position = state.position
        kept = Draws(len(position), draws, self.dim, self.backend.dtype)
        run = driver.run(self.backend, self.plan(state, dynamics), position, kept, warmup, thin)
        diverged = isinstance(run.error, DivergenceError)
        if run.error and not diverged:
            raise run.error
        if not diverged and leap < np.inf:
            moves = np.diff(kept.values, axis=1, prepend=position[:, None])
            diverged = np.abs(state.metric.inverse(moves)).max() > leap
        if not diverged:
            state = replace(state, position=kept.values[:, -1].astype(float))
        rates = dict(zip(dynamics.tallied, run.checkpoint.rates(warmup).mean(axis=0), strict=True))
        return Trial(state, kept.values, rates, diverged)

    def ease_in(self, state: PilotState, dynamics: Dynamics, stride: int) -> Array:
        """Bring chains in from `starts` on a growing step. One tuned for the bulk of the density
        may be unstable, or never accepted, far out in its tails."""
        assert isinstance(dynamics.step_size, float)
        state = replace(state, position=self.starts)
        for share in np.geomspace(1e-3, 1, 10):
            step_size = share * dynamics.step_size
            gentle = replace(dynamics, step_size=step_size, temperature=state.temperature)
            state = self.run(state, gentle, 1, thin=20 * stride).state
        return state.position

    def gradients(self, state: PilotState, points: Array) -> Array:
        """Estimates in the metric, at points of the target's coordinates of any leading shape."""
        u = state.metric.from_target(points.reshape(-1, self.dim))
        plan = self.plan(state, Langevin(1.0, 1.0))
        return self.backend.gradients(plan, u).reshape(points.shape).astype(float)

    def thinning(self, state: PilotState, draws: Array) -> float:
        """How much further apart than these the draws must be, on a posterior with walls.

        Opposite a wall lies a long tail, which decides the sd. So the squares must mix too.
        """
        u = state.metric.from_target(draws)
        rate = min(mixing(u), mixing((u - u.mean(axis=(0, 1))) ** 2))
        # Long stays in a heavy tail are too rare to show in that rate.
        return min(1.2 / max(rate, 1e-3) * (2.5 if self.walls.heavy_tails else 1), MOST_THINNING)


def adapt_metric(state: PilotState, draws: Array, gradients: Array) -> tuple[PilotState, float]:
    """Refit the metric. The number is the log of the largest factor by which it changed."""
    x = draws.reshape(-1, draws.shape[-1]).astype(float)
    g = gradients.reshape(x.shape)
    metric, change = refit(state.metric, x, g, state.temperature, state.gradient_work)
    return replace(state, metric=metric), change
