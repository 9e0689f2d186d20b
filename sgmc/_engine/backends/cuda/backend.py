"""Chooses between resident and staged kernels, and moves state and draws chunk by chunk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import cupy, to_device
from sgmc._core.validation import Array
from sgmc._models.analytic.mixture import GaussianMixtureDensity
from sgmc._models.analytic.simple import DoubleWellDensity, GaussianDensity
from sgmc._models.custom import cuda
from sgmc._models.custom.low_level import LowLevel
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.custom.target_density import TargetDensity
from sgmc._models.glm.cuda import DeviceCsr, move_data
from sgmc._models.glm.cuda_sparse import SparseGLM
from sgmc._models.glm.density import GLMDensity
from sgmc._models.mlp.cuda import DeviceMLP
from sgmc._models.mlp.density import MLPDensity

from ...exchange import with_exchange
from ...plan import Chunk, Outcome, Plan, State, Status
from ..base import Backend
from . import arguments, failures, layout
from .arguments import Struct
from .device_code import HasCode
from .estimates import Estimator
from .launch import explaining_memory, find_gpu
from .resident import Resident
from .staged import Staged

# A kernel reports the iteration of a divergence in 32 bits.
MOST_ITERATIONS = 2**31


class CudaBackend(Backend):
    """`target` is a stand-in for the caller's, which takes the tuner's work to the device."""

    reads_device_data, subsamples = True, False
    _stepped: Density  # what the loops take gradients of
    _alias: tuple[Array, Any] | None = None

    def __init__(self, target: Density, dtype: type, threads: int) -> None:
        self._multiprocessors = find_gpu()
        with explaining_memory():
            match target:
                case GLMDensity():
                    target = self._stepped = move_data(target)
                    if isinstance(target.rows.X, DeviceCsr):
                        target = SparseGLM(target, self._multiprocessors)
                case HasCode():
                    self._stepped = target
                case TargetDensity() if any(isinstance(f, LowLevel) for f in target.given.values()):
                    raise TypeError(
                        "A LowLevelCallable runs only on the host. Use backend='cpu', or give the "
                        "functions as CUDA source to Target.from_cuda."
                    )
                case TargetDensity():
                    self._stepped = cuda.DeviceTarget(target)
                    target = cuda.for_host_points(target)
                case ModelDensity():
                    target = self._stepped = cuda.move_model(target)
                case MLPDensity():
                    target = self._stepped = DeviceMLP(target)
                case DoubleWellDensity() | GaussianDensity() | GaussianMixtureDensity():
                    self._stepped = target
                case _:
                    raise TypeError(f"The cuda backend cannot run a {target.kind}.")
        super().__init__(target, dtype, threads)

    @with_exchange
    def advance(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        with explaining_memory():
            runner, there = self._runner(plan, len(state.position)), arguments.state(plan, state)
            for piece, kept in _pieces(chunk, state.position.nbytes):
                outcome = runner.advance(there, piece, chunk.rows_of(piece, rows), draws[:, kept])
                outcome = failures.failure(self._whole_model, plan, outcome)
                if outcome.status != Status.FINISHED:
                    return outcome
            arguments.fetch_state(plan, state, there)
        return Outcome(chunk.end)

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        estimator = self._estimator(plan)
        out: Array = np.empty(points.shape, self.dtype)
        size = estimator.planner.points_at_once()
        for at in range(0, len(points), size):
            u = to_device(points[at : at + size], self.dtype)
            out[at : at + size] = estimator(u, first_index + at, series=True)[0].get()
        failures.raise_failure(self._whole_model)
        return out

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        # CuPy's current device and stream belong to the calling thread.
        return map(function, items)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        # The checks that follow a run upload the data again.
        vars(self).clear()
        if isinstance(exception[1], cupy().cuda.memory.OutOfMemoryError):
            with explaining_memory():
                raise exception[1]

    def _runner(self, plan: Plan, chains: int) -> Resident | Staged:
        runners = self._runners.setdefault(plan, {})
        if chains not in runners:
            plan = replace(plan)  # a runner that held the key would never be let go
            planner = self._planner(plan)
            if choice := planner.resident(chains):
                runners[chains] = Resident(*choice, self._model(plan), plan, self.dtype)
            else:
                estimator = whole = self._estimator(plan)
                if plan.batches and (plan.dynamics.metropolis or plan.batches.recentre):
                    whole = self._estimator(replace(plan, batches=None))
                spread = planner.elementwise(chains)
                runners[chains] = Staged(estimator, whole, spread, plan, self.dtype)
        return runners[chains]

    @cached_property
    def _runners(self) -> WeakKeyDictionary[Plan, dict[int, Resident | Staged]]:
        return WeakKeyDictionary()

    def _planner(self, plan: Plan) -> layout.Planner:
        return layout.Planner(self.density, self.dtype, plan, self._multiprocessors)

    def _estimator(self, plan: Plan) -> Estimator:
        return Estimator(self._stepped, self._model(plan), plan, self.dtype, self._planner(plan))

    def _model(self, plan: Plan) -> Struct:
        if plan.batches is None or "batches" not in self._whole_model:
            return self._whole_model
        table = plan.batches.alias
        # The table has a line a row, and every pilot run shares it.
        if table is not None and (self._alias is None or self._alias[0] is not table):
            self._alias = table, arguments.alias(table)
        alias = self._alias[1] if self._alias and table is not None else None
        return self._whole_model | arguments.minibatch(plan.batches, alias, self.dtype)

    @cached_property
    def _whole_model(self) -> Struct:
        """Made at first use, since tuning may still widen the dtype."""
        if isinstance(self.density, GLMDensity):
            return arguments.regression(self.density, self.dtype)
        if isinstance(self.density, HasCode):
            return failures.model(self.density, self.dtype)
        return arguments.analytic(self.density, self.dtype)


def _pieces(chunk: Chunk, draw_bytes: int) -> Iterator[tuple[Chunk, slice]]:
    """Parts of a chunk whose draws fit the buffer, each with the places of those draws."""
    span = min(MOST_ITERATIONS, max(1, layout.BUFFER_BYTES // draw_bytes) * chunk.thin)
    for first in range(chunk.first, chunk.end, span):
        yield chunk.part(first, min(first + span, chunk.end))
