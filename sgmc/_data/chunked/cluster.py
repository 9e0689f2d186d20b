"""A pass over Dask arrays as a task for each chunk, whose results alone travel."""

import io
import pickle
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import cloudpickle
import numpy as np

from sgmc._core.validation import Array

from .array import Chunked, wrap
from .graphs import chunk_key, compute
from .sources import Source, Spread

# How many results one task combines.
FAN_IN = 16


def fold_on_workers(
    function: Callable[[list[Any], int], Any],
    arrays: Sequence[Any],
    size: int,
    combine: Callable[[Any, Any], Any],
    heights: tuple[int, ...],
) -> Any:
    """As `fold`. Arrays that are not Dask's are cut to the same `heights`, and sent along."""
    arrays = [wrap(array) for array in arrays]
    sources = [source for array in arrays if array is not None for source in array.sources]
    spread = {
        source: source.array.rechunk((heights, *source.shape[1:]))
        for source in sources
        if isinstance(source, Spread)
    }
    name, work = f"sgmc-pass-{uuid4().hex}", Work(function, arrays, size, combine)
    graph: dict[Any, Any] = {(name, "work"): (partial(_identity, work),)}
    keys: list[Any] = []
    for i, (start, stop) in enumerate(pairwise(accumulate(heights, initial=0))):
        if start < stop:
            raw = [chunk_key(spread[s], i) if s in spread else s.read(start, stop) for s in sources]
            keys.append((name, 0, i))
            graph[keys[-1]] = (partial(Work.on_chunk, first=start), (name, "work"), *raw)
    while len(keys) > 1:
        groups = [keys[at : at + FAN_IN] for at in range(0, len(keys), FAN_IN)]
        keys = [(name, keys[0][1] + 1, i) for i in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = (Work.on_results, (name, "work"), *group)
    return compute(name, graph, keys[:1], list(spread.values()))[0]


class Work:
    """What every task of a pass does. It is pickled without the data that it refers to."""

    def __init__(self, function: Any, arrays: Sequence[Chunked | None], size: int, combine: Any):
        self.function, self.arrays, self.size, self.combine = function, arrays, size, combine

    def on_chunk(self, *raw: Array, first: int) -> Any:
        def on_block(at: int) -> Any:
            parts = (part[at : at + self.size] for part in raw)
            block = [
                None if array is None else array.finish([next(parts) for _ in array.sources])
                for array in self.arrays
            ]
            return self.function(block, first + at)

        with np.errstate(all="ignore"):
            return reduce(self.combine, map(on_block, range(0, len(raw[0]), self.size)))

    def on_results(self, *results: Any) -> Any:
        with np.errstate(all="ignore"):
            return reduce(self.combine, results)

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        WithoutData(buffer).dump((self.function, self.arrays, self.size, self.combine))
        return _unpack, (buffer.getvalue(),)


class WithoutData(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (tuple, ()) if isinstance(value, Source) else super().reducer_override(value)


def _unpack(pickled: bytes) -> Work:
    return Work(*pickle.loads(pickled))


def _identity(work: Work) -> Work:
    return work
