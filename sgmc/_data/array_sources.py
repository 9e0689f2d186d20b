"""Reading spans of rows, and scattered rows, from each kind of array, in bounded memory."""

import math
import mmap
import os
import zlib
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from sgmc._core import Array
from sgmc._core.machine import MB

Shape = tuple[int, ...]
# Rows of a file that lie further apart than this are quicker to read singly.
SPARSE_BYTES = 2**16


class Source:
    """Anything that gives an array for a slice of its rows, such as an HDF5 or Zarr array.

    Reading any part of a compressed chunk costs the whole chunk. So reads take whole chunks, a
    `span` of rows at a time, and a pass keeps the latest span for its next block.
    """

    is_dask = False

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, tuple(map(int, array.shape)), array.dtype
        self.row_bytes = max(1, math.prod(self.shape[1:]) * array.dtype.itemsize)
        chunk = (getattr(array, "chunks", None) or [None])[0]
        self.chunk_rows = int(np.max(chunk or max(1, 2**15 // self.row_bytes)))
        # A chunk that is a large share of the whole is cut up, and so is unpacked more than once.
        most = np.clip(self.shape[0] * self.row_bytes // 32, 2 * MB, 128 * MB)
        pieces = math.ceil(self.chunk_rows * self.row_bytes / most)
        self.chunk_rows = math.ceil(self.chunk_rows / pieces)
        self.span = self.chunk_rows * max(1, 2 * MB // (self.chunk_rows * self.row_bytes))
        self._held: tuple[int, Any] = (-1, None)

    @staticmethod
    def piece_bytes(total: int) -> int:
        """How much of `total` to gather at once. Each gathering may cost a pass."""
        return max(total // 32, min(total // 16, 16 * MB))

    def loaded_bytes(self) -> int:
        """Its size as floats. Only float32 stays narrow."""
        columns = math.prod(self.shape[1:]) * len(self.dtype.names or [None])
        width = 4 if self.dtype.kind == "f" and self.dtype.itemsize == 4 else 8
        return self.shape[0] * max(self.row_bytes, columns * width)

    def is_on_cluster(self) -> bool:
        return False

    def read(self, start: int, stop: int) -> Array:
        parts = [
            self._span_at(first)[max(0, start - first) : stop - first]
            for first in range(start - start % self.span, stop, self.span)
        ]
        if stop == self.shape[0]:
            self._held = -1, None
        return (np.ma if any(map(np.ma.isMA, parts)) else np).concatenate(parts)

    def gather(self, rows: Array) -> Array:
        """`rows` are sorted. Each run of neighbouring chunks that holds some is read once."""
        apart = (np.diff(rows // self.chunk_rows) > 1) | (np.diff(rows // self.span) > 0)
        edges = [0, *(np.flatnonzero(apart) + 1), len(rows)]
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for low, high in pairwise(edges):
            # Any masked entries have been refused by now.
            out[low:high] = self._pick(rows[low:high])
        return out

    def _pick(self, rows: Array) -> Array:
        return self._slice(int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]]

    def _span_at(self, first: int) -> Array:
        held = self._held
        if held[0] != first:
            held = self._held = -1, None
            held = self._held = first, self._slice(first, min(first + self.span, self.shape[0]))
        return held[1]

    def _slice(self, start: int, stop: int) -> Array:
        return np.asanyarray(self.array[start:stop])

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopening(Source, self.array)

    def _reopening(self, opener: Callable[..., "Source"], *arguments: object) -> tuple[Any, ...]:
        """A file travels by its name, which in another process may lead to other data or none."""
        return _reopen, (opener, arguments, self.shape, self.dtype, self._fingerprint())

    def _fingerprint(self) -> int:
        rows = self.gather(np.unique(np.linspace(0, self.shape[0] - 1, 5).astype(int)))
        entries = rows.reshape(len(rows), -1)[:, :256].tolist()
        return zlib.crc32(repr((self.shape, entries)).encode())


class Hdf5Source(Source):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.place = os.path.abspath(array.file.filename), array.name

    def _slice(self, start: int, stop: int) -> Array:
        if not self.array.id.valid:
            raise ValueError(
                f"The HDF5 file {self.place[0]} has been closed. Its rows are read as they are "
                "needed, so keep it open while the model is in use."
            )
        return super()._slice(start, stop)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopening(_open_hdf5, *self.place)


class MissingSource(Source):
    """A file that could not be opened again. It fails when read, since an error while a task is
    being unpickled kills the worker."""

    def __init__(self, shape: Shape, dtype: np.dtype, fault: str) -> None:
        super().__init__(np.broadcast_to(np.empty((), dtype), shape))
        self.fault = fault

    def _slice(self, start: int, stop: int) -> Array:
        raise ValueError(
            f"The model's data is in a file, which a worker or a copy of the model opens by its "
            f"name, but {self.fault}. Keep the file unchanged at a path that all workers share, or "
            "leave out executor."
        )


class NumpySource(Source):
    """A NumPy array, which may be a view of a mapped file."""

    def __init__(self, array: Array) -> None:
        super().__init__(array)
        self.mapping = _mapping_of(array)
        # Forgetting the pages of a copy-on-write map would undo the caller's changes to it.
        self._shared = self.mapping is not None and self.mapping.mode != "c"
        self.chunk_rows = self.span = max(1, 4 * MB // max(self.row_bytes, abs(array.strides[0])))

    @staticmethod
    def piece_bytes(total: int) -> int:
        return total // 64

    def read(self, start: int, stop: int) -> Array:
        return self._release(self.array[start:stop].copy())

    def gather(self, rows: Array) -> Array:
        """Far-apart rows are asked of the disk by the thousand, and page by page. Left to itself,
        the system would wait for each in turn, and read hundreds of pages around it."""
        stride = self.array.strides[0]
        sparse = (rows[-1] - rows[0]) * stride > SPARSE_BYTES * len(rows)
        if self.mapping is None or not sparse or stride < self.row_bytes:
            return super().gather(rows)
        start = self._offset() + self.mapping.offset % mmap.ALLOCATIONGRANULARITY
        parts = []
        for some in np.split(rows, range(4096, len(rows), 4096)):
            for at in (start + some * stride).tolist():
                within = at % mmap.PAGESIZE
                self.mapping.base.madvise(mmap.MADV_WILLNEED, at - within, within + self.row_bytes)
            parts.append(super().gather(some))
        return np.concatenate(parts)

    def _offset(self) -> int:
        return self.array.ctypes.data - self.mapping.ctypes.data

    def _pick(self, rows: Array) -> Array:
        return self._release(self.array[rows])

    def _release(self, copied: Array) -> Array:
        """The pages stay in the system's cache, but no longer count as this process's memory."""
        if self._shared:
            self.mapping.base.madvise(mmap.MADV_DONTNEED)
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        array, mapping = self.array, self.mapping
        if not (self._shared and mapping.filename) or np.ma.isMA(array):
            return NumpySource, (array,)
        offset = mapping.offset + self._offset()
        layout = array.shape, array.dtype, offset, array.strides
        return self._reopening(_open_map, mapping.filename, *layout)


def _mapping_of(array: Any) -> Any:
    """The np.memmap that opened the file of which an array is a view, or None."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def _reopen(
    opener: Callable[..., Source], arguments: tuple, shape: Shape, dtype: np.dtype, fingerprint: int
) -> Source:
    try:
        source = opener(*arguments)
        if source._fingerprint() == fingerprint:
            return source
    except Exception as error:
        return MissingSource(shape, dtype, f"that failed ({error})")
    # Zarr reads chunks that are not there as zeros.
    return MissingSource(shape, dtype, "the data found there is different, or missing")


def _open_hdf5(path: str, name: str) -> Source:
    import h5py

    return Hdf5Source(h5py.File(path, "r")[name])


def _open_map(path: str, shape: Shape, dtype: np.dtype, offset: int, strides: Shape) -> Source:
    return NumpySource(np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides))
