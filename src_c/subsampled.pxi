# Metropolis-Hastings on a few rows, as metropolis.py states it. It takes no gradients, and
# its target is a regression, with one chain to a tile.

cdef extern from "remainders.h" nogil:
    enum:
        SGMC_ROWS
        SGMC_BATCHES_EACH

    ctypedef struct sgmc_points:
        pass

    ctypedef struct sgmc_lengths:
        double before, after, travel, across

    sgmc_lengths sgmc_propose(int64_t dim, real *x, const real *u, const float *z, real keep,
                              real spread)
    double sgmc_glm_surrogate(const sgmc_glm *glm, void *scratch, const real *x, real *spare)
    void sgmc_glm_set_move(const sgmc_glm *glm, void *scratch, const real *start, const real *end)
    void sgmc_begin_points(const sgmc_glm *glm, const sgmc_batches *batches,
                           sgmc_row_window *window, uint64_t key, uint32_t chain,
                           int64_t iteration, double expected, sgmc_points *points)
    double sgmc_drawn_log_ratio(const sgmc_glm *glm, void *scratch, const sgmc_batches *batches,
                                sgmc_row_window *window, uint64_t key, uint32_t chain,
                                double expected, sgmc_points *points, double *rows_read)


cdef enum:   # a row of coefficients
    KEEP
    SPREAD
    PULL
    TOTAL_BOUND
    RADIUS


cdef enum:
    ROWS_READ = BLOWN_UP


cdef double move_bound(double before, double after, double travel,
                       bint one_predictor) noexcept nogil:
    """From the squared lengths of the two ends, and of the move."""
    cdef double middle = max(0, (before + after) / 2 - travel / 4)
    cdef double along = (after - before) * (after - before) / 4
    if one_predictor:
        return sqrt(3 * middle * (middle * travel + 2 * along)
                    + travel * (1.5 * along + travel * travel / 16)) / 6
    return min(sqrt(travel) * (3 * middle + travel / 4),
               before * sqrt(before) + after * sqrt(after)) / 6


cdef double bound_of_end(double square, double product, double length) noexcept nogil:
    cdef double cosine = min(1, fabs(product) / (sqrt(square) * length + 1e-300))
    cdef double q = sqrt(2 + cosine * cosine / 4) - cosine / 2, cube = (2 + cosine * q) / 3
    return square * cube * sqrt(cube) / q


cdef void subsampled(Tile *tile, const Chunk *chunk) noexcept nogil:
    cdef const sgmc_glm *glm = <sgmc_glm *>tile.run.target.data
    cdef int64_t iteration, dim = tile.dim
    cdef const real *row
    cdef const float *z
    cdef real *u = tile.saved_x
    cdef real *start = tile.saved_g   # u, in the target's coordinates
    cdef double *tally = chunk.tallies + 3 * tile.place
    cdef double before, after, across, travel, expected, log_ratio, probability, uniform
    cdef double proposed_surrogate, surrogate = 0
    cdef sgmc_points points
    cdef sgmc_lengths lengths
    cdef bint moved = True, knows_density = False, reads_all
    cdef bint one_predictor = glm.predictors == 1 and not glm.has_scale
    for iteration in range(chunk.first, chunk.end):
        row = begin_iteration(tile, chunk, iteration)
        if iteration == chunk.first:
            map_position(tile)
            surrogate = sgmc_glm_surrogate(glm, tile.request.scratch, tile.mapped, tile.g)
        if moved:
            memcpy(u, tile.x, dim * sizeof(real))
            memcpy(start, tile.mapped, dim * sizeof(real))
        z = sgmc_take(&tile.momentum_noise, iteration, dim)
        lengths = sgmc_propose(dim, tile.x, u, z, row[KEEP], row[SPREAD])
        before, after = lengths.before, lengths.after
        travel, across = lengths.travel, lengths.across
        if not row[RADIUS]:
            expected = row[TOTAL_BOUND] * sqrt(travel) / 2 * (
                travel / 6 + bound_of_end(before, across, sqrt(travel))
                + bound_of_end(after, across + travel, sqrt(travel))
            )
        elif max(before, after) <= row[RADIUS] * row[RADIUS]:
            expected = row[TOTAL_BOUND] * move_bound(before, after, travel, one_predictor)
        else:
            expected = INFINITY
        reads_all = not expected < min(glm.X.n_rows / 3.0, SGMC_BATCHES_EACH * SGMC_ROWS / 2.0)
        if tile.run.stop:
            tile.status = STOPPED
            return

        if not reads_all:
            sgmc_begin_points(glm, &tile.run.batches, tile.row_window, tile.run.key, tile.chain,
                              iteration, expected, &points)
        map_position(tile)
        proposed_surrogate = sgmc_glm_surrogate(glm, tile.request.scratch, tile.mapped, tile.g)
        if reads_all:
            if not knows_density:
                tile.x, u = u, tile.x
                knows_density = evaluate_whole(tile, 0, tile.current)
                tile.x, u = u, tile.x
            if not evaluate_whole(tile, 0, tile.proposed):
                return
            log_ratio = tile.proposed[0] - tile.current[0]
            tally[ROWS_READ] += glm.X.n_rows
        else:
            sgmc_glm_set_move(glm, tile.request.scratch, start, tile.mapped)
            log_ratio = proposed_surrogate - surrogate
            log_ratio += sgmc_drawn_log_ratio(
                glm, tile.request.scratch, &tile.run.batches, tile.row_window, tile.run.key,
                tile.chain, expected, &points, tally + ROWS_READ
            )

        probability = acceptance(-log_ratio - row[PULL] * (after - before), 1)
        uniform = sgmc_take_uniform(&tile.uniforms, tile.run.key, SGMC_STREAM_ACCEPT, tile.chain,
                                    iteration)
        moved = uniform < probability
        tally[PROBABILITY] += probability
        tally[ACCEPTED] += moved
        if moved:
            surrogate, tile.current[0] = proposed_surrogate, tile.proposed[0]
            knows_density = reads_all
        else:
            memcpy(tile.x, u, dim * sizeof(real))
        if not end_iteration(tile, chunk):
            return
