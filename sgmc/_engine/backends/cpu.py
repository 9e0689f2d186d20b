"""The compiled loops, with chains spread over threads."""

import math
from concurrent.futures import wait
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, cast
from weakref import WeakKeyDictionary

import numpy as np

from sgmc import _native
from sgmc._core import Array, Density, Kernel, KernelFactory
from sgmc._native.protocols import Runner

from ..plan import Chunk, Outcome, Plan, State, Status
from . import Backend

# In the units of Backend.work. Less is not worth waking a thread for.
SHARED_WORK = 2e5
# An iteration that may take this long runs off the main thread, which stays free for Ctrl-C.
LONG_WORK = 3e7


class LoopRunner(Protocol):
    """What `iterate` uses of the compiled Runner."""

    def advance(self, *arguments: Any, **options: Any) -> tuple[int, int, int]:
        """As runner.pxi declares it. Returns the iteration, chain and status of an Outcome."""

    def stop(self) -> None: ...


# The compiled density, its runner, and the work of an iteration.
Prepared = tuple[Kernel, LoopRunner, float]


class HasOwnLoop(Density):
    """A density with dynamics of its own, which none of the compiled loops runs."""

    def runner(self, plan: Plan, dtype: type) -> LoopRunner | None:
        """What stands in for the compiled Runner, or None if that can run this plan."""
        raise NotImplementedError


class CpuBackend(Backend):
    def __init__(self, density: Density, dtype: type, threads: int) -> None:
        super().__init__(density, dtype, threads)
        self._prepared: WeakKeyDictionary[Plan, Prepared] = WeakKeyDictionary()

    @property
    def calls_python(self) -> bool:
        """Whether its kernels do, which keeps all the chains on the calling thread."""
        return self.density.calls_python

    def iterate(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        kernel, runner, work_each = self.prepare(plan)
        chains, lanes = len(state.position), kernel.lanes(plan)

        def advance(span: tuple[int, int]) -> tuple[int, int, int]:
            return runner.advance(plan.dynamics, chunk, rows, state, draws, *span, lanes)

        work = work_each * chains
        # Starting the threads costs many times more than waking them.
        least = SHARED_WORK * (1 if "pool" in vars(self) else 10)
        shares = min(self.threads, chains) if work * (chunk.end - chunk.first) > least else 1
        with self._inner_threads(kernel, self.threads // shares):
            if self.calls_python or (shares == 1 and work < LONG_WORK):
                iteration, chain, status = advance((0, chains))
            else:
                # With several spans to a thread, a core that is busy elsewhere takes fewer.
                count = shares * max(1, min(8, chains // (shares * lanes)))
                spans = pairwise(chains * span // count for span in range(count + 1))
                futures = []
                try:
                    for span in spans:
                        futures.append(self.pool.submit(advance, span))
                    iteration, chain, status = min(future.result() for future in futures)
                except BaseException:
                    runner.stop()
                    del self._prepared[plan]  # it stays stopped, and the caller may go on
                    wait(futures)
                    raise
        return Outcome(iteration, chain, status, kernel.error if status == Status.FAILED else None)

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        kernel, runner, work_each = self.prepare(plan)
        points = np.ascontiguousarray(points, self.dtype)
        out = np.empty_like(points)
        size = 4 * math.ceil(5e6 * plan.dynamics.n_steps / work_each)

        def evaluate(at: int) -> None:
            span = slice(at, at + size)
            cast(Runner, runner).gradients(points[span], first_index + at, out[span])
            if kernel.error:
                raise kernel.error

        spread = map if self.calls_python or len(points) <= size else self.map
        with self._inner_threads(kernel):
            list(spread(evaluate, range(0, len(points), size)))
        return out

    def prepare(self, plan: Plan) -> Prepared:
        if plan not in self._prepared:
            density, dtype = self.density, self.dtype
            kernel = self._kernel(plan)
            own = density.runner(plan, dtype) if isinstance(density, HasOwnLoop) else None
            runner = own or _native.kernels(dtype).Runner(kernel, plan)
            self._prepared[plan] = kernel, runner, self.work(plan)
        return self._prepared[plan]

    def _kernel(self, plan: Plan) -> Kernel:
        return self._compile(plan.batches.expansion if plan.batches else None)

    def _inner_threads(self, kernel: Kernel, threads: int = 1) -> AbstractContextManager[Any]:
        return self.density.inner_threads(kernel, threads)

    @cached_property
    def _compile(self) -> KernelFactory:
        return self.density.kernel(_native.kernels(self.dtype), self.dtype)
