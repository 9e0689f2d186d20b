# Targets whose rows are on disk: the loops ask Python, which reads rows and asks a kernel on those.

cdef class Streamed(InPython):
    """Both functions take all the chains' points. They return log densities, or None if those are
    not wanted, and gradients."""

    cdef object on_all_rows, on_batches

    def __init__(self, on_all_rows, on_batches, int64_t dim):
        self.on_all_rows, self.on_batches, self.c.dim = on_all_rows, on_batches, dim

    cdef int answer(self, const sgmc_request *request) except -1:
        cdef int64_t lanes = request.lanes
        points = borrowed(request.x, self.c.dim, lanes, REAL).T.copy()
        if request.batch:
            values, gradients = self.on_batches(points, request.chain, request.index)
        else:
            values, gradients = self.on_all_rows(points, request.log_density != NULL)
        borrowed(request.gradient, self.c.dim, lanes, REAL)[...] = gradients.T
        if request.log_density:
            borrowed(request.log_density, 1, lanes, cnp.NPY_FLOAT64)[...] = values
        return 0


cdef int evaluate_tiles(const Run *run, int64_t first_chain, int64_t chains, int64_t lanes,
                        int64_t index, const real *x, real *g, double *values) noexcept nogil:
    """`lanes` must divide `chains`. Returns a status."""
    cdef int64_t i, at, dim = run.target.dim
    cdef Tile tile
    cdef void *space = open_tile(&tile, run, first_chain, lanes)
    if not space:
        return NO_MEMORY
    for i in range(chains // lanes):
        at = i * lanes
        tile.chain = tile.request.chain = first_chain + at
        transpose(tile.x, x + at * dim, lanes, dim)
        if not gradient(&tile, index, values + at if values else NULL):
            break
        transpose(g + at * dim, tile.g, dim, lanes)
    free(space)
    return tile.status


def evaluate_points(Target target, cnp.ndarray points, bint with_values, batches=None,
                    int64_t first_chain=0, int64_t index=0):
    """Log densities, or None, and gradients, on all of a target's rows. With `batches`, which must
    have been drawn, the points are those of consecutive chains at gradient number `index`."""
    cdef Holder holder = Holder()
    cdef Run run
    memset(&run, 0, sizeof(run))
    run.target, run.batches = target.c, read_batches(holder, batches)
    cdef int64_t chains = points.shape[0], lanes = min(chains, target.c.max_lanes)
    cdef int64_t tiled = chains - chains % lanes, rest = tiled * target.c.dim
    values, gradients = np.empty(chains) if with_values else None, np.empty_like(points)
    cdef const real *x = <real *>address(points, REAL)
    cdef real *g = <real *>address(gradients, REAL)
    cdef double *v = <double *>address(values, cnp.NPY_FLOAT64) if with_values else NULL
    cdef int status
    with nogil:
        status = evaluate_tiles(&run, first_chain, tiled, lanes, index, x, g, v)
        if status == FINISHED and tiled < chains:
            status = evaluate_tiles(&run, first_chain + tiled, chains - tiled, chains - tiled,
                                    index, x + rest, g + rest, v + tiled if v else NULL)
    if status != FINISHED:
        raise target.error if status == FAILED else MemoryError
    return values, gradients
