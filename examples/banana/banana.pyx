"""A package that supplies a C target to sgmc, and drives sgmc's loops without the GIL.

    trace = sgmc.sample(banana.target(0.3), seed=0)
    means, squares = banana.moments(sgmc.Chain(banana.target(0.3), seed=0), 100_000)
"""

cimport cython
from libc.stdint cimport int64_t

cimport sgmc

import numpy as np


cdef extern from "density.h":
    sgmc.sgmc_target banana_target(double *bend)

cdef enum:
    BLOCK = 256

cdef const sgmc.sgmc_api *api = sgmc.sgmc_import()


cdef class Bend:
    cdef double value


def target(double bend):
    """A capsule that sgmc.sample and sgmc.Chain take as a target."""
    cdef Bend owner = Bend()
    owner.value = bend
    cdef sgmc.sgmc_target made = banana_target(&owner.value)
    return api.wrap(&made, owner)


@cython.boundscheck(False)
def moments(chain, int64_t draws):
    """Each chain's means and mean squares over its next draws, which are never all in memory."""
    cdef sgmc.sgmc_handle *handle = api.open(chain, draws)
    cdef int64_t chains = api.chains(handle), dim = api.dim(handle), left = draws, n, c, i, j
    cdef double value
    cdef double[::1] block
    cdef double[:, :, ::1] sums
    try:
        block, sums = np.empty(chains * BLOCK * dim), np.zeros((2, chains, dim))
        with nogil:
            while left:
                n = min(left, BLOCK)
                if api.advance(handle, n, &block[0]) < n:
                    break
                left -= n
                for c in range(chains):
                    for i in range(n):
                        for j in range(dim):
                            value = block[(c * n + i) * dim + j]
                            sums[0, c, j] += value
                            sums[1, c, j] += value * value
    finally:
        api.close(handle)  # raises DivergenceError, or whatever else stopped the chain
    return np.asarray(sums) / draws
