# The Langevin loop. A row of coefficients is (drift, spread):
#
#     x += drift g + spread z

cdef inline void langevin_update(int64_t n, output x, source g, normals z,
                                 real drift, real spread) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        x[i] = fma(drift, g[i], fma(spread, z[i], x[i]))


cdef inline void positive_update(int64_t n, output x, source g, normals z,
                                 real drift, real spread) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        x[i] = magnitude(fma(drift, g[i], fma(spread * <real>sqrt(x[i]), z[i], x[i])))


cdef void langevin(Tile *tile, const Chunk *chunk) noexcept nogil:
    cdef int64_t iteration
    cdef const real *row
    cdef const float *z
    for iteration in range(chunk.first, chunk.end):
        row = begin_iteration(tile, chunk, iteration)
        z = sgmc_take(&tile.noise, iteration, tile.dim)
        if not gradient(tile, iteration, NULL):
            return
        if chunk.positive:
            positive_update(tile.size, tile.x, tile.g, z, row[0], row[1])
        elif tile.size == 1:
            # A constant length removes the vector prologue, which would double a scalar's cost.
            langevin_update(1, tile.x, tile.g, z, row[0], row[1])
        else:
            langevin_update(tile.size, tile.x, tile.g, z, row[0], row[1])
        if not end_iteration(tile, chunk):
            return
