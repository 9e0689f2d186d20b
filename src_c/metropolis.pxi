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


cdef inline void test_lanes(const Tile *tile, int64_t lanes, doubles tallies, doubles uniform,
                            doubles accepted, double temperature) noexcept nogil:
    cdef int64_t lane
    cdef double error, probability, coldness = 1 / max(temperature, 1e-300)
    for lane in range(lanes):
        error = tile.error[lane] + (tile.current[lane] - tile.proposed[lane])
        probability = acceptance(error, coldness)
        accepted[lane] = uniform[lane] < probability
        tallies[3 * lane + PROBABILITY] += probability
        tallies[3 * lane + ACCEPTED] += accepted[lane]
        tallies[3 * lane + BLOWN_UP] += (1000 * temperature < error) & (error < INFINITY)


cdef inline void restore_refused(int64_t lanes, output values, source saved,
                                 const double *accepted) noexcept nogil:
    cdef int64_t lane
    for lane in range(lanes):
        values[lane] = values[lane] if accepted[lane] else saved[lane]


cdef void metropolis_test(Tile *tile, const Chunk *chunk, double temperature) noexcept nogil:
    """Keep each lane's proposal, or go back to its saved point.

    tile.error holds the change in energy, but for that in the log density.
    """
    cdef int64_t j, lane, lanes = tile.lanes
    cdef double *tallies = chunk.tallies + 3 * tile.place
    cdef double *uniform = tile.per_lane
    cdef double *accepted = uniform + lanes
    if lanes == 1:
        uniform[0] = sgmc_take_uniform(&tile.uniforms, tile.run.key, SGMC_STREAM_ACCEPT, tile.chain,
                                       tile.iteration)
        test_lanes(tile, 1, tallies, uniform, accepted, temperature)
        # With a branch, the next trajectory starts before the test is done.
        if accepted[0]:
            tile.current[0] = tile.proposed[0]
        else:
            memcpy(tile.x, tile.saved_x, tile.dim * sizeof(real))
            memcpy(tile.g, tile.saved_g, tile.dim * sizeof(real))
        return
    sgmc_fill_uniforms(uniform, tile.run.key, SGMC_STREAM_ACCEPT, tile.chain, lanes, tile.iteration)
    test_lanes(tile, lanes, tallies, uniform, accepted, temperature)
    for lane in range(lanes):
        tile.current[lane] = tile.proposed[lane] if accepted[lane] else tile.current[lane]
    for j in range(tile.dim):
        restore_refused(lanes, tile.x + j * lanes, tile.saved_x + j * lanes, accepted)
        restore_refused(lanes, tile.g + j * lanes, tile.saved_g + j * lanes, accepted)
