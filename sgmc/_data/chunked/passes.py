"""Full passes over rows of data, block by block, wherever the rows are."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from .array import Chunked
from .limits import affordable_reader
from .sources import MB, Spread


def add(total: Any, part: Any) -> Any:
    """Tuples are added term by term, and lists are joined."""
    return tuple(map(add, total, part)) if isinstance(total, tuple) else total + part


def fold(
    function: Callable[[list[Any], int], Any],
    arrays: Sequence[Any],
    size: int,
    mapper: Callable[..., Iterable[Any]] = map,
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

    chunked = [array for array in arrays if isinstance(array, Chunked)]
    if not chunked:
        return reduce(combine, mapper(lambda first: function(*block_at(first)), starts))
    widest = max((s for array in chunked for s in array.sources), key=lambda s: s.row_bytes)
    if isinstance(widest, Spread):
        from .cluster import fold_on_workers

        return fold_on_workers(function, arrays, size, combine, widest.array.chunks[0])

    # glibc hands memory back to the system after every block, at half the speed, until it has
    # once seen a larger array freed.
    np.empty(4 * MB, np.uint8)
    # One thread reads the next group of blocks, in order, while the mapper shares out this one.
    total = sum(array.nbytes for array in chunked)
    count = math.ceil(min(max(total / 128, MB), 32 * MB) / total * len(starts))
    groups = (starts[at : at + count] for at in range(0, len(starts), count))
    read = ahead(lambda group: [block_at(first) for first in group], groups)
    parts = (mapper(lambda block: function(*block), blocks) for blocks in read)
    return reduce(combine, chain.from_iterable(parts))


def ahead(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """As map, but a thread works on the next item while the caller uses this one's result."""
    if not affordable_reader():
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
