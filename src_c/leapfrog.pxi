# The leapfrog loop at unit mass, with the Metropolis rule that sgmc/metropolis.py states.

cdef enum:   # a row of coefficients
    STEP
    MOMENTUM_SD
    TEMPERATURE
    LENGTH


cdef enum:   # a chain's tallies
    PROBABILITY
    ACCEPTED
    BLOWN_UP


cdef inline void kick_and_drift(int64_t n, output x, output p, source g,
                                real kick, real drift) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        p[i] = fma(kick, g[i], p[i])
        x[i] = fma(drift, p[i], x[i])


cdef inline void add_kinetic(const Tile *tile, double *energy, real kick,
                             double factor) noexcept nogil:
    """Add factor |p + kick g|^2 to each lane's energy."""
    cdef int64_t j, lane, lanes = tile.lanes
    cdef double p, total = energy[0]
    if lanes == 1:
        for j in range(tile.dim):
            p = fma(kick, tile.g[j], tile.p[j])
            total += factor * p * p
        energy[0] = total
        return
    for j in range(tile.dim):
        for lane in range(lanes):
            p = fma(kick, tile.g[j * lanes + lane], tile.p[j * lanes + lane])
            energy[lane] += factor * p * p


cdef void metropolis_test(Tile *tile, const Chunk *chunk, const real *row) noexcept nogil:
    """Keep each lane's proposal, or go back to its saved point."""
    cdef int64_t j, lane, lanes = tile.lanes
    cdef double *current = tile.per_lane
    cdef double *proposed = current + lanes
    cdef double *error = proposed + lanes
    cdef double *uniform = error + lanes
    cdef double *probability = uniform + lanes
    cdef double *tally
    cdef double temperature = row[TEMPERATURE]
    add_kinetic(tile, error, row[STEP] / 2, 0.5)
    sgmc_fill_uniforms(uniform, tile.run.key, SGMC_STREAM_ACCEPT, tile.chain, lanes, tile.iteration)
    for lane in range(lanes):
        error[lane] += current[lane] - proposed[lane]
        probability[lane] = sgmc_exp64(-error[lane] / temperature if error[lane] > 0 else 0)
    for lane in range(lanes):
        tally = chunk.tallies + 3 * (tile.place + lane)
        if not isfinite(error[lane]):
            probability[lane] = 0
        tally[PROBABILITY] += probability[lane]
        tally[BLOWN_UP] += 1000 * temperature < error[lane] < INFINITY
        if uniform[lane] < probability[lane]:
            tally[ACCEPTED] += 1
            current[lane] = proposed[lane]
        else:
            for j in range(tile.dim):
                tile.x[j * lanes + lane] = tile.saved_x[j * lanes + lane]
                tile.g[j * lanes + lane] = tile.saved_g[j * lanes + lane]


cdef void leapfrog(Tile *tile, const Chunk *chunk) noexcept nogil:
    cdef int64_t iteration, index, last
    cdef const real *row
    cdef real kick, drift
    cdef double *current = tile.per_lane if chunk.metropolis else NULL
    cdef double *proposed = current + tile.lanes if chunk.metropolis else NULL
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
            memcpy(tile.saved_x, tile.x, tile.size * sizeof(real))
            memcpy(tile.saved_g, tile.g, tile.size * sizeof(real))
            memset(proposed + tile.lanes, 0, tile.lanes * sizeof(double))
            add_kinetic(tile, proposed + tile.lanes, 0, -0.5)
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
            metropolis_test(tile, chunk, row)
        if not end_iteration(tile, chunk):
            return
