# The way in from Python: it unpacks a plan and a chunk, and runs tiles without the GIL.

ctypedef struct Ending:   # the earliest trouble, or the chunk's end
    int64_t iteration, chain
    int status


cdef Loop find_loop(str name) except NULL:
    if name == "langevin":
        return langevin
    if name == "friction":
        return friction
    if name == "leapfrog":
        return leapfrog
    if name in ("split", "nuts"):
        return nuts
    if name == "subsampled":
        return subsampled
    raise ValueError(f"there is no loop named {name!r}")


cdef Chunk read_chunk(dynamics, chunk, cnp.ndarray rows, state, cnp.ndarray draws):
    cdef Chunk c
    memset(&c, 0, sizeof(c))
    c.loop = find_loop(dynamics.loop)
    c.first, c.end, c.first_chain = chunk.first, chunk.end, chunk.first_chain
    c.next_kept, c.thin = chunk.next_kept, chunk.thin
    c.rows = <real *>address(rows, REAL)
    c.width = rows.shape[2]
    c.row_stride = rows.shape[1] * c.width if rows.shape[0] > 1 else 0
    c.n_steps, c.refresh, c.metropolis = dynamics.n_steps, dynamics.refresh, dynamics.metropolis
    if c.loop == langevin:
        c.positive = dynamics.positive
    if c.loop == friction:
        c.moves, c.kicked, c.thermostat = dynamics.moves, dynamics.kicked, dynamics.thermostat
    if c.loop == nuts:
        c.splits, c.n_tallies = dynamics.splits, len(dynamics.tallied)
        c.max_depth = dynamics.max_depth if dynamics.loop == "nuts" else 0
    if dynamics.rmsprop is not None:
        c.scaled, c.epsilon = True, dynamics.rmsprop.epsilon
        c.learning = dynamics.learning_rate(chunk.warming_up)
    c.draws = <real *>cnp.PyArray_DATA(draws)
    c.chain_stride = draws.strides[0] // <int64_t>sizeof(real)
    c.draw_size = draws.shape[draws.ndim - 1]
    c.position = <real *>address(state.position, REAL)
    c.momentum = <real *>address(state.momentum, REAL)
    c.memory = <real *>address(state.memory, REAL)
    c.tallies = <double *>address(state.tallies, cnp.NPY_FLOAT64)
    return c


cdef Ending run_chains(const Run *run, Chunk c, int64_t place, int64_t end,
                       int64_t lanes) noexcept nogil:
    """Take the chains in rows `place` to `end` of the state through a chunk, in place."""
    cdef Ending ending = Ending(c.end, 0, FINISHED)
    cdef int64_t dim = run.target.dim
    cdef Tile tile
    cdef void *space
    while place < end:
        space = open_tile(&tile, run, c.first_chain + place, min(lanes, end - place))
        if not space:
            return Ending(c.first, place, NO_MEMORY)
        tile.place, tile.next_kept = place, c.next_kept
        sgmc_spread(tile.limit, run.limit, dim, tile.lanes)
        transpose(tile.x, c.position + place * dim, tile.lanes, dim)
        transpose(tile.p, c.momentum + place * dim, tile.lanes, dim)
        transpose(tile.memory, c.memory + place * run.memory, tile.lanes, run.memory)
        if c.scaled:
            scales_from(tile.size, tile.scale, tile.memory, c.epsilon)
        c.loop(&tile, &c)
        transpose(c.position + place * dim, tile.x, dim, tile.lanes)
        transpose(c.momentum + place * dim, tile.p, dim, tile.lanes)
        transpose(c.memory + place * run.memory, tile.memory, run.memory, tile.lanes)
        free(space)
        if tile.status != FINISHED:
            # Later tiles need only get this far, since no draw beyond it can be kept.
            c.end = tile.iteration
            ending = Ending(c.end, place + tile.failed_lane, tile.status)
        place += tile.lanes
    return ending


cdef int take_series(const Run *run, const real *x, int64_t index, real *g, int64_t count,
                     int64_t lanes) noexcept nogil:
    """Chain 0's gradients from number `index` on, a tile of them at a time. Returns a status."""
    cdef int64_t i, lane, dim = run.target.dim, size = run.batches.size
    cdef Tile tile
    cdef void *space = open_tile(&tile, run, 0, lanes)
    if not space:
        return NO_MEMORY
    for i in range(count // lanes):
        transpose(tile.x, x + i * tile.size, lanes, dim)
        for lane in range(lanes if size else 0):
            sgmc_fill_batch(&run.batches, tile.row_window, run.key, 0, index + i * lanes + lane,
                            tile.rows + lane * size, <real *>tile.request.row_scale + lane * size)
        if not gradient_on_rows(&tile, index + i * lanes, NULL):
            break
        transpose(g + i * tile.size, tile.g, dim, lanes)
    free(space)
    return tile.status


cdef class Runner(Holder):
    cdef Run run
    cdef int64_t series_lanes

    def __init__(self, Target target, plan):
        self.held.append(target)
        self.run.target = target.c
        if plan.metric is None:
            self.run.follow = target.follow
        self.run.key = plan.key
        self.run.limit = self.reals(plan.limit)
        self.run.memory = len(plan.memory)
        self.run.batches = read_batches(self, plan.batches)
        if plan.batches is not None:
            self.run.recentre = plan.batches.recentre or 0
        # Other targets may make random numbers of their own, and an anchor belongs to one lane.
        shares = isinstance(target, GLM) and not self.run.recentre
        self.series_lanes = target.lanes(plan) if shares else 1
        if plan.metric is not None:
            self.run.centre = self.reals(plan.metric.centre)
            self.run.forward = self.linear(plan.metric.forward)
            self.run.backward = self.linear(plan.metric.forward.transposed())
            self.run.centring = read_centring(self, plan.metric.centring)
        if plan.dynamics.loop == "subsampled" and not (
            isinstance(target, GLM) and self.run.batches.size == SGMC_ROWS and self.run.centre
        ):
            raise ValueError("the subsampled loop needs a regression, its own batches and a metric")

    def stop(self):
        """Make every running loop return at its next gradient."""
        self.run.stop = True

    def advance(self, dynamics, chunk, rows, state, draws, int64_t place, int64_t end,
                int64_t lanes):
        """Returns (iteration, chain, status) for the earliest trouble, or for the chunk's end."""
        cdef Chunk c = read_chunk(dynamics, chunk, rows, state, draws)
        cdef Ending ending
        with nogil:
            ending = run_chains(&self.run, c, place, end, lanes)
        if ending.status == NO_MEMORY:
            raise MemoryError
        return ending.iteration, ending.chain, ending.status

    def gradients(self, cnp.ndarray points, int64_t first_index, cnp.ndarray out):
        """Write chain 0's gradient number first_index + i, at points[i], to out[i].

        A moving control variate is anchored at the first point.
        """
        cdef const real *x = <real *>address(points, REAL)
        cdef real *g = <real *>address(out, REAL)
        cdef int64_t dim = self.run.target.dim, count = points.shape[0]
        cdef int64_t tiled = count - count % self.series_lanes
        cdef int status
        with nogil:
            status = take_series(&self.run, x, first_index, g, tiled, self.series_lanes)
            if status == FINISHED and tiled < count:
                status = take_series(&self.run, x + tiled * dim, first_index + tiled,
                                     g + tiled * dim, count - tiled, 1)
        if status == NO_MEMORY:
            raise MemoryError
