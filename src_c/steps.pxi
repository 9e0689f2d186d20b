# Single steps on the caller's arrays, with the updates of the Langevin and friction loops.
# Array number k has the random streams of chain k.

cdef enum:
    STEP_BLOCKS = 512       # in a window of noise
    LONG_STEP = 16384       # elements, from which a step is worth releasing the GIL for


ctypedef struct Stepped:
    real *x
    const real *g
    int64_t size, offset    # the offset is among the elements of all the arrays
    sgmc_window noise, momentum_noise


cdef inline bint all_below(int64_t n, source x, real limit) noexcept nogil:
    cdef int64_t i, below = 0
    for i in range(n):
        below += magnitude(x[i]) < limit
    return below == n


cdef inline bint share_memory(const real *a, int64_t m, const real *b, int64_t n) noexcept nogil:
    return m and n and a < b + n and b < a + m


cdef inline bint is_like(array, cnp.ndarray pattern):
    return (
        cnp.PyArray_Check(array)
        and cnp.PyArray_TYPE(array) == REAL
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SAMESHAPE(array, pattern)
    )


cdef class Steps(Holder):
    """`rows_from(t)` gives the coefficients of iteration t and of any number after it, as
    [iteration][its first step, then the others][coefficient][width]. `momentum` is None for SGLD.
    """

    cdef Stepped *arrays
    cdef int64_t n_arrays, size, n_steps, first, end
    cdef list patterns
    cdef object rows_from
    cdef cnp.ndarray rows
    cdef real *p
    cdef real limit
    cdef bint refresh, varies, busy
    cdef readonly int64_t count

    def __init__(self, shapes, momentum, uint64_t key, dynamics, rows_from, real limit,
                 int64_t count):
        self.n_steps = dynamics.n_steps
        self.refresh, self.varies = dynamics.refresh, dynamics.varies
        self.rows_from, self.limit, self.count = rows_from, limit, count
        self.patterns = [np.broadcast_to(0, shape) for shape in shapes]
        self.n_arrays = len(shapes)
        arrays = np.zeros(self.n_arrays * sizeof(Stepped), np.uint8)
        normals = np.empty((self.n_arrays, 2, 4 * STEP_BLOCKS), np.float32)
        self.held += [arrays, normals, momentum]
        self.arrays = <Stepped *>address(arrays, cnp.NPY_UINT8)
        if momentum is not None:
            self.p = <real *>address(momentum, REAL)
        cdef Stepped *a
        for k, pattern in enumerate(self.patterns):
            a = self.arrays + <int64_t>k
            a.offset, a.size = self.size, pattern.size
            self.size += a.size
            a.noise.blocks, a.noise.lanes, a.noise.key, a.noise.chain = STEP_BLOCKS, 1, key, k
            a.momentum_noise = a.noise
            a.noise.stream, a.momentum_noise.stream = SGMC_STREAM_NOISE, SGMC_STREAM_MOMENTUM
            a.noise.values = <float *>address(normals[k, 0], cnp.NPY_FLOAT32)
            a.momentum_noise.values = a.noise.values + 4 * STEP_BLOCKS

    def step(self, x, gradient):
        """Returns a Status. FAILED means that the arrays will not do, and nothing has changed."""
        if self.busy:
            raise RuntimeError("This Stepper is in the middle of a step. Give each thread its own.")
        if cnp.PyArray_Check(x):
            x, gradient = (x,), (gradient,)
        elif not (isinstance(x, (list, tuple)) and isinstance(gradient, (list, tuple))):
            return FAILED
        self.busy = True
        try:
            return self.checked_step(tuple(x), tuple(gradient))
        finally:
            self.busy = False

    cdef int checked_step(self, tuple xs, tuple gradients) except -1:
        cdef int64_t k, iteration = self.count // self.n_steps
        cdef int status
        cdef int64_t place = iteration if self.varies else 0
        if place >= self.end:
            self.rows = self.rows_from(place)
            self.first, self.end = place, place + self.rows.shape[0]
        if len(xs) != self.n_arrays or len(gradients) != self.n_arrays:
            return FAILED
        for k in range(self.n_arrays):
            if not (is_like(xs[k], self.patterns[k]) and is_like(gradients[k], self.patterns[k])
                    and cnp.PyArray_ISWRITEABLE(xs[k])):
                return FAILED
            self.arrays[k].x = <real *>cnp.PyArray_DATA(xs[k])
            self.arrays[k].g = <real *>cnp.PyArray_DATA(gradients[k])
        cdef int64_t width = self.rows.shape[3]
        cdef bint opening = self.count % self.n_steps == 0
        cdef const real *row = <real *>address(self.rows, REAL)
        row += (2 * (place - self.first) + (not opening)) * self.rows.shape[2] * width
        cdef bint redraw = self.p and opening and (self.refresh or iteration == 0)
        if self.size < LONG_STEP:
            return self.move_all(row, width, redraw)
        with nogil:
            status = self.move_all(row, width, redraw)
        return status

    cdef int move_all(self, const real *row, int64_t width, bint redraw) noexcept nogil:
        cdef Stepped *a
        cdef Stepped *b
        cdef int64_t j, k
        cdef bint sound = True
        for k in range(self.n_arrays):
            a = self.arrays + k
            if not all_below(a.size, a.g, INFINITY):
                return FAILED
            for j in range(self.n_arrays):
                b = self.arrays + j
                if (share_memory(a.x, a.size, b.g, b.size)
                        or j < k and share_memory(a.x, a.size, b.x, b.size)):
                    return FAILED
        for k in range(self.n_arrays):
            if redraw:
                self.redraw(self.arrays + k, row[REDRAWN_SD * width])
            sound &= self.move_one(self.arrays + k, row, width)
        self.count += 1
        return FINISHED if sound else DIVERGED

    cdef void redraw(self, Stepped *a, real sd) noexcept nogil:
        cdef int64_t n, at = 0, start = self.count // self.n_steps * a.size
        cdef const float *z
        while at < a.size:
            z = sgmc_take(&a.momentum_noise, start + at, 1)
            n = min(a.size, a.momentum_noise.end - start) - at
            scale_noise(n, self.p + a.offset + at, z, sd)
            at += n

    cdef bint move_one(self, Stepped *a, const real *row, int64_t width) noexcept nogil:
        """A window of noise at a time, which stays in cache. False if x has passed the limit."""
        cdef int64_t n, at = 0, start = self.count * a.size
        cdef const float *z
        cdef const real *move = row + MOVES * width
        cdef bint sound = True
        while at < a.size:
            z = sgmc_take(&a.noise, start + at, 1)
            n = min(a.size, a.noise.end - start) - at
            if not self.p:
                langevin_update(n, a.x + at, a.g + at, z, row[0], row[1])
            elif width == 1:
                friction_update(n, a.x + at, self.p + a.offset + at, a.g + at, z, move, 1, 0)
            else:
                friction_update(n, a.x + at, self.p + a.offset + at, a.g + at, z,
                                move + a.offset + at, width, 1)
            sound &= all_below(n, a.x + at, self.limit)
            at += n
        return sound
