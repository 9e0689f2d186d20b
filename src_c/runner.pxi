# The way in from Python: it unpacks a plan and a chunk, and runs tiles without the GIL.

ctypedef void (*Loop)(Tile *, const Chunk *) noexcept nogil


cdef Loop find_loop(str name) except NULL:
    if name == "langevin":
        return langevin
    if name == "friction":
        return friction
    if name == "leapfrog":
        return leapfrog
    raise ValueError(f"there is no loop named {name!r}")


cdef class Runner(Holder):
    cdef Run run

    def __init__(self, Target target, plan):
        self.held.append(target)
        self.run.target = target.c
        self.run.key = plan.key
        self.run.limit = self.reals(plan.limit)
        self.run.batches = read_batches(self, plan.batches)
        if plan.basis is not None:
            self.run.centre = self.reals(plan.basis.centre)
            self.run.forward = self.linear(plan.basis.forward)
            self.run.backward = self.linear(plan.basis.forward.transposed())

    def stop(self):
        """Make every running loop return at its next gradient."""
        self.run.stop = True

    def advance(self, dynamics, chunk, cnp.ndarray rows, state, cnp.ndarray draws,
                int64_t first_chain, int64_t end_chain, int64_t lanes):
        """Run some of the chains through a chunk, in place.

        Returns (iteration, chain, status) for the earliest trouble, or for the chunk's end.
        """
        cdef Loop loop = find_loop(dynamics.loop)
        cdef Chunk c
        c.first, c.end = chunk.first, chunk.end
        c.next_kept, c.thin = chunk.next_kept, chunk.thin
        c.rows = <real *>address(rows, REAL)
        c.width = rows.shape[2]
        c.row_stride = rows.shape[1] * c.width if rows.shape[0] > 1 else 0
        c.n_steps, c.refresh, c.metropolis = dynamics.n_steps, dynamics.refresh, dynamics.metropolis
        c.positive = getattr(dynamics, "positive", False)
        c.first_chain = chunk.first_chain
        c.draws = <real *>cnp.PyArray_DATA(draws)
        c.chain_stride = draws.strides[0] // <int64_t>sizeof(real)
        c.tallies = <double *>address(state.tallies, cnp.NPY_FLOAT64)
        cdef real *x = <real *>address(state.position, REAL)
        cdef real *p = <real *>address(state.momentum, REAL)
        cdef int64_t chain = first_chain, failed_chain = 0, dim = self.run.target.dim
        cdef int status = FINISHED
        cdef Tile tile
        cdef void *memory
        with nogil:
            while chain < end_chain:
                memory = open_tile(&tile, &self.run, c.first_chain + chain,
                                   min(lanes, end_chain - chain))
                if not memory:
                    raise MemoryError
                tile.place, tile.next_kept = chain, c.next_kept
                spread(&tile, tile.limit, self.run.limit)
                transpose(tile.x, x + chain * dim, tile.lanes, dim)
                transpose(tile.p, p + chain * dim, tile.lanes, dim)
                loop(&tile, &c)
                transpose(x + chain * dim, tile.x, dim, tile.lanes)
                transpose(p + chain * dim, tile.p, dim, tile.lanes)
                free(memory)
                if tile.status != FINISHED:
                    # Later tiles need only get this far, since no draw beyond it can be kept.
                    c.end, status = tile.iteration, tile.status
                    failed_chain = chain + tile.failed_lane
                chain += tile.lanes
        return c.end, failed_chain, status

    def gradients(self, cnp.ndarray points, int64_t first_index, cnp.ndarray out):
        """Write chain 0's gradient number first_index + i, at points[i], to out[i]."""
        cdef const real *x = <real *>address(points, REAL)
        cdef real *g = <real *>address(out, REAL)
        cdef int64_t i, dim = self.run.target.dim, count = points.shape[0]
        cdef Tile tile
        cdef void *memory = open_tile(&tile, &self.run, 0, 1)
        if not memory:
            raise MemoryError
        with nogil:
            for i in range(count):
                memcpy(tile.x, x + i * dim, dim * sizeof(real))
                if not gradient(&tile, first_index + i, NULL):
                    break
                memcpy(g + i * dim, tile.g, dim * sizeof(real))
        free(memory)
