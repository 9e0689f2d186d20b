"""Arrays too large to load, which are read by their rows, and full passes over any rows of data."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from sgmc._core import Array, Mapper, machine
from sgmc._core.machine import MB

from .array_sources import Hdf5Source, NumpySource, Source

Part = TypeVar("Part")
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

    def __getitem__(self, rows: slice | Array) -> Array:
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(len(self))
            if start < stop:
                return self.from_raw([source.read(start, stop) for source in self.sources])
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        if not rows.size:
            return np.empty(rows.shape + self.shape[1:], self.dtype)
        if rows.ndim == 1 and (rows[1:] > rows[:-1]).all():
            return self.from_raw([source.gather(rows) for source in self.sources])
        distinct, places = np.unique(rows, return_inverse=True)
        return self[distinct][places.reshape(rows.shape)]

    def from_raw(self, raw: Iterable[Array]) -> Array:
        """Takes from `raw` one block for each of its sources."""
        return np.require(self.convert(*islice(raw, len(self.sources))), requirements=["C", "A"])

    def spans(self) -> Iterator[slice]:
        """All the rows, a few megabytes at a time."""
        size = max(1, 2 * MB * len(self) // max(1, self.nbytes))
        return (slice(start, start + size) for start in range(0, len(self), size))

    def in_place(self) -> Array | None:
        """The caller's own array, if it is already all that this stands for."""
        source, array = self.sources[0], self.sources[0].array
        is_unconverted = self.convert is _in_native_order and isinstance(source, NumpySource)
        if is_unconverted and not np.ma.isMA(array) and array.dtype == self.dtype:
            return np.asarray(array) if array.flags.c_contiguous and array.flags.aligned else None
        return None

    def __array__(self, *arguments: object, **options: object) -> Array:
        raise TypeError(
            f"This needs all {self.nbytes / 1e9:,.2g} GB of an array in memory, but the array is "
            "read from a file or a cluster by its rows. Load it with np.array first, if it fits."
        )


def any_chunked(arrays: Iterable[object]) -> bool:
    return any(isinstance(array, Chunked) for array in arrays)


def is_large(*arrays: object) -> bool:
    """Whether arrays outside the process's own memory are to stay there, and be read by rows.

    They are if they would not fit comfortably, or if they were put on a cluster.
    """
    if any_chunked(arrays):
        return True
    sources = [source for source in map(_source_of, arrays) if source]
    outside = [s for s in sources if not isinstance(s, NumpySource) or s.mapping is not None]
    held = sum(source.shape[0] * source.row_bytes for source in outside)
    if held <= min(BLOCK_BYTES, SMALL_BYTES):
        return False
    if any(source.is_on_cluster() for source in outside):
        return True
    needed = sum(source.loaded_bytes() for source in outside) + BYTES_A_ROW * outside[0].shape[0]
    return needed > min(SMALL_BYTES, SHARE_OF_MEMORY * machine.allowance())


def load(data: Any) -> Any:
    """A NumPy array for one that is held elsewhere. Maps and other things come back as they are."""
    return data if isinstance(data, np.ndarray | Chunked) or not _source_of(data) else wrap(data)[:]


def wrap(data: Any) -> Any:
    """A Chunked for any array, in memory or not. Other things come back as they are."""
    source = None if isinstance(data, Chunked) else _source_of(data)
    return Chunked([source], _in_native_order) if source else data


def _in_native_order(block: Array) -> Array:
    if not block.dtype.isnative:
        block = block.astype(block.dtype.newbyteorder("="))
    return block if np.ma.is_masked(block) else np.asarray(block)


def _in_turn(first: Callable[..., Array], second: Callable[[Array], Array], *raw: Array) -> Array:
    return second(first(*raw))


def _source_of(data: Any) -> Source | None:
    """None for anything but an array with rows that NumPy, or its own slicing, can read."""
    dtype, shape = getattr(data, "dtype", None), getattr(data, "shape", None)
    if not (isinstance(dtype, np.dtype) and shape):
        return None
    if isinstance(data, np.ndarray):
        return NumpySource(data)
    if hasattr(data, "dims") and hasattr(getattr(data, "data", None), "dask"):
        data = data.data  # xarray around Dask
    if hasattr(data, "dask") and hasattr(data, "chunks"):
        from .dask_source import DaskSource

        return DaskSource(data)
    if "h5py" in sys.modules and isinstance(data, sys.modules["h5py"].Dataset):
        return Hdf5Source(data)
    # Series, sparse matrices and tensors are in memory, and are read in their own ways.
    in_memory = any(hasattr(type(data), name) for name in ("to_numpy", "nnz", "__dlpack__"))
    return None if in_memory or not hasattr(data, "__getitem__") else Source(data)


def add(total: Any, part: Any) -> Any:
    """Tuples are added term by term, and lists are joined."""
    return tuple(map(add, total, part)) if isinstance(total, tuple) else total + part


def fold(
    function: Callable[[list[Any], int], Any],
    arrays: Sequence[Any],
    size: int,
    mapper: Mapper = map,
    combine: Callable[[Any, Any], Any] = add,
) -> Any:
    """Combine, in order, function(block, number of its first row) over blocks of `size` rows.

    A block holds the same rows of each array, in memory, and None for None. A file gives the same
    blocks as memory does, whatever its chunks. For a Dask array `function` and `combine` run on
    the workers, where they cannot read any Chunked that they refer to.
    """
    n_rows = next(array for array in arrays if array is not None).shape[0]
    starts = range(0, n_rows, size)

    def block_at(first: int) -> tuple[list[Any], int]:
        return [None if array is None else array[first : first + size] for array in arrays], first

    if len(starts) > 1:
        keep_freed_blocks()
    chunked = [array for array in arrays if isinstance(array, Chunked)]
    if not chunked:
        return reduce(combine, mapper(lambda first: function(*block_at(first)), starts))
    widest = max((s for array in chunked for s in array.sources), key=lambda s: s.row_bytes)
    if widest.is_dask:
        from .dask_source import Pass, fold_on_workers

        wrapped = [wrap(array) for array in arrays]
        sources = [source for array in wrapped if array is not None for source in array.sources]

        def on_block(raw: Iterator[Array], first: int) -> Any:
            block = [None if array is None else array.from_raw(raw) for array in wrapped]
            return function(block, first)

        return fold_on_workers(Pass(on_block, size, combine), sources, widest.array.chunks[0])

    # One thread reads the next group of blocks, in order, while the mapper shares out this one.
    total = sum(array.nbytes for array in chunked)
    count = math.ceil(min(max(total / 128, MB), 32 * MB) / total * len(starts))
    groups = (starts[at : at + count] for at in range(0, len(starts), count))
    read = ahead(lambda group: [block_at(first) for first in group], groups)
    parts = (mapper(lambda block: function(*block), blocks) for blocks in read)
    return reduce(combine, chain.from_iterable(parts))


def keep_freed_blocks() -> None:
    """glibc hands memory back to the system after every block, at half the speed or less, until it
    has once seen a larger array freed. From 4 MB on, NumPy would also have the heap take whole
    large pages."""
    np.empty(4 * MB - 1, np.uint8)


def ahead(function: Callable[[Any], Part], items: Iterable[object]) -> Iterator[Part]:
    """As map, but a thread works on the next item while the caller uses this one's result."""
    if machine.soft_limits()[0] <= 1000 * MB:  # too few addresses to spare for a thread
        yield from map(function, items)
        return
    pool, coming = ThreadPoolExecutor(1, "sgmc-read"), []
    try:
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > 1:
                yield coming.pop(0).result()
        if coming:
            yield coming.pop().result()
    finally:
        # Ctrl-C must not wait for a slow read.
        pool.shutdown(wait=False, cancel_futures=True)
