# The leapfrog loop at unit mass.

cdef enum:   # a row of coefficients
    STEP
    MOMENTUM_SD
    TEMPERATURE
    LENGTH


cdef inline void kick_and_drift(int64_t n, output x, output p, source g,
                                real kick, real drift) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        p[i] = fma(kick, g[i], p[i])
        x[i] = fma(drift, p[i], x[i])


cdef void leapfrog(Tile *tile, const Chunk *chunk) noexcept nogil:
    cdef int64_t iteration, index, last
    cdef const real *row
    cdef real kick, drift
    cdef double *current = tile.current if chunk.metropolis else NULL
    cdef double *proposed = tile.proposed if chunk.metropolis else NULL
    # An exact gradient carries over from one trajectory to the next. A random one is drawn anew,
    # so that positions alone are enough to go on from.
    cdef bint random = tile.run.target.noisy or tile.run.batches.size
    for iteration in range(chunk.first, chunk.end):
        row = begin_iteration(tile, chunk, iteration)
        index = iteration * (chunk.n_steps + 1)
        if (random or iteration == chunk.first) and not gradient(tile, index, current):
            return
        redraw_momentum(tile, row[MOMENTUM_SD])
        if chunk.metropolis:
            begin_test(tile)
            add_kinetic(tile, tile.error, 0, -0.5)
        kick, drift = row[STEP] / 2, row[STEP]
        last = index + <int64_t>row[LENGTH]
        while index < last:
            if tile.size == 1:
                kick_and_drift(1, tile.x, tile.p, tile.g, kick, drift)
            else:
                kick_and_drift(tile.size, tile.x, tile.p, tile.g, kick, drift)
            index += 1
            kick = row[STEP]
            if not gradient(tile, index, proposed if index == last else NULL):
                return
        if chunk.metropolis:
            add_kinetic(tile, tile.error, row[STEP] / 2, 0.5)
            metropolis_test(tile, chunk, row[TEMPERATURE])
        if not end_iteration(tile, chunk):
            return
