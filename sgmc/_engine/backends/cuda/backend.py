"""Runs chunks of iterations on the GPU: each in one launch, or as a queue of small ones."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sgmc._core import Array, Density, DeviceArray
from sgmc._core.device import cupy, to_device

from ...plan import Chunk, Outcome, Plan, State, Status
from .. import Backend
from . import arguments, layout
from .arguments import Request, Struct
from .binding import Binding
from .kernels import Estimates, TargetType, Variant, launch
from .layout import Layout

# A kernel reports the iteration of a divergence in 32 bits.
MOST_ITERATIONS = 2**31


class CudaBackend(Backend):
    """Its `density` is a stand-in for the caller's, which takes the tuner's work to the device."""

    reads_device_data, subsamples = True, False

    def __init__(self, density: Density, dtype: type, threads: int) -> None:
        multiprocessors = _count_multiprocessors()
        with _explaining_memory():
            self.binding: Binding = density.cuda_binding()(density, dtype, multiprocessors)
        super().__init__(self.binding.density, dtype, threads)
        self._runners = WeakKeyDictionary[Plan, dict[int, Resident | Staged]]()

    def iterate(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        # The iterations whose draws fit the buffer.
        span = max(1, layout.BUFFER_BYTES // state.position.nbytes) * chunk.thin
        span = min(span, MOST_ITERATIONS)
        with _explaining_memory():
            runner, moved = self._runner(plan, len(state.position)), arguments.state(plan, state)
            for first in range(chunk.first, chunk.end, span):
                piece, kept = chunk.part(first, min(first + span, chunk.end))
                outcome = runner.advance(moved, piece, chunk.rows_of(piece, rows), draws[:, kept])
                # A failed call gives NaN, which the loop took for a divergence or a rejection.
                if failure := self.binding.take_failure():
                    iteration = failure.gradient_number // plan.dynamics.gradients
                    if iteration <= outcome.iteration:
                        return Outcome(iteration, failure.chain, Status.FAILED, failure.error)
                if outcome.status != Status.FINISHED:
                    return outcome
            arguments.fetch_state(plan, state, moved)
        return Outcome(chunk.end)

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        estimator, size = Estimator(self.binding, plan), self.binding.planner(plan).points_at_once()
        out: Array = np.empty(points.shape, self.dtype)
        for at in range(0, len(points), size):
            u = to_device(points[at : at + size], self.dtype)
            out[at : at + size] = estimator(u, first_index + at, series=True)[0].get()
        if failure := self.binding.take_failure():
            raise failure.error
        return out

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        # CuPy's current device and stream belong to the calling thread.
        return map(function, items)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        # Frees the device's memory. The checks that follow a run upload the data again.
        vars(self).clear()
        if isinstance(exception[1], cupy().cuda.memory.OutOfMemoryError):
            with _explaining_memory():
                raise exception[1]

    def _runner(self, plan: Plan, chains: int) -> "Resident | Staged":
        runners = self._runners.setdefault(plan, {})
        if chains not in runners:
            # It gets a copy of the plan, since a value that held its own key would never be freed.
            binding, plan = self.binding, replace(plan)
            # Resident kernels keep their registers for updates that have one move and no memory.
            is_simple = not len(plan.memory) and getattr(plan.dynamics, "moves", 1) == 1
            if is_simple and (resident := binding.resident(plan, chains)):
                runners[chains] = Resident(*resident, plan, self.dtype)
            else:
                runners[chains] = Staged(binding, plan, chains)
        return runners[chains]


class Resident:
    """A chunk is one launch, which computes its own gradients."""

    def __init__(
        self, target: TargetType, layout: Layout, model: Struct, plan: Plan, dtype: type
    ) -> None:
        self.variant, self.layout = Variant("resident", dtype, plan.dynamics.loop, target), layout
        metric = arguments.metric(plan.metric, dtype)
        self.fixed = {"run": arguments.run(plan, dtype), "metric": metric, "model": model}

    def advance(self, state: Struct, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        """`draws` has room for just those of this chunk."""
        chains, count, dim = draws.shape
        side_by_side = self.layout.parts == 0
        shape = (count, dim, chains) if side_by_side else (count, chains, dim)
        kept = cupy().empty(shape, draws.dtype)
        keeping = {"next_kept": chunk.next_kept, "thin": chunk.thin, "values": kept}
        changing = {"state": state, "chunk": arguments.chunk(chunk, rows), "draws": keeping}
        launch(self.variant, self.layout, **changing, **self.fixed)
        if count:
            draws[:] = to_device(kept.transpose((2, 0, 1) if side_by_side else (1, 0, 2))).get()
        return arguments.divergence(state, chunk.first) or Outcome(chunk.end)


class Estimator:
    """A binding's estimates, at points u in the plan's metric."""

    def __init__(self, binding: Binding, plan: Plan) -> None:
        self._estimate, self.dtype = binding.estimator(plan), binding.dtype
        self.key, self.centre = plan.key, None
        if plan.metric:
            self.centre = to_device(plan.metric.centre, self.dtype)
            self.forward = arguments.move_linear(plan.metric.forward, self.dtype)

    def __call__(self, u: DeviceArray, index: int, **options: bool) -> Estimates:
        """The `options` are those of a Request."""
        gradient, log_density = self.in_target(self.to_target(u), index, **options)
        return self.pull_back(gradient), log_density

    def in_target(self, x: DeviceArray, index: int, **options: bool) -> Estimates:
        """The same, in the density's own coordinates."""
        gradient, log_density = self._estimate(Request(to_device(x), self.key, index, **options))
        return to_device(gradient, self.dtype), to_device(log_density, np.float64)

    def to_target(self, u: DeviceArray) -> DeviceArray:
        return u if self.centre is None else self.centre + self.forward(u)

    def pull_back(self, gradient: DeviceArray) -> DeviceArray:
        return gradient if self.centre is None else to_device(self.forward.transposed()(gradient))


class Staged:
    """Iterations are a queue of gradients and fused updates, which the host never waits on."""

    def __init__(self, binding: Binding, plan: Plan, chains: int) -> None:
        self.dynamics, dtype = plan.dynamics, binding.dtype
        self.recentre = plan.batches and plan.batches.recentre
        self.estimator = self.on_all_data = Estimator(binding, plan)
        if plan.batches and (plan.dynamics.metropolis or self.recentre):
            self.on_all_data = Estimator(binding, replace(plan, batches=None))
        # A thermostat needs a sum over all the coordinates within one launch.
        one_block = getattr(plan.dynamics, "thermostat", False)
        self.layout = layout = binding.planner(plan).elementwise(chains, one_block=one_block)
        self.variant = Variant("staged", dtype, plan.dynamics.loop)
        self.run = arguments.run(plan, dtype)
        self.random = bool(plan.batches or binding.density.gradient_noise)
        self.momentum = self.saved = self.ledger = None
        if plan.dynamics.loop == "leapfrog":
            self.momentum = cupy().empty((chains, layout.dim), dtype)
        if plan.dynamics.metropolis:
            self.saved = cupy().empty((chains, 2, layout.dim), dtype)
            self.ledger = cupy().zeros((layout.blocks, 3), np.float64)

    def advance(self, state: Struct, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        """`draws` has room for just those of this chunk."""
        u, kept = state["position"], cupy().empty(draws.shape, draws.dtype)
        if self.momentum is not None:
            state = {**state, "momentum": self.momentum}
        fixed = {"run": self.run, "state": state, "chunk": arguments.chunk(chunk, rows)}
        outcome, iteration = Outcome(chunk.end), chunk.first
        stage: Struct = {"saved": self.saved, "ledger": self.ledger, "gradient": None}
        stage["learning"] = self.dynamics.learning_rate(chunk.warming_up)
        try:
            for iteration in range(chunk.first, chunk.end):
                row = rows[(iteration - chunk.first) % len(rows)]
                due = bool(self.recentre and iteration % self.recentre == 0)
                stages = self._stages(iteration, row, follows=iteration > chunk.first)
                for number, (index, with_density) in enumerate(stages):
                    stage.update(iteration=iteration, number=number, density=None)
                    if index is not None and with_density:
                        gradient, stage["density"] = self.on_all_data(u, index, with_density=True)
                        # A rejection writes to the gradient, which may be the caller's own array.
                        stage["gradient"] = gradient.copy()
                    elif index is not None and self.recentre:
                        stage["gradient"], due = self._anchored(state, index, moves=due), False
                    elif index is not None:
                        stage["gradient"] = self.estimator(u, index)[0]
                    launch(self.variant, self.layout, stage=stage, **fixed)
                draw, skipped = divmod(iteration - chunk.next_kept, chunk.thin)
                if draw >= 0 and not skipped:
                    kept[:, draw] = self.estimator.to_target(u)
        except cupy().cuda.memory.OutOfMemoryError:
            raise
        except BaseException as error:
            outcome = Outcome(iteration, 0, Status.FAILED, error)
        draws[:] = kept.get()
        # A function that was handed a diverged chain may well have raised because of it.
        return arguments.divergence(state, chunk.first) or outcome

    def _anchored(self, state: Struct, index: int, *, moves: bool) -> DeviceArray:
        """The estimate under a control variate whose centre, if it `moves`, comes to the chain."""
        x, dim = self.estimator.to_target(state["position"]), self.layout.dim
        anchor, exact = state["memory"][:, -2 * dim : -dim], state["memory"][:, -dim:]
        if moves:
            anchor[:], exact[:] = x, self.on_all_data.in_target(x, index)[0]
        error = exact - self.estimator.in_target(anchor, index)[0]
        return self.estimator.pull_back(error + self.estimator.in_target(x, index)[0])

    def _stages(
        self, iteration: int, row: Array, *, follows: bool
    ) -> Iterator[tuple[int | None, bool]]:
        """The number of each stage's gradient, if any, and whether the density comes with it.

        This is the order that loops.cuh expects. `follows` is false for a chunk's first iteration.
        """
        n_steps, metropolis = self.dynamics.n_steps, self.dynamics.metropolis
        if self.dynamics.loop != "leapfrog":
            first = iteration * n_steps
            if getattr(self.dynamics, "kicked", 0):
                yield (first if metropolis and not follows else None), metropolis
            yield from ((first + step, False) for step in range(n_steps))
            if metropolis:
                yield first + n_steps, True
            return
        first, length = iteration * (n_steps + 1), int(row[-1, 0])
        yield (None if follows and not self.random else first), metropolis
        yield from ((first + step, metropolis and step == length) for step in range(1, length + 1))
        if metropolis:
            yield None, False


def _count_multiprocessors() -> int:
    """Those of CuPy's current device."""
    cuda = cupy().cuda
    try:
        cuda.runtime.getDeviceCount()
    except cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"backend='cuda' found no NVIDIA GPU that it can use ({error}). Check that nvidia-smi "
            "lists one, with a driver for CuPy's CUDA version (580 or later for CUDA 13), and that "
            "CUDA_VISIBLE_DEVICES does not hide it. Or use backend='cpu'."
        ) from error
    return cuda.Device().attributes["MultiProcessorCount"]


@contextmanager
def _explaining_memory() -> Iterator[None]:
    cuda = cupy().cuda
    try:
        yield
    except cuda.memory.OutOfMemoryError as error:
        free, total = cuda.runtime.memGetInfo()
        raise MemoryError(
            f"The GPU has too little memory for this run: {free / 1e9:,.1f} of its "
            f"{total / 1e9:,.1f} GB are free, and CuPy says '{error}' It must hold the data and a "
            "few vectors a chain. Use float32 data, fewer chains or a sparse X, free what other "
            "libraries hold there, or use backend='cpu'."
        ) from error
