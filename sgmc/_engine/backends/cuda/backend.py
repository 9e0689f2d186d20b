"""The backend for an NVIDIA GPU."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sgmc._core import Array, Density, DeviceArray
from sgmc._core.device import cupy, to_device, to_host

from ...plan import Checkpoint, Chunk, Outcome, Plan, State, Status
from ...running import RunningChains
from ...sinks import Draws
from .. import Backend
from . import arguments
from .arguments import Request, Struct
from .binding import Binding
from .resident import Resident
from .staged import Staged
from .transfers import DeviceChains, Downloader, explaining_memory


class CudaBackend(Backend):
    """Its `density` is a stand-in for the caller's, which takes the tuner's work to the device."""

    reads_device_data, subsamples, builds_trees = True, False, False

    def __init__(self, density: Density, dtype: type, threads: int) -> None:
        multiprocessors = _count_multiprocessors()
        with explaining_memory():
            self.binding: Binding = density.cuda_binding()(density, dtype, multiprocessors)
        super().__init__(self.binding.density, dtype, threads)
        self._runners = WeakKeyDictionary[Plan, dict[int, Resident | Staged]]()

    def start(self, plan: Plan, checkpoint: Checkpoint, draws: Draws) -> RunningChains:
        if (own := self.serving(plan)) is not self:
            return own.start(plan, checkpoint, draws)
        if plan.jumps or plan.hotter:
            return super().start(plan, checkpoint, draws)
        return DeviceChains(self._run_chunk, plan, checkpoint, draws, self._downloader)

    def iterate(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        """For the iterations between swaps and jumps, which the host makes."""
        with explaining_memory():
            before, after = arguments.states(plan, state)
            outcome, kept = self._run_chunk(plan, before, after, chunk, rows)
        if kept.size:
            draws[:, : kept.shape[1]] = kept.get()
        for own, moved in zip(state, arguments.fetched(after, state), strict=True):
            own[...] = moved
        return outcome

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        metric, size = plan.metric, self.binding.planner(plan).points_at_once()
        if metric:
            centre = to_device(metric.centre, self.dtype)
            forward = arguments.move_linear(metric.forward, self.dtype)
        out: Array = np.empty(points.shape, self.dtype)
        for at in range(0, len(points), size):
            u = to_device(points[at : at + size], self.dtype)
            request = Request(centre + forward(u) if metric else u, plan.key, series=True)
            gradient, _ = self.binding.estimator(plan, request)(first_index + at).totals()
            out[at : at + size] = to_host(forward.transposed()(gradient) if metric else gradient)
        if failure := self.binding.take_failure():
            raise failure.error
        return out

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        # CuPy's current device and stream belong to the calling thread.
        return map(function, items)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if "_downloader" in vars(self):
            self._downloader.thread.shutdown()
        # Frees the device's memory. The checks that follow a run upload the data again.
        vars(self).clear()
        if isinstance(exception[1], cupy().cuda.memory.OutOfMemoryError):
            with explaining_memory():
                raise exception[1]

    @cached_property
    def _downloader(self) -> Downloader:
        return Downloader()

    def _run_chunk(
        self, plan: Plan, before: Struct, after: Struct, chunk: Chunk, rows: Array
    ) -> tuple[Outcome, DeviceArray]:
        """Moves the state `before` into `after`, and waits. Also returns the draws it kept."""
        chains, dim = before["position"].shape
        kept = cupy().empty((chains, len(chunk.kept), dim), self.dtype)
        queued = self._runner(plan, chains).queue(before, after, chunk, rows, kept)
        # A function that was handed a diverged chain may well have raised because of it.
        outcome = arguments.divergence(after, chunk.first) or queued
        # A failed call gives NaN, which the loop took for a divergence or a rejection.
        if failure := self.binding.take_failure():
            iteration = failure.gradient_number // plan.dynamics.gradients
            if iteration <= outcome.iteration:
                outcome = Outcome(iteration, failure.chain, Status.FAILED, failure.error)
        return outcome, kept

    def _runner(self, plan: Plan, chains: int) -> Resident | Staged:
        runners = self._runners.setdefault(plan, {})
        if chains not in runners:
            # It gets a copy of the plan, since a value that held its own key would never be freed.
            binding, plan = self.binding, replace(plan)
            if Resident.can_run(plan) and (resident := binding.resident(plan, chains)):
                runners[chains] = Resident(*resident, plan, self.dtype)
            else:
                runners[chains] = Staged(binding, plan, chains)
        return runners[chains]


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
