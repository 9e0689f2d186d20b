"""Finds the GPU, and moves state and draws to and from it chunk by chunk."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import cupy, to_device
from sgmc._core.validation import Array

from ...plan import Chunk, Outcome, Plan, State, Status
from .. import Backend
from . import arguments, layout
from .binding import Binding
from .runners import Estimator, Resident, Staged, make_runner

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
        with _explaining_memory():
            runner, moved = self._runner(plan, len(state.position)), arguments.state(plan, state)
            for piece, kept in _pieces(chunk, state.position.nbytes):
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

    def _runner(self, plan: Plan, chains: int) -> Resident | Staged:
        runners = self._runners.setdefault(plan, {})
        if chains not in runners:
            # It gets a copy of the plan, since a value that held its own key would never be freed.
            runners[chains] = make_runner(self.binding, replace(plan), chains)
        return runners[chains]


def _pieces(chunk: Chunk, draw_bytes: int) -> Iterator[tuple[Chunk, slice]]:
    """Parts of a chunk whose draws fit the buffer, each with the places of those draws."""
    span = min(MOST_ITERATIONS, max(1, layout.BUFFER_BYTES // draw_bytes) * chunk.thin)
    for first in range(chunk.first, chunk.end, span):
        yield chunk.part(first, min(first + span, chunk.end))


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
