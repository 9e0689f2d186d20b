# The friction loop. An integrator is a row of coefficients for one linear step,
#
#     x += xp p + xg g + xz z
#     p  = pp p + pg g + pz z
#
# followed in the row by the sd of a redrawn momentum and the share of g in the step after it.

cdef enum:
    XP
    XG
    XZ
    PP
    PG
    PZ
    REDRAWN_SD
    FIRST_KICK


cdef inline void friction_update(int64_t n, output x, output p, source g, normals z, source row,
                                 int64_t width, int64_t stride) noexcept nogil:
    """`stride` is 1 for a coefficient an element, and 0 for one shared by all."""
    cdef int64_t i
    cdef const real *c
    for i in range(n):
        c = row + i * stride
        x[i] = fma(c[XG * width], g[i], fma(c[XP * width], p[i], fma(c[XZ * width], z[i], x[i])))
        p[i] = fma(c[PG * width], g[i], fma(c[PP * width], p[i], c[PZ * width] * z[i]))


cdef inline void friction_step(Tile *tile, const float *z, const real *row,
                               int64_t width) noexcept nogil:
    cdef int64_t j, at
    if tile.size == 1:
        friction_update(1, tile.x, tile.p, tile.g, z, row, 1, 0)
    elif width == 1:
        friction_update(tile.size, tile.x, tile.p, tile.g, z, row, 1, 0)
    elif tile.lanes == 1:
        friction_update(tile.size, tile.x, tile.p, tile.g, z, row, width, 1)
    else:
        for j in range(width):
            at = j * tile.lanes
            friction_update(tile.lanes, tile.x + at, tile.p + at, tile.g + at, z + at, row + j,
                            width, 0)


cdef void scalar_steps(Tile *tile, const real *row, int64_t index, int64_t end) noexcept nogil:
    """The rest of a lone scalar chain's trajectory, with its state held in registers."""
    cdef const sgmc_target *target = &tile.run.target
    cdef real g, x = tile.x[0], p = tile.p[0]
    cdef float noise = 0
    while index < end and not tile.run.stop:
        if target.noisy:
            noise = sgmc_take(&tile.gradient_noise, index, 1)[0]
        g = target.scalar_gradient(target.data, x, noise)
        friction_update(1, &x, &p, &g, sgmc_take(&tile.noise, index, 1), row, 1, 0)
        index += 1
    tile.x[0], tile.p[0] = x, p


cdef void friction(Tile *tile, const Chunk *chunk) noexcept nogil:
    cdef int64_t iteration, index, i, width = chunk.width, n_steps = chunk.n_steps
    cdef const real *row
    cdef const float *z
    cdef bint scalar = tile.size == 1 and tile.run.target.scalar_gradient and not tile.run.centre
    for iteration in range(chunk.first, chunk.end):
        row = begin_iteration(tile, chunk, iteration)
        if chunk.refresh or iteration == 0:
            redraw_momentum(tile, row[REDRAWN_SD * width])
        for index in range(iteration * n_steps, (iteration + 1) * n_steps):
            z = sgmc_take(&tile.noise, index, tile.dim)
            if not gradient(tile, index, NULL):
                return
            if chunk.refresh and index == iteration * n_steps:
                for i in range(tile.size):
                    tile.g[i] *= row[FIRST_KICK * width]
            friction_step(tile, z, row, width)
            if scalar and n_steps > 1:
                scalar_steps(tile, row, index + 1, (iteration + 1) * n_steps)
                break
        if not end_iteration(tile, chunk):
            return
