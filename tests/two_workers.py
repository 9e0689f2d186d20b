"""What a test and a benchmark of data split over two Dask workers share."""

from uuid import uuid4

import dask.array as da
import numpy as np


def halves(client, array):
    """One half on each worker. The chunks are no tasks, which the scheduler could put anywhere."""
    name, parts, graph = uuid4().hex, np.array_split(array, 2), {}
    for i, (half, worker) in enumerate(zip(parts, client.nthreads(), strict=True)):
        key = (name, i, *[0] * (array.ndim - 1))
        graph |= client.scatter({key: half}, workers=worker)
    chunks = tuple(map(len, parts)), *((size,) for size in array.shape[1:])
    return da.Array(graph, name, chunks, array.dtype)


def bytes_sent(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())
