# A tile's gradient estimate: its rows, its metric, a moving control variate, and RMSprop's scale.

cdef inline void draw_rows(Tile *tile, int64_t index) noexcept nogil:
    cdef const Run *run = tile.run
    cdef real *scale = <real *>tile.request.row_scale
    cdef int64_t lane, size = run.batches.size
    if tile.lanes == 1:
        tile.request.rows = sgmc_find_batch(&run.batches, tile.row_window, run.key, tile.chain,
                                            index, tile.rows, scale)
        return
    for lane in range(tile.lanes):
        sgmc_fill_batch(&run.batches, tile.row_window + lane, run.key, tile.chain + lane, index,
                        tile.rows + lane * size, scale + lane * size)


cdef inline bint evaluate(Tile *tile) noexcept nogil:
    """False, here and below, means that the loop must end."""
    if tile.run.stop:
        tile.status = STOPPED
    elif tile.run.target.evaluate(tile.run.target.data, &tile.request):
        return True
    else:
        tile.status = FAILED
    return False


cdef inline void prepare_request(Tile *tile, int64_t index, double *log_density) noexcept nogil:
    if tile.run.target.noisy:
        tile.request.noise = sgmc_take(&tile.gradient_noise, index, tile.dim)
    if tile.run.centre:
        map_position(tile)
    tile.request.log_density, tile.request.index = log_density, index


cdef bint evaluate_whole(Tile *tile, int64_t index, double *log_density) noexcept nogil:
    """At tile.x, on all the data. The gradient stays in the request."""
    cdef bint answered
    prepare_request(tile, index, log_density)
    tile.request.batch = 0
    answered = evaluate(tile)
    tile.request.batch = tile.run.batches.size
    return answered


cdef bint evaluate_with_anchor(Tile *tile) noexcept nogil:
    """Add the error that the same batch makes at the anchor, where the full gradient is known."""
    cdef int64_t i, n = tile.size
    cdef real *g = tile.request.gradient
    cdef real *anchor = tile.memory + tile.run.memory * tile.lanes - 2 * n
    cdef real *whole = anchor + n
    if tile.iteration % tile.run.recentre == 0 and tile.anchored_until <= tile.iteration:
        if not evaluate_whole(tile, tile.request.index, NULL):
            return False
        memcpy(anchor, tile.mapped, n * sizeof(real))
        memcpy(whole, g, n * sizeof(real))
        tile.anchored_until = tile.iteration + 1
    tile.request.x = anchor
    if not evaluate(tile):
        return False
    for i in range(n):
        tile.saved_g[i] = whole[i] - g[i]
    tile.request.x = tile.mapped
    if not evaluate(tile):
        return False
    for i in range(n):
        g[i] += tile.saved_g[i]
    return True


cdef void pull_through_centring(Tile *tile) noexcept nogil:
    cdef int64_t lane
    cdef double log_jacobian
    for lane in range(tile.lanes):
        log_jacobian = pull_members(
            &tile.run.centring, tile.mapped + lane, tile.request.gradient + lane, tile.lanes,
            tile.centring_notes + lane * notes_size(tile.run),
        )
        if tile.request.log_density:
            tile.request.log_density[lane] += log_jacobian


cdef inline bint gradient(Tile *tile, int64_t index, double *log_density) noexcept nogil:
    """Set tile.g to gradient number `index` at tile.x."""
    if tile.run.batches.size:
        draw_rows(tile, index)
    return gradient_on_rows(tile, index, log_density)


cdef inline bint gradient_on_rows(Tile *tile, int64_t index, double *log_density) noexcept nogil:
    cdef const Run *run = tile.run
    prepare_request(tile, index, log_density)
    if not (evaluate_with_anchor(tile) if run.recentre else evaluate(tile)):
        return False
    if run.centring.n_hubs:
        pull_through_centring(tile)
    if run.centre and is_stretched(run, tile.lanes):
        stretch(tile.dim, tile.g, tile.request.gradient, run.forward.diagonal, NULL)
    elif run.centre:
        memset(tile.g, 0, tile.size * sizeof(real))
        sgmc_add_linear(&run.backward, tile.g, tile.request.gradient, tile.lanes, tile.inner)
    return True


# RMSprop, as sgmc/_core/metric.py states it. The mean squares come first in a tile's memory.

cdef inline void scales_from(int64_t n, output scale, source squares, real epsilon) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        scale[i] = 1 / root(epsilon + root(squares[i]))


cdef inline void learn_squares(int64_t n, output squares, source g, real rate) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        squares[i] = fma(rate, fma(g[i], g[i], -squares[i]), squares[i])


cdef void adapt_scale(Tile *tile, const Chunk *chunk) noexcept nogil:
    learn_squares(tile.size, tile.memory, tile.g, chunk.learning)
    scales_from(tile.size, tile.scale, tile.memory, chunk.epsilon)
