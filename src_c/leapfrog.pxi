# The leapfrog loop at unit mass. Its tile.p holds h p, the distance that a step drifts.

cdef enum:   # a row of coefficients
    STEP
    MOMENTUM_SD
    TEMPERATURE
    LENGTH


cdef inline void leap(int64_t n, output x, output v, source g, real kick) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        sgmc_leap(x + i, v + i, kick, g[i])


cdef inline void follow_leaps(Tile *tile, real h_squared, int64_t steps) noexcept nogil:
    """Leave the steps to the target, in stretches short enough for Ctrl-C."""
    cdef sgmc_trajectory t = sgmc_trajectory(tile.lanes, 0, tile.x, tile.p, h_squared, NULL, NULL,
                                             NULL)
    while steps and not tile.run.stop:
        t.steps = min(steps, 256)
        tile.run.follow(tile.run.target.data, &t)
        steps -= t.steps


cdef void leapfrog(Tile *tile, const Chunk *chunk) noexcept nogil:
    cdef int64_t iteration, index, last
    cdef const real *row
    cdef real kick, h_squared
    cdef double *current = tile.current if chunk.metropolis else NULL
    cdef double *proposed = tile.proposed if chunk.metropolis else NULL
    # An exact gradient carries over from one trajectory to the next. A random one is drawn anew,
    # so that positions alone are enough to go on from.
    cdef bint random = tile.run.target.noisy or tile.run.batches.size
    cdef bint follows = not random and can_follow(tile)
    for iteration in range(chunk.first, chunk.end):
        row = begin_iteration(tile, chunk, iteration)
        index = iteration * (chunk.n_steps + 1)
        if (random or iteration == chunk.first) and not gradient(tile, index, current):
            return
        h_squared = row[STEP] * row[STEP]
        redraw_momentum(tile, row[STEP] * row[MOMENTUM_SD])
        if chunk.metropolis:
            begin_test(tile)
            add_kinetic(tile, tile.error, 0, -0.5 / h_squared)
        kick, last = h_squared / 2, index + <int64_t>row[LENGTH]
        while index < last:
            if tile.size == 1:
                leap(1, tile.x, tile.p, tile.g, kick)
            else:
                leap(tile.size, tile.x, tile.p, tile.g, kick)
            kick, index = h_squared, index + 1
            if follows:
                follow_leaps(tile, h_squared, last - index)
                index = last
            if not gradient(tile, index, proposed if index == last else NULL):
                return
        if chunk.metropolis:
            add_kinetic(tile, tile.error, h_squared / 2, 0.5 / h_squared)
            metropolis_test(tile, chunk, row[TEMPERATURE])
        if not end_iteration(tile, chunk):
            return
