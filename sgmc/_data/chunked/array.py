"""An array that is read only by its rows, which are converted as they arrive."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sgmc._core import memory
from sgmc._core.validation import Array

from .sources import MB, Resident, Source, source_of

# Data is used in memory if that takes no more than this, nor more than this share of the memory.
SMALL_BYTES = 2**14 * MB
SHARE_OF_MEMORY = 0.25
# What a run in memory holds for each row besides its data: converted columns, and tables of rows.
BYTES_A_ROW = 80
# No more than this is one block, which reading by rows would fetch whole anyway.
BLOCK_BYTES = 4 * MB


class Chunked:
    """Stands in for an array. A slice or an array of row numbers gives C-ordered rows in memory.

    `convert` makes them from the same rows of each source.
    """

    def __init__(self, sources: Sequence[Source], convert: Callable[..., Array]) -> None:
        self.sources, self.convert = tuple(sources), convert
        empty = convert(*(np.empty((0, *s.shape[1:]), s.dtype) for s in sources))
        self.shape, self.dtype = (sources[0].shape[0], *empty.shape[1:]), empty.dtype
        self.ndim, self.size = empty.ndim, math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    def converted(self, convert: Callable[[Array], Array]) -> "Chunked":
        return Chunked(self.sources, partial(_in_turn, self.convert, convert))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(len(self))
            if start < stop:
                return self.finish([source.read(start, stop) for source in self.sources])
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        if not rows.size:
            return np.empty(rows.shape + self.shape[1:], self.dtype)
        if rows.ndim == 1 and (rows[1:] > rows[:-1]).all():
            return self.finish([source.gather(rows) for source in self.sources])
        distinct, places = np.unique(rows, return_inverse=True)
        return self[distinct][places.reshape(rows.shape)]

    def finish(self, raw: Sequence[Array]) -> Array:
        return np.require(self.convert(*raw), requirements=["C", "A"])

    def spans(self) -> Iterator[slice]:
        """All the rows, a few megabytes at a time."""
        size = max(1, 2 * MB * len(self) // max(1, self.nbytes))
        return (slice(start, start + size) for start in range(0, len(self), size))

    def in_place(self) -> Array | None:
        """The caller's own array, if it is already all that this stands for."""
        array = self.sources[0].array
        is_plain = self.convert is _native and isinstance(self.sources[0], Resident)
        if is_plain and not np.ma.isMA(array) and array.dtype == self.dtype:
            return np.asarray(array) if array.flags.c_contiguous and array.flags.aligned else None
        return None

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        raise TypeError(
            f"This needs all {self.nbytes / 1e9:,.2g} GB of an array in memory, but the array is "
            "read from a file or a cluster by its rows. Load it with np.array first, if it fits."
        )


def is_large(*arrays: Any) -> bool:
    """Whether arrays outside the process's own memory are to stay there, and be read by rows.

    They are if they would not fit comfortably, or if they were put on a cluster.
    """
    if any(isinstance(array, Chunked) for array in arrays):
        return True
    sources = [source for source in map(source_of, arrays) if source]
    outside = [s for s in sources if not isinstance(s, Resident) or s.mapping is not None]
    held = sum(source.shape[0] * source.row_bytes for source in outside)
    if held <= min(BLOCK_BYTES, SMALL_BYTES):
        return False
    if any(source.is_on_cluster() for source in outside):
        return True
    needed = sum(source.loaded_bytes() for source in outside) + BYTES_A_ROW * outside[0].shape[0]
    return needed > min(SMALL_BYTES, SHARE_OF_MEMORY * memory.allowance())


def load(data: Any) -> Any:
    """A NumPy array for one that is held elsewhere. Maps and other things come back as they are."""
    return data if isinstance(data, np.ndarray | Chunked) or not source_of(data) else wrap(data)[:]


def wrap(data: Any) -> Any:
    """A Chunked for any array, in memory or not. Other things come back as they are."""
    source = None if isinstance(data, Chunked) else source_of(data)
    return Chunked([source], _native) if source else data


def _native(block: Array) -> Array:
    if not block.dtype.isnative:
        block = block.astype(block.dtype.newbyteorder("="))
    return block if np.ma.is_masked(block) else np.asarray(block)


def _in_turn(first: Callable[..., Array], second: Callable[[Array], Array], *raw: Array) -> Array:
    return second(first(*raw))
