# A model whose library charges much for a call, and for each array that it is handed.

cdef enum:
    # The most that the chains of one call should fill, so that it is read from the cache.
    STAGE_BYTES = 1 << 18
    # From this many rows, a chain's own arithmetic outweighs its share of a call.
    COSTLY_ROWS = 500


cdef class StagedRows(DirectRows):
    """It writes several chains' points and rows into a Stage, as likelihood.py defines it, and
    makes one call. `add_rows` then only reads the results, in the order that they were staged."""

    cdef dict stages
    cdef object stage_points, stage_weights, stage_rows, call   # the Stage in use
    cdef int64_t width, n_points                                # its chains, and the points of each
    cdef cnp.ndarray results
    cdef const real *next_sums

    def __cinit__(self):
        self.stages = {}

    @property
    def pointwise(self):
        return self.model.n_rows >= COSTLY_ROWS

    cdef int begin_lane(self, const sgmc_request *request, int64_t lane) except -1:
        cdef int64_t other
        if lane == 0:
            self.choose_stage(request)
        if lane % self.width == 0:
            # Any places left over keep earlier chains, whose results are not read.
            for other in range(lane, min(lane + self.width, request.lanes)):
                self.stage_lane(request, other)
            self.results = cnp.PyArray_FROMANY(self.call(), REAL, 0, 0, cnp.NPY_ARRAY_CARRAY_RO)
            self.value = 0   # staging has added log Jacobians to it
        self.next_sums = <real *>self.part(self.results, lane)
        return DirectRows.begin_lane(self, request, lane)

    cdef int choose_stage(self, const sgmc_request *request) except -1:
        key = request.lanes, request.batch, self.with_value
        if key not in self.stages:
            self.stages[key] = self.new_stage(request.lanes, request.batch)
        self.stage_points, self.stage_weights, self.stage_rows, self.call = self.stages[key]
        self.width = cnp.PyArray_DIM(self.stage_points, 0)
        self.n_points = cnp.PyArray_DIM(self.stage_points, 1)
        return 0

    cdef tuple new_stage(self, int64_t lanes, int64_t batch):
        cdef int64_t points = 1 + self.expansion.order if batch else 1
        cdef int64_t columns = 1 + sum([np.prod(array.shape[1:]) for array in self.data])
        cdef int64_t most = max(1, STAGE_BYTES // (8 * (points * self.c.dim + batch * columns)))
        cdef int64_t calls = (lanes + most - 1) // most, width = (lanes + calls - 1) // calls
        return tuple(self.likelihood.stage(self.data, width, points, batch, self.with_value))

    cdef char *part(self, cnp.ndarray array, int64_t lane) noexcept:
        """Where a chain's share of an array begins."""
        cdef int64_t size = cnp.PyArray_NBYTES(array) // self.width
        return <char *>cnp.PyArray_DATA(array) + lane % self.width * size

    cdef int stage_lane(self, const sgmc_request *request, int64_t lane) except -1:
        cdef int64_t k, dim = self.c.dim, batch = request.batch
        cdef real *points = <real *>self.part(self.stage_points, lane)
        DirectRows.begin_lane(self, request, lane)
        for k in range(self.n_points):
            if k == 2:
                self.place_near_centre()
            else:
                self.place(self.expansion.centre if k else self.u, NULL)
            memcpy(points + k * dim, self.x, dim * sizeof(real))
        if not batch:
            return 0
        cdef Picked picked = Picked(batch, request.rows + lane * batch,
                                    request.row_scale + lane * batch)
        memcpy(self.part(self.stage_weights, lane), picked.scale, batch * sizeof(real))
        for k in range(len(self.data)):
            array, staged = self.data[k], self.stage_rows[k]
            if widened_kind(array) != cnp.NPY_NOTYPE:
                gather(self.part(staged, lane), array, &picked)
            else:
                rows = self.cut(array, &picked)
                staged[lane % self.width] = rows.toarray() if hasattr(rows, "toarray") else rows
        return 0

    cdef int add_rows(self, const Picked *picked, real factor) except -1:
        memcpy(self.sums, self.next_sums, self.c.dim * sizeof(real))
        self.next_sums += self.c.dim
        if self.with_value:
            self.value += self.next_sums[0]
        self.add_sums(factor)
        return 0
