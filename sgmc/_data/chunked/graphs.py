"""Running tasks of sgmc's own on the chunks of Dask arrays."""

import inspect
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import numpy as np
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph

from sgmc._core.validation import Array


def runs_on_cluster(array: Any) -> bool:
    """Dask's own schedulers are functions, and a cluster's is a method of its client."""
    return inspect.ismethod(get_scheduler(collections=[array]))


def gather_on_workers(array: Any, rows: Array) -> list[Array]:
    """The sorted `rows` that each chunk holds. Dask's own indexing takes a Python step a row."""
    starts = np.cumsum([0, *array.chunks[0]])
    name, graph = f"sgmc-rows-{uuid4().hex}", {}
    for i, (low, high) in enumerate(pairwise(np.searchsorted(rows, starts))):
        if low < high:
            graph[name, i] = (partial(_pick, rows[low:high] - starts[i]), chunk_key(array, i))
    return compute(name, graph, list(graph), [array])


def _pick(rows: Array, chunk: Array) -> Array:
    return np.asarray(chunk[rows])


def chunk_key(array: Any, number: int) -> tuple[Any, ...]:
    return (array.name, number, *[0] * (array.ndim - 1))


def compute(name: str, graph: dict[Any, Any], keys: list[Any], arrays: list[Any]) -> list[Any]:
    layers = HighLevelGraph.from_collections(name, graph, arrays).cull(set(keys))
    return list(get_scheduler(collections=arrays)(layers, keys))
