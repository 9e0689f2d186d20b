"""The Gibbs sampler as a run sees it: its plan, and what stands in for the compiled Runner."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType

import numpy as np

from sgmc._core import Array, KernelFactory
from sgmc._core.machine import one_blas_thread
from sgmc._core.progress import announce
from sgmc._engine import Backend, Chunk, Plan, State, Status
from sgmc._engine.backends.cpu import HasOwnLoop
from sgmc._run.run import Run, WarmsUp
from sgmc._samplers.base import Sampler, Tuned

from . import modes, pilot
from .dynamics import Sweeps
from .posterior import Multilevel
from .system import Advancing

# Sweeps are added to a draw until its autocorrelation time is about the first of these, and while
# it costs less than CHEAP_DRAW, in the units of Density.work, until it is under the second.
LONGEST_TIME, SHORT_TIME, CHEAP_DRAW = 3.3, 1.25, 2.5e5
MOST_SWEEPS_A_DRAW = 100
# Of warm-up, in autocorrelation times: from where the pilot ended, and from the caller's start.
FROM_PILOT, FROM_INIT = 10, 200


@dataclass(frozen=True)
class MultilevelGibbs(Sampler):
    """What a trace's settings say of the sampler, which has nothing to set."""


class NoKernel:
    """The sampler takes no gradients, so a backend gets this in place of a compiled density."""

    error: BaseException | None = None
    can_leave_out_prior = copies_rows = False

    def lanes(self, plan: Plan) -> int:
        return 1

    def leave_out_prior(self) -> None:
        raise TypeError("A multilevel model has no compiled density.")


class SweepRunner:
    """Has the methods of the compiled Runner. Threads may advance different chains at once."""

    def __init__(self, make: Callable[[Array], Advancing], key: int) -> None:
        self.make, self.key = make, key
        self.stopped = np.zeros(1, np.int32)
        self.idle: list[Advancing] = []

    def stop(self) -> None:
        self.stopped[0] = True

    def advance(
        self,
        dynamics: Sweeps,
        chunk: Chunk,
        rows: Array,
        state: State,
        draws: Array,
        place: int,
        end: int,
        lanes: int,
    ) -> tuple[int, int, int]:
        try:
            sweeper = self.idle.pop()
        except IndexError:
            sweeper = self.make(self.stopped)
        ending = chunk.end, 0, int(Status.FINISHED)
        for at in range(place, end):
            own, chain = (state.position[at], state.tallies[at], draws[at]), chunk.first_chain + at
            iteration, status = sweeper.advance(*own, self.key, chain, chunk)
            if status != Status.FINISHED:
                # Later chains need only get this far, since no draw beyond it can be kept.
                ending, chunk = (iteration, at, status), chunk._replace(end=iteration)
        self.idle.append(sweeper)
        return ending


class SampledByGibbs(Multilevel, WarmsUp, HasOwnLoop):
    @cached_property
    def fit(self) -> pilot.Fit | modes.TwoModes:
        with one_blas_thread():
            fit = pilot.fit(self)
            return modes.with_any_rival(self, fit) if self.family.has_heavy_tails else fit

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        return lambda _: NoKernel()

    def check_backend(self, name: str) -> None:
        if name != "cpu":
            raise ValueError(
                "A multilevel model's sampler is compiled for the CPU only. Use backend='cpu'."
            )

    def runner(self, plan: Plan, dtype: type) -> SweepRunner:
        return SweepRunner(partial(self.fit.sweeper, self), plan.key)

    def warm_up(self, run: Run, backend: Backend, sampler: Sampler | None) -> Tuned:
        for name, given in (("sampler", sampler), ("minibatch", run.minibatch)):
            if given:
                raise ValueError(
                    "A multilevel model has an exact Gibbs sampler of its own, on all the rows, "
                    f"since gradients mix badly over a group's sd. Leave out {name}."
                )
        if backend.dtype is not np.float64:
            raise ValueError("A multilevel model is sampled in float64 only. Leave out dtype.")
        time, work = self.fit.correlation_time, self.work(None)
        cheap = min(math.ceil(time / SHORT_TIME), int(CHEAP_DRAW / work))
        stride = min(MOST_SWEEPS_A_DRAW, max(1, round(time / LONGEST_TIME), cheap))
        if stride > 1:
            message = f"This model mixes slowly, so each draw will take {stride} sweeps."
            announce(message, 1e-9 * stride * work)
        start = self.fit.starts if run.init is None else run.init
        times = FROM_PILOT if run.init is None else FROM_INIT
        plan = Plan(Sweeps(1.0, 1.0, metropolis=True), run.key, np.full(self.dim, np.inf))
        starts = start[np.arange(run.chains) % len(start)]
        return Tuned(plan, MultilevelGibbs(), starts, stride, math.ceil(times * time / stride))
