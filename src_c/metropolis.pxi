# The Metropolis rule that sgmc/_engine/metropolis.py states, and the sums that go into it.

cdef enum:   # a chain's tallies
    PROBABILITY
    ACCEPTED
    BLOWN_UP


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


cdef void add_work(const Tile *tile, double *energy, double factor) noexcept nogil:
    """Add factor g . p to each lane's energy."""
    cdef int64_t j, lane, lanes = tile.lanes
    for j in range(tile.dim):
        for lane in range(lanes):
            energy[lane] += factor * tile.g[j * lanes + lane] * tile.p[j * lanes + lane]


cdef inline void begin_test(Tile *tile) noexcept nogil:
    if tile.size == 1:
        tile.saved_x[0], tile.saved_g[0], tile.error[0] = tile.x[0], tile.g[0], 0
        return
    memcpy(tile.saved_x, tile.x, tile.size * sizeof(real))
    memcpy(tile.saved_g, tile.g, tile.size * sizeof(real))
    memset(tile.error, 0, tile.lanes * sizeof(double))


cdef inline double acceptance(double error, double coldness) noexcept nogil:
    """`coldness` is 1 / temperature. A branch on the error's sign would go wrong half the time."""
    cdef double probability = sgmc_exp64((error + fabs(error)) * (coldness / -2))
    return probability if fabs(error) < INFINITY else 0


cdef inline void test_lanes(Tile *tile, const Chunk *chunk, double temperature,
                            int64_t lanes) noexcept nogil:
    """With the uniforms in tile.per_lane."""
    cdef int64_t j, lane
    cdef double coldness = 1 / max(temperature, 1e-300)
    cdef double *error = tile.error
    cdef double *uniform = tile.per_lane
    cdef double *probability = uniform + lanes
    cdef double *tally
    for lane in range(lanes):
        error[lane] += tile.current[lane] - tile.proposed[lane]
        probability[lane] = acceptance(error[lane], coldness)
    for lane in range(lanes):
        tally = chunk.tallies + 3 * (tile.place + lane)
        tally[PROBABILITY] += probability[lane]
        tally[BLOWN_UP] += 1000 * temperature < error[lane] < INFINITY
        if uniform[lane] < probability[lane]:
            tally[ACCEPTED] += 1
            tile.current[lane] = tile.proposed[lane]
        else:
            for j in range(tile.dim):
                tile.x[j * lanes + lane] = tile.saved_x[j * lanes + lane]
                tile.g[j * lanes + lane] = tile.saved_g[j * lanes + lane]


cdef void metropolis_test(Tile *tile, const Chunk *chunk, double temperature) noexcept nogil:
    """Keep each lane's proposal, or go back to its saved point.

    tile.error holds the change in energy, but for that in the log density.
    """
    if tile.lanes == 1:
        tile.per_lane[0] = sgmc_take_uniform(&tile.uniforms, tile.run.key, SGMC_STREAM_ACCEPT,
                                             tile.chain, tile.iteration)
        test_lanes(tile, chunk, temperature, 1)
    else:
        sgmc_fill_uniforms(tile.per_lane, tile.run.key, SGMC_STREAM_ACCEPT, tile.chain, tile.lanes,
                           tile.iteration)
        test_lanes(tile, chunk, temperature, tile.lanes)
