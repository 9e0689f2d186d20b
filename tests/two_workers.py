"""What a test and a benchmark of data split over two Dask workers share."""

import dask.array as da
import numpy as np


def halves(client, array):
    """One half on each worker."""
    parts = [
        da.from_delayed(client.scatter(half, workers=worker, hash=False), half.shape, half.dtype)
        for half, worker in zip(np.array_split(array, 2), client.nthreads(), strict=True)
    ]
    return da.concatenate(parts)


def bytes_sent(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())
