"""Draws in memory, and the reading in blocks of draws that may be on disk."""

import mmap
import os
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from sgmc._core import Array
from sgmc._core.validation import require_memory

from .plan import Checkpoint

# Changes draws shaped (chains, draws, dim) in place, from unconstrained to the caller's units.
Convert = Callable[[Array], None]


class Draws:
    """Draws in memory, with the statistics that the dynamics name for each.

    `earlier` counts the run's draws that came before these, and are not held here.
    """

    earlier = 0
    folder: os.PathLike[str] | None = None
    # The values of the density's report, if the sink has kept those too.
    reported: Array | None = None

    def __init__(
        self,
        chains: int,
        capacity: int,
        dim: int,
        dtype: type,
        convert: Convert | None = None,
        earlier: int = 0,
    ) -> None:
        check_size(chains, capacity, dim, dtype)
        self.capacity, self.count, self.earlier, self._convert = capacity, 0, earlier, convert
        self._values: Array = np.empty((chains, capacity, dim), dtype)
        self._statistics: dict[str, Array] = {}

    def room(self) -> Array:
        """The part that a backend may write next."""
        return self._values[:, self.count :]

    def commit(self, kept: range, statistics: Mapping[str, Array]) -> None:
        """Count the draws just written, which came from the places `kept` of a chunk."""
        if kept:
            convert_in_blocks(self._convert, self._values[:, self.count : self.count + len(kept)])
            self._count(kept, statistics)

    def refill(self, values: Array, statistics: Mapping[str, Array]) -> None:
        """Begin with an earlier trace's draws."""
        if count := values.shape[1]:
            self._values[:, :count] = values
            self._count(range(count), statistics)

    def _count(self, kept: range, statistics: Mapping[str, Array]) -> None:
        places = slice(self.count, self.count + len(kept))
        for name, values in statistics.items():
            if values.ndim == 1:
                self._keep_shared(name, of_kept(values, kept), places)
                continue
            if name not in self._statistics:
                self._statistics[name] = np.empty((len(values), self.capacity), values.dtype)
            self._statistics[name][:, places] = values
        self.count += len(kept)

    def _keep_shared(self, name: str, values: Array, places: slice) -> None:
        """A statistic that all chains share. A value that never changes is stored once."""
        stored = self._statistics.setdefault(name, values[:1].copy())
        if len(stored) == 1 and (values != stored).any():
            stored = self._statistics[name] = np.repeat(stored, self.capacity)
        if len(stored) > 1:
            stored[places] = values

    @property
    def wants_checkpoint(self) -> bool:
        """A backend for which a checkpoint is costly calls `reached` only when this is true."""
        return False

    def reached(self, checkpoint: Checkpoint) -> None:
        """Called when a chunk has finished, and all its draws are counted."""

    def finish(self, checkpoint: Checkpoint) -> tuple[Checkpoint, Exception | None]:
        """Called when the run ends. Returns the last state kept, and any error in keeping it."""
        return checkpoint, None

    def record(self, findings: list[str]) -> None:
        """Called with what the checks found in a finished run."""

    @property
    def values(self) -> Array:
        return self._values[:, : self.count]

    def statistic(self, name: str) -> Array:
        stored = self._statistics.get(name, np.zeros(1))
        if stored.ndim > 1:
            return stored[:, : self.count]
        return np.broadcast_to(stored[: max(1, self.count)], self.count)


def of_kept(values: Array, kept: range) -> Array:
    return values[kept.start : kept.stop : kept.step] if len(values) > 1 else values


def convert_in_blocks(convert: Convert | None, values: Array) -> None:
    if convert:
        size = max(1, 2**16 // values[:, 0].size)
        for first in range(0, values.shape[1], size):
            convert(values[:, first : first + size])


def draw_blocks(values: Array) -> Iterator[slice]:
    """Spans of a few megabytes of draws. A mapped file's pages are let go after each, since they
    would count as the process's memory."""
    chains, draws, dim = values.shape
    size, pages = max(1, 2**18 // (chains * dim)), getattr(values, "_mmap", None)
    for first in range(0, draws, size):
        yield slice(first, first + size)
        if pages is not None:
            pages.madvise(mmap.MADV_DONTNEED)


def gather(values: Array, chains: int, places: Array) -> Array:
    """The first chains' draws at rising places."""
    if not isinstance(values, np.memmap):
        return values[:chains, places]
    found = np.empty((len(values[:chains]), len(places), values.shape[2]), values.dtype)
    for span in draw_blocks(values):
        i, j = np.searchsorted(places, [span.start, span.stop])
        found[:, i:j] = np.asarray(values)[:chains, places[i:j]]
    return found


def check_size(chains: int, capacity: int, dim: int, dtype: type, besides: int = 0) -> None:
    """`besides` is the bytes that the run has yet to take for other things."""
    require_memory(
        chains * capacity * dim * np.dtype(dtype).itemsize + besides,
        f"{chains:,} chains of {capacity:,} draws in {dim:,} dimensions",
        "Ask for fewer draws, with a larger thin to cover as many iterations, or write them to "
        "disk with store=path.",
    )
