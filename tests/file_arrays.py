"""Arrays that are read by their rows, and short runs on them."""

import numpy as np
from scipy import special

import sgmc

KINDS = ["memmap", "hdf5", "zarr", "dask"]


class Watched:
    """An array in chunks that notes each read."""

    def __init__(self, array, height):
        self.array, self.reads, self.broken = array, [], np.inf
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, (height, *array.shape[1:])

    def __getitem__(self, rows):
        if len(self.reads) >= self.broken:
            raise OSError("the disk is gone")
        self.reads.append(range(rows.start, rows.stop))
        return self.array[rows]

    def chunks_read(self):
        height = self.chunks[0]
        return [c for rows in self.reads for c in range(rows[0] // height, rows[-1] // height + 1)]


def draws(model, sampler=None, **options):
    options = {"draws": 60, "warmup": 10, "seed": 1, "check": False, **options}
    return sgmc.sample(model, sampler, **options).draws


def logistic_model(X, y):
    def gradient(beta, X, y):
        return (y - special.expit(X @ beta))[:, None] * X

    return sgmc.Model(gradient, data=(X, y), dim=X.shape[1], prior=sgmc.Normal(0, 10))
