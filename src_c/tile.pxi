# What the loops share: a tile of chains, and the recording of its draws.
# Coordinate j of lane l stands at [j * lanes + l]. Each array has room for 16 values more,
# so that a loop can run over whole vectors.

cdef extern from *:
    ctypedef int flag "volatile int"


cdef enum:   # as sgmc._engine.plan.Status
    FINISHED
    DIVERGED
    FAILED
    STOPPED
    NO_MEMORY


ctypedef struct Run:
    sgmc_target target
    sgmc_follower follow      # NULL if each gradient needs a call
    uint64_t key
    sgmc_batches batches      # size 0: all the data
    const real *centre        # the target sees centre + forward(x); NULL: it sees x
    sgmc_linear forward, backward
    Centring centring         # which follows that map, if it has any hubs
    const real *limit         # a coordinate beyond this has diverged
    int64_t memory            # numbers a chain, as Plan.memory lays them out
    int64_t recentre          # iterations between moves of the control variate, or 0
    flag stop


ctypedef struct Tile:
    const Run *run
    int64_t chain, place      # lane 0's number, and its row of the arrays
    int64_t lanes, dim, size
    real *x
    real *p
    real *g
    real *limit
    real *mapped              # x in the target's coordinates
    real *inner
    double *centring_notes    # as place_members leaves them, lane after lane
    real *saved_x
    real *saved_g
    real *memory
    real *scale               # RMSprop's
    double *current           # each lane's log density before a Metropolis test,
    double *proposed          # at its proposal,
    double *error             # and the rest of its change in energy
    double *per_lane          # two spare arrays
    sgmc_window noise, gradient_noise, momentum_noise
    sgmc_uniform_window uniforms
    sgmc_row_window *row_window   # one a lane
    int64_t *rows
    sgmc_request request
    int64_t next_kept, kept
    int64_t iteration, failed_lane
    int64_t anchored_until    # the iteration after the control variate last moved
    int status


ctypedef void (*Loop)(Tile *, const Chunk *) noexcept nogil


cdef struct Chunk:
    Loop loop
    int64_t first, end        # iterations
    const real *rows          # coefficients, as [iteration][coefficient][width]
    int64_t row_stride        # 0 when all iterations share one row
    int64_t width             # 1, or dim for a value a coordinate
    int64_t n_steps           # in an iteration, at most
    int64_t max_depth, splits, n_tallies
    int64_t moves, kicked     # as sgmc._engine.integrators.Integrator
    bint refresh, metropolis, positive, thermostat
    bint scaled               # by RMSprop, whose rate of `learning` is 0 once it is frozen
    real learning, epsilon
    int64_t next_kept, thin
    real *draws               # where the first chain's next draw goes
    int64_t chain_stride
    int64_t draw_size         # dim, or more if the loop is to record statistics after each draw
    int64_t first_chain       # the number of the chain in the first row of the state
    real *position
    real *momentum
    real *memory
    double *tallies           # as Dynamics.tallied names them


cdef inline real root(real x) noexcept nogil:
    return sqrtf(x) if sizeof(real) == 4 else sqrt(x)


cdef inline void *carve(char **cursor, int64_t size) noexcept nogil:
    cursor[0] += sgmc_round_up(size, 64)
    return cursor[0] - sgmc_round_up(size, 64)


cdef inline int64_t notes_size(const Run *run) noexcept nogil:
    return NOTES * run.centring.n_members + 1


cdef void open_window(sgmc_window *window, const Tile *tile, int stream,
                      char **cursor) noexcept nogil:
    window.first = window.end = 0
    window.lanes = tile.lanes
    window.blocks = sgmc_window_blocks(tile.dim, tile.lanes)
    window.key, window.stream, window.chain = tile.run.key, stream, tile.chain
    window.values = <float *>carve(cursor, (4 * window.blocks * tile.lanes + 16) * sizeof(float))


cdef int64_t lay_out(Tile *tile, const Run *run, int64_t chain, int64_t lanes,
                     char *space) noexcept nogil:
    """Point a tile's arrays into `space`, and return the bytes that they take."""
    cdef char *cursor = space
    cdef int64_t vector = (run.target.dim * lanes + 16) * sizeof(real)
    cdef int64_t batch = run.batches.size * lanes + 3
    tile.run, tile.chain, tile.lanes, tile.dim = run, chain, lanes, run.target.dim
    tile.size = tile.dim * lanes
    tile.x = <real *>carve(&cursor, vector)
    tile.p = <real *>carve(&cursor, vector)
    tile.g = <real *>carve(&cursor, vector)
    tile.limit = <real *>carve(&cursor, vector)
    tile.saved_x = <real *>carve(&cursor, vector)
    tile.saved_g = <real *>carve(&cursor, vector)
    tile.memory = <real *>carve(&cursor, run.memory * lanes * sizeof(real))
    tile.scale = <real *>carve(&cursor, vector if run.memory else 0)
    tile.current = <double *>carve(&cursor, 5 * lanes * sizeof(double))
    tile.proposed, tile.error = tile.current + lanes, tile.current + 2 * lanes
    tile.per_lane = tile.current + 3 * lanes
    tile.mapped, tile.request.gradient = tile.x, tile.g
    if run.centre:
        tile.mapped = <real *>carve(&cursor, vector)
        tile.inner = <real *>carve(&cursor, vector)
        tile.request.gradient = <real *>carve(&cursor, vector)
        tile.centring_notes = <double *>carve(&cursor, notes_size(run) * lanes * sizeof(double))
    tile.request.lanes, tile.request.x, tile.request.batch = lanes, tile.mapped, run.batches.size
    tile.request.key, tile.request.chain = run.key, chain
    tile.rows = <int64_t *>carve(&cursor, batch * sizeof(int64_t))
    tile.request.rows = tile.rows
    tile.request.row_scale = <real *>carve(&cursor, batch * sizeof(real))
    tile.row_window = <sgmc_row_window *>carve(
        &cursor, lanes * sizeof(sgmc_row_window) if run.batches.size else 0
    )
    tile.request.scratch = carve(&cursor, run.target.scratch_bytes)
    open_window(&tile.noise, tile, SGMC_STREAM_NOISE, &cursor)
    open_window(&tile.gradient_noise, tile, SGMC_STREAM_GRADIENT_NOISE, &cursor)
    open_window(&tile.momentum_noise, tile, SGMC_STREAM_MOMENTUM, &cursor)
    return cursor - space


cdef void *open_tile(Tile *tile, const Run *run, int64_t chain, int64_t lanes) noexcept nogil:
    """Returns the memory to free afterwards, or NULL if there was none to be had."""
    cdef int64_t i
    memset(tile, 0, sizeof(Tile))
    cdef void *space = calloc(lay_out(tile, run, chain, lanes, NULL) + 64, 1)
    if space:
        lay_out(tile, run, chain, lanes, <char *>sgmc_round_up(<int64_t>space, 64))
        for i in range(tile.size, sgmc_whole_vectors(tile.size)):
            tile.limit[i] = INFINITY
        for i in range(run.batches.size * lanes):
            (<real *>tile.request.row_scale)[i] = <double>run.batches.n_rows / run.batches.size
    return space


cdef void transpose(real *to, const real *values, int64_t rows, int64_t columns) noexcept nogil:
    cdef int64_t i, j
    for i in range(rows):
        for j in range(columns):
            to[j * rows + i] = values[i * columns + j]


cdef inline void stretch(int64_t n, output to, source x, source scale,
                         source shift) noexcept nogil:
    cdef int64_t j
    for j in range(n):
        to[j] = fma(scale[j], x[j], shift[j] if shift else 0)


cdef inline bint is_stretched(const Run *run, int64_t lanes) noexcept nogil:
    """Whether one chain has a diagonal metric. Its vectors may be long, so it is worth one pass."""
    return lanes == 1 and run.forward.diagonal and not (run.forward.right.values or run.forward.hub)


cdef void map_lanes(Tile *tile, real *to, const real *x, int64_t lanes) noexcept nogil:
    """From the metric's coordinates to the target's."""
    cdef const Run *run = tile.run
    cdef int64_t lane
    if is_stretched(run, lanes):
        stretch(tile.dim, to, x, run.forward.diagonal, run.centre)
    else:
        sgmc_spread(to, run.centre, tile.dim, lanes)
        sgmc_add_linear(&run.forward, to, x, lanes, tile.inner)
    for lane in range(lanes if run.centring.n_hubs else 0):
        place_members(&run.centring, to + lane, lanes, tile.centring_notes + lane * notes_size(run))


cdef inline void map_position(Tile *tile) noexcept nogil:
    map_lanes(tile, tile.mapped, tile.x, tile.lanes)


cdef inline bint can_follow(const Tile *tile) noexcept nogil:
    """Whether the target can take steps by itself. Another extension's can, for one chain."""
    return tile.run.follow != NULL and (tile.size == 1 or tile.run.follow != follow_supplied)


cdef inline const real *begin_iteration(Tile *tile, const Chunk *chunk,
                                        int64_t iteration) noexcept nogil:
    """Returns the iteration's coefficients."""
    tile.iteration = iteration
    return chunk.rows + (iteration - chunk.first) * chunk.row_stride


cdef inline bint within(const Tile *tile, int64_t i) noexcept nogil:
    return magnitude(tile.x[i]) <= tile.limit[i]


cdef inline bint end_iteration(Tile *tile, const Chunk *chunk) noexcept nogil:
    """Check for divergence, and keep the draw if it is due. False means that the loop must end."""
    cdef int64_t lane, j, lanes = tile.lanes, dim = tile.dim
    cdef real *to
    if not (within(tile, 0) if tile.size == 1 else sgmc_all_within(tile.size, tile.x, tile.limit)):
        tile.status = DIVERGED
        for lane in range(lanes - 1, -1, -1):
            for j in range(dim):
                if not within(tile, j * lanes + lane):
                    tile.failed_lane = lane
        return False
    if tile.iteration != tile.next_kept:
        return True
    if tile.run.centre:
        map_position(tile)
    to = chunk.draws + tile.place * chunk.chain_stride + tile.kept * dim
    if lanes == 1:
        for j in range(dim):
            to[j] = tile.mapped[j]
    else:
        for j in range(dim):
            for lane in range(lanes):
                to[lane * chunk.chain_stride + j] = tile.mapped[j * lanes + lane]
    tile.kept += 1
    tile.next_kept += chunk.thin
    return True


cdef inline void scale_noise(int64_t n, output p, normals z, real sd) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        p[i] = sd * z[i]


cdef inline void redraw_momentum(Tile *tile, real sd) noexcept nogil:
    cdef const float *z = sgmc_take(&tile.momentum_noise, tile.iteration, tile.dim)
    if tile.size == 1:
        scale_noise(1, tile.p, z, sd)
    else:
        scale_noise(tile.size, tile.p, z, sd)
