"""What every backend offers. It runs plans, and knows nothing of tuning or storage."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Self

import numpy as np

from sgmc._core import Array, Density, Mapper, Metric
from sgmc._core.machine import one_blas_thread

from .. import exchange
from ..dynamics import Subsampled
from ..metropolis import typical_move_bound
from ..plan import Checkpoint, Chunk, Outcome, Plan, State
from ..running import RecordingChains, RunningChains
from ..sinks import Draws


class HasSufficientRows(Density):
    """A posterior whose likelihood may equal that of a few made-up rows."""

    is_on_sufficient_rows = False

    def gains_by_sufficient_rows(self, mode: Array, dtype: type) -> bool:
        raise NotImplementedError

    def sufficient_rows(self, metric: Metric, mapper: Mapper) -> tuple[Any, ...]:
        """As `with_rows` takes them. The metric of the mode decides only how they round."""
        raise NotImplementedError


class Backend:
    reads_device_data = False
    subsamples = True  # whether it has the loop for Subsampled dynamics
    builds_trees = True  # whether it has that for NoUTurn dynamics, and can follow a centring
    chunk_seconds = 0.1  # short enough for a lively progress bar, and long enough to hide Python
    most_coefficients = 2**14  # of each kind in a chunk, so that they fit the processor's cache
    _twin: "Backend | None" = None

    def __init__(self, density: Density, dtype: type, threads: int) -> None:
        if density.on_device and not self.reads_device_data:
            raise ValueError(
                "This target is CUDA source, or its X is on the GPU. Use backend='cuda', or build "
                "it from host functions or a copy of X on the host."
            )
        self.density, self.dtype, self.threads = density, dtype, threads

    def start(self, plan: Plan, checkpoint: Checkpoint, draws: Draws) -> RunningChains:
        """What the driver moves from the checkpoint, chunk by chunk, to fill `draws`."""
        kind = RecordingChains if plan.dynamics.recorded else RunningChains
        return kind(self.advance, plan, checkpoint, draws)

    def advance(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        """Move `state` through a chunk, and write its kept draws to the front of `draws`.

        After any outcome but FINISHED, the state is no longer of use.
        """
        if (own := self.serving(plan)) is not self:
            return own.advance(plan, state, chunk, rows, draws)
        if not (plan.jumps or plan.hotter):
            return self.iterate(plan, state, chunk, rows, draws)
        advance = exchange.advance_with_jumps if plan.jumps else exchange.advance_with_swaps
        return advance(self.iterate, self.density, plan, state, chunk, rows, draws)

    def iterate(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        """As `advance`, with no jumps, and for one replica of each chain."""
        raise NotImplementedError

    def expect(self, end: int) -> None:
        """The coming chunks stop at iteration `end`, so nothing need be read ahead beyond it."""

    def growth(self, seconds: float) -> float:
        """The factor for the length of the next chunk, if the last took this long."""
        return self.chunk_seconds / seconds

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        """The plan's gradient estimates at points of its metric, each from a batch of its own."""
        raise NotImplementedError

    def work(self, plan: Plan) -> float:
        """Very roughly, the nanoseconds of one iteration of one chain."""
        if (own := self.serving(plan)) is not self:
            return own.work(plan)
        mapping = plan.metric.forward.entries / 4 if plan.metric else 0
        dynamics, batches, whole = plan.dynamics, plan.batches, self.density.work(None)
        if isinstance(dynamics, Subsampled):
            rows = dynamics.total_bound * typical_move_bound(self.density.dim)
            return 2 * mapping + min(whole, 3 * self.density.work(1 + int(rows)))
        if batches is None:
            return dynamics.n_steps * (whole + mapping) + len(plan.jumps) * whole
        passes = dynamics.metropolis + 1 / (batches.recentre or np.inf)
        gradient = self.density.work(batches.size) * (2 if batches.recentre else 1)
        if batches.expansion and batches.expansion.hessian:
            gradient = 2 * gradient + batches.expansion.hessian.entries / 8
        return dynamics.n_steps * (gradient + mapping) + passes * whole

    def on_sufficient_rows(self, metric: Metric) -> "Backend":
        """Its twin on those rows, which is made once."""
        model = self.density
        assert isinstance(model, HasSufficientRows)
        if not (self._twin or model.is_on_sufficient_rows):
            with one_blas_thread():
                few = model.with_rows(model.sufficient_rows(metric, self.map))
            few.is_on_sufficient_rows = True
            self._twin = type(self)(few, self.dtype, self.threads)
        return self._twin or self

    def serving(self, plan: Plan) -> "Backend":
        """The backend that runs a plan. Once there is a twin, it also takes the others that would
        read all the data, such as those that bring chains in from the caller's start."""
        if plan.sufficient:
            return self.on_sufficient_rows(plan.sufficient)
        return self if plan.batches else self._twin or self

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        # Overflow on a rejected trial point is routine, and a thread does not inherit errstate.
        return ThreadPoolExecutor(self.threads, "sgmc", np.seterr, ("ignore",))

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Results come in order, so sums over them do not depend on the threads."""
        return map(function, items) if self.threads == 1 else self.pool.map(function, items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._twin:
            self._twin.__exit__(None, None, None)
        if "pool" in vars(self):
            self.pool.shutdown(cancel_futures=True)
