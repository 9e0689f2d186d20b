"""Chains that stay on the device, and the way that their draws come back to the host."""

import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from sgmc._core import Array, DeviceArray
from sgmc._core.device import cupy

from ...dynamics import Statistics
from ...plan import Checkpoint, Chunk, Outcome, Plan
from ...running import RunningChains
from ...sinks import Draws
from . import arguments, layout
from .arguments import Struct

# Moves the first state through a chunk into the second. Returns the chunk's draws too.
RunChunk = Callable[[Plan, Struct, Struct, Chunk, Array], tuple[Outcome, DeviceArray]]


class Downloader:
    """A thread and a stream of their own, so that a copy runs beside the kernels."""

    def __init__(self) -> None:
        cuda = cupy().cuda
        self.thread = ThreadPoolExecutor(1, "sgmc-draws", _begin_thread, (cuda.Device(),))
        self._stream = cuda.runtime.streamCreateWithFlags(cuda.runtime.streamNonBlocking)
        weakref.finalize(self, cuda.runtime.streamDestroy, self._stream)
        self._pinned: Array = np.empty(0, np.uint8)

    def reserve(self, size: int) -> None:
        """Pinning memory, and freeing it, makes the device wait. So it comes before a run."""
        if size > len(self._pinned):
            # Not from CuPy's pool, which would round it up and keep it after the run.
            cuda = cupy().cuda
            memory = cuda.PinnedMemoryPointer(cuda.PinnedMemory(size), 0)
            self._pinned = np.frombuffer(memory, np.uint8, size)

    def fetch(self, array: DeviceArray) -> Array:
        """The array must be finished, and C-contiguous. Its copy lasts until the next call."""
        runtime = cupy().cuda.runtime
        out = self._pinned[: array.nbytes].view(array.dtype).reshape(array.shape)
        ends = out.ctypes.data, array.data.ptr
        runtime.memcpyAsync(*ends, out.nbytes, runtime.memcpyDeviceToHost, self._stream)
        runtime.streamSynchronize(self._stream)
        return out


def _begin_thread(device: DeviceArray) -> None:
    """A thread inherits neither CuPy's current device nor NumPy's errstate."""
    device.use()
    np.seterr(all="ignore")


class DeviceChains(RunningChains):
    """A chunk reads one copy of the state and writes the other, so one that fails spoils nothing.

    While it runs, the downloader's thread takes the draws of the chunk before to the sink. Ctrl-C
    reaches only the main thread, and so cannot leave them half delivered.
    """

    def __init__(
        self,
        run_chunk: RunChunk,
        plan: Plan,
        start: Checkpoint,
        draws: Draws,
        downloader: Downloader,
    ) -> None:
        self._run_chunk, self._downloader = run_chunk, downloader
        self.plan, self.checkpoint, self.draws = plan, start, draws
        self._room = min(super().room(), max(1, layout.BUFFER_BYTES // start.state.position.nbytes))
        # The last good state and its iteration. They change together, whenever Ctrl-C comes.
        self._good: tuple[Struct, int] = {}, start.iteration
        self._deliveries: list[Future[None]] = []
        self._fault: BaseException | None = None

    def room(self) -> int:
        return self._room

    def advance(self, chunk: Chunk, rows: Array) -> Outcome:
        state, iteration = self._good
        with explaining_memory():
            if not state:
                self._downloader.reserve(self._room * self.checkpoint.state.position.nbytes)
                state, self._spare = arguments.states(self.plan, self.checkpoint.state)
                self._good = state, iteration
            outcome, self._kept = self._run_chunk(self.plan, state, self._spare, chunk, rows)
        return outcome

    def commit(self, kept: range, statistics: Statistics) -> None:
        values, self._kept = self._kept, None
        if kept:
            delivery = self._downloader.thread.submit(self._deliver, values, kept, statistics)
            self._deliveries.append(delivery)

    def reached(self, iteration: int, *, clear_tallies: bool) -> None:
        moved, spent = self._spare, self._good[0]
        if clear_tallies and moved["tallies"] is not None:
            moved["tallies"].fill(0)
        self._good, self._spare = (moved, iteration), spent
        # The device holds the draws of two chunks at most.
        if len(self._deliveries) > 1:
            self._deliveries.pop(0).result()
        if self._fault or self.draws.wants_checkpoint:
            self.settle()
            self.draws.reached(self.checkpoint)

    def settle(self) -> None:
        # The thread takes its tasks in order.
        self._downloader.thread.submit(self._raise_fault).result()
        state, iteration = self._good
        if iteration > self.checkpoint.iteration:
            self.checkpoint = Checkpoint(arguments.fetched(state, self.checkpoint.state), iteration)

    def _deliver(self, on_device: DeviceArray, kept: range, statistics: Statistics) -> None:
        if self._fault:
            return
        try:
            values = self._downloader.fetch(on_device)
            while kept:
                room = self.draws.room()[:, : len(kept)]
                count = room.shape[1]
                room[...] = values[:, :count]
                self.draws.commit(kept[:count], statistics)
                values, kept = values[:, count:], kept[count:]
        except BaseException as error:
            self._fault = error

    def _raise_fault(self) -> None:
        if self._fault:
            raise self._fault


@contextmanager
def explaining_memory() -> Iterator[None]:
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
