"""The compiled loops, with chains spread over threads."""

from concurrent.futures import wait
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from .. import native
from ..minibatch import Expansion
from ..plan import Chunk, Outcome, Plan, State, Status
from ..targets.analytic import DoubleWell, Gaussian
from ..targets.callback import Target
from ..targets.glm import GLM
from ..validation import Array
from .base import Backend

# In the units of Backend.work. Less is not worth waking a thread for.
SHARED_WORK = 2e5
# An iteration that may take this long runs off the main thread, which stays free for Ctrl-C.
LONG_WORK = 3e7


class CpuBackend(Backend):
    _prepared: tuple[Plan, Any, Any] | None = None

    def advance(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        target, runner = self._prepare(plan)
        chains = len(state.position)

        def advance(span: tuple[int, int]) -> tuple[int, int, int]:
            return runner.advance(plan.dynamics, chunk, rows, state, draws, *span, target.max_lanes)

        work = self.work(plan) * chains
        shares = min(self.threads, chains) if work * (chunk.end - chunk.first) > SHARED_WORK else 1
        if isinstance(self.target, Target) or (shares == 1 and work < LONG_WORK):
            iteration, chain, status = advance((0, chains))
        else:
            spans = pairwise(chains * share // shares for share in range(shares + 1))
            futures = []
            try:
                for span in spans:
                    futures.append(self.pool.submit(advance, span))
                iteration, chain, status = min(future.result() for future in futures)
            except BaseException:
                runner.stop()
                wait(futures)
                raise
        return Outcome(iteration, chain, status, target.error if status == Status.FAILED else None)

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        target, runner = self._prepare(plan)
        points = np.ascontiguousarray(points, self.dtype)
        out = np.empty_like(points)
        size = max(1, int(1e7 * plan.dynamics.n_steps / self.work(plan)))

        def evaluate(at: int) -> None:
            runner.gradients(points[at : at + size], first_index + at, out[at : at + size])
            if target.error:
                raise target.error

        spread = map if isinstance(self.target, Target) else self.map
        list(spread(evaluate, range(0, len(points), size)))
        return out

    def _prepare(self, plan: Plan) -> tuple[Any, Any]:
        if self._prepared is None or self._prepared[0] is not plan:
            target = self._compile(plan.batches.expansion if plan.batches else None)
            runner = native.kernels(self.dtype).Runner
            self._prepared = (
                plan,
                target,
                runner(target, plan.key, plan.batches, plan.basis, plan.limit),
            )
        return self._prepared[1:]

    def _compile(self, expansion: Expansion | None) -> Any:
        kernels = native.kernels(self.dtype)
        match self.target:
            case DoubleWell() as well:
                return kernels.DoubleWell(well.gradient_noise)
            case Gaussian() as normal:
                return kernels.Gaussian(normal.mean, normal._precision, normal.gradient_noise)
            case GLM() as model:
                priors = model._prior, model._scale_prior
                return kernels.GLM(*self._data, model._family, *priors, expansion)
            case Target() as custom:
                calls = custom._call_gradient, custom._call_log_density, custom._conform
                return kernels.Callback(*calls, custom.dim, custom.vectorized)
        raise TypeError(f"The cpu backend cannot run a {type(self.target).__name__}.")

    @cached_property
    def _data(self) -> list[Any]:
        """A regression's arrays in the run's dtype, converted once if at all."""
        assert isinstance(self.target, GLM)
        return [a if a is None else a.astype(self.dtype, copy=False) for a in self.target._rows]
