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
        langevin_update(1, x + i, g + i, z + i, drift, spread * root(x[i] if x[i] > 0 else 0))


cdef inline void scaled_update(int64_t n, output x, source g, normals z, source s,
                               real drift, real spread) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        langevin_update(1, x + i, g + i, z + i, drift * s[i] * s[i], spread * s[i])


cdef void uneven_step(Tile *tile, const Chunk *chunk, const float *z,
                      const real *row) noexcept nogil:
    """For coefficients that differ between coordinates."""
    cdef int64_t j, at
    if chunk.positive:
        positive_update(tile.size, tile.x, tile.g, z, row[0], row[1])
    elif chunk.scaled:
        if chunk.learning:
            adapt_scale(tile, chunk)
        scaled_update(tile.size, tile.x, tile.g, z, tile.scale, row[0], row[1])
    else:
        for j in range(chunk.width):
            at = j * tile.lanes
            langevin_update(tile.lanes, tile.x + at, tile.g + at, z + at, row[j],
                            row[chunk.width + j])


cdef void langevin(Tile *tile, const Chunk *chunk) noexcept nogil:
    cdef int64_t iteration
    cdef const real *row
    cdef const float *z
    cdef bint uneven = chunk.positive or chunk.scaled or chunk.width > 1
    for iteration in range(chunk.first, chunk.end):
        row = begin_iteration(tile, chunk, iteration)
        z = sgmc_take(&tile.noise, iteration, tile.dim)
        if not gradient(tile, iteration, NULL):
            return
        if uneven:
            uneven_step(tile, chunk, z, row)
        elif tile.size == 1:
            # A constant length removes the vector prologue, which would double a scalar's cost.
            langevin_update(1, tile.x, tile.g, z, row[0], row[1])
        else:
            langevin_update(sgmc_whole_vectors(tile.size), tile.x, tile.g, z, row[0], row[1])
        if not end_iteration(tile, chunk):
            return
