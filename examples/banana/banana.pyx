"""A package that supplies a C target to sgmc, and drives sgmc's loops without the GIL.

    trace = sgmc.sample(banana.target(0.3), seed=0)
    mean, square = banana.moments(sgmc.Chain(banana.target(0.3), seed=0), 100_000)
"""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

cimport sgmc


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


def moments(chain, int64_t draws):
    """The mean and mean square of x and y over a chain's next draws, which it does not keep."""
    cdef sgmc.sgmc_handle *handle = api.open(chain, draws)
    cdef int64_t chains = api.chains(handle), left = draws, n, i
    cdef double[2] mean = [0, 0]
    cdef double[2] square = [0, 0]
    cdef double *block = <double *>malloc(chains * BLOCK * 2 * sizeof(double))
    try:
        if not block:
            raise MemoryError
        if api.dim(handle) != 2:
            raise ValueError("The chain must have two coordinates.")
        with nogil:
            while left:
                n = min(left, BLOCK)
                if api.advance(handle, n, block) < n:
                    break
                left -= n
                for i in range(chains * n * 2):
                    mean[i % 2] += block[i] / (chains * draws)
                    square[i % 2] += block[i] * block[i] / (chains * draws)
    finally:
        free(block)
        api.close(handle)  # raises DivergenceError, or whatever else stopped the chain
    return mean, square
