"""Dask arrays, whose rows are picked out and summed where their chunks are. Only results travel."""

import inspect
import io
import pickle
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import cloudpickle
import numpy as np
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph

from sgmc._core import Array
from sgmc._core.machine import MB

from .array_sources import Source

# How many results one task combines.
FAN_IN = 16


class DaskSource(Source):
    is_dask = True

    def __init__(self, array: Any) -> None:
        if np.isnan(array.shape).any():
            raise ValueError(
                f"This Dask array has shape {array.shape}, so its rows cannot be numbered. Call "
                "its compute_chunk_sizes() first."
            )
        super().__init__(array)
        self.array = array.rechunk((array.chunks[0], *array.shape[1:]))

    @staticmethod
    def piece_bytes(total: int) -> int:
        return max(total // 32, 16 * MB)

    def is_on_cluster(self) -> bool:
        """Dask's own schedulers are functions, and a cluster's is a method of its client."""
        return inspect.ismethod(get_scheduler(collections=[self.array]))

    def gather(self, rows: Array) -> Array:
        """A task for each chunk that holds some. Dask's own indexing takes a Python step a row."""
        starts = np.cumsum([0, *self.array.chunks[0]])
        name, graph = f"sgmc-rows-{uuid4().hex}", {}
        for i, (low, high) in enumerate(pairwise(np.searchsorted(rows, starts))):
            if low < high:
                graph[name, i] = partial(_pick, rows[low:high] - starts[i]), _key(self.array, i)
        return np.concatenate(_compute(name, graph, list(graph), [self.array]))

    def _slice(self, start: int, stop: int) -> Array:
        return self.array[start:stop].compute()

    def __reduce__(self) -> tuple[Any, ...]:
        return DaskSource, (self.array,)


def fold_on_workers(work: "Pass", sources: Sequence[Source], heights: tuple[int, ...]) -> Any:
    """Make a pass in chunks of these `heights`. The rows of sources that are not Dask's are read
    here, and sent along."""
    lazy = {s: s.array.rechunk((heights, *s.shape[1:])) for s in sources if s.is_dask}
    name = f"sgmc-pass-{uuid4().hex}"
    graph: dict[Any, Any] = {(name, "work"): (partial(_identity, work),)}
    keys: list[Any] = []
    for i, (start, stop) in enumerate(pairwise(accumulate(heights, initial=0))):
        if start < stop:
            raw = [_key(lazy[s], i) if s in lazy else s.read(start, stop) for s in sources]
            keys.append((name, 0, i))
            graph[keys[-1]] = (partial(Pass.on_chunk, first=start), (name, "work"), *raw)
    while len(keys) > 1:
        groups = [keys[at : at + FAN_IN] for at in range(0, len(keys), FAN_IN)]
        keys = [(name, keys[0][1] + 1, i) for i in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = (Pass.on_results, (name, "work"), *group)
    return _compute(name, graph, keys[:1], list(lazy.values()))[0]


class Pass:
    """What every task of a pass does: combine, in order, on_block(`size` rows of each source,
    number of the first). It is pickled without the data that it refers to."""

    def __init__(self, on_block: Callable, size: int, combine: Callable) -> None:
        self.on_block, self.size, self.combine = on_block, size, combine

    def on_chunk(self, *raw: Array, first: int) -> Any:
        def block_at(at: int) -> Any:
            return self.on_block((part[at : at + self.size] for part in raw), first + at)

        with np.errstate(all="ignore"):
            return reduce(self.combine, map(block_at, range(0, len(raw[0]), self.size)))

    def on_results(self, *results: Any) -> Any:
        with np.errstate(all="ignore"):
            return reduce(self.combine, results)

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        WithoutData(buffer).dump((self.on_block, self.size, self.combine))
        return _unpack, (buffer.getvalue(),)


class WithoutData(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return (tuple, ()) if isinstance(value, Source) else super().reducer_override(value)


def _unpack(pickled: bytes) -> Pass:
    return Pass(*pickle.loads(pickled))


def _identity(work: Pass) -> Pass:
    return work


def _pick(rows: Array, chunk: Array) -> Array:
    return np.asarray(chunk[rows])


def _key(array: Any, number: int) -> tuple[Any, ...]:
    return (array.name, number, *[0] * (array.ndim - 1))


def _compute(name: str, graph: dict[Any, Any], keys: list[Any], arrays: list[Any]) -> list[Any]:
    layers = HighLevelGraph.from_collections(name, graph, arrays).cull(set(keys))
    return list(get_scheduler(collections=arrays)(layers, keys))
