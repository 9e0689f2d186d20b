# Targets with data, written in Python. The loop draws the rows.

cdef extern from "priors.h" nogil:
    double prior_log_density "sgmc_prior_value"(int kind, double z, double df)
    real prior_derivative "sgmc_prior_gradient"(int kind, real z, real df)

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void *address)


cdef cnp.ndarray borrowed(const void *values, int64_t rows, int64_t columns, int kind):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_SimpleNewFromData(2, shape, kind, <void *>values)


cdef cnp.ndarray copied(const void *values, cnp.npy_intp count, int kind):
    """Python gets copies, which it may keep or change. Even a traceback may outlive the tile."""
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(1, &count, kind, 0)
    memcpy(cnp.PyArray_DATA(array), values, cnp.PyArray_NBYTES(array))
    return array


cdef class RowCallback(InPython):
    """Python makes the estimate, for all chains at once."""

    cdef object model, estimate

    def __init__(self, model, estimate):
        self.model, self.estimate = model, estimate
        self.c.dim = model.dim

    @property
    def pointwise(self):
        return not self.model.vectorized

    cdef int answer(self, const sgmc_request *request) except -1:
        cdef int64_t lanes = request.lanes, batch = request.batch
        points = borrowed(request.x, self.c.dim, lanes, REAL).T.astype(np.float64, order="C")
        if batch:
            rows = borrowed(request.rows, lanes, batch, cnp.NPY_INT64).copy()
            scale = borrowed(request.row_scale, lanes, batch, REAL).astype(np.float64)
            gradient = self.estimate(points, rows, scale)
            values = self.model.log_density(points) if request.log_density else None
        elif request.log_density:
            values, gradient = self.model.log_density_and_gradient(points)
        else:
            values, gradient = None, self.model.gradient(points)
        borrowed(request.gradient, self.c.dim, lanes, REAL)[...] = gradient.T
        if request.log_density:
            borrowed(request.log_density, 1, lanes, cnp.NPY_FLOAT64)[...] = values
        return 0


ctypedef struct Picked:
    int64_t count
    const int64_t *rows
    const real *scale


cdef class DirectRows(RowCallback):
    """The same estimate, with all but the caller's own functions in C. NumPy would spend longer on
    the rows, the prior and the bounds than most likelihoods take."""

    cdef object likelihood, row_gradients, convention, take, add_rest
    cdef list places
    cdef tuple data
    cdef Picked all_rows   # none, if they are too many for one call
    cdef const real *prior
    cdef const real *low
    cdef const real *high
    cdef sgmc_expansion expansion
    cdef real nudge
    # Of one chain. x and its Jacobian belong to the latest point that was placed.
    cdef real *u
    cdef real *g
    cdef real *x
    cdef real *jacobian
    cdef real *sums
    cdef real *gap
    cdef bint with_value
    cdef double value      # the chain's log density so far, if `with_value`

    def __init__(self, model, estimate, bint few, take, expansion, real nudge):
        RowCallback.__init__(self, model, estimate)
        cdef int64_t dim = self.c.dim, n_rows = model.n_rows
        likelihood, bounds = model.likelihood, model.bounds
        self.likelihood, self.row_gradients = likelihood, likelihood.row_gradients
        self.data, self.take, self.nudge = model.data, take, nudge
        if self.row_gradients is not None:
            self.convention, self.places = likelihood.convention, likelihood.convention.places
        if few:
            self.all_rows.count, self.all_rows.scale = n_rows, self.reals(np.ones(n_rows))
            self.all_rows.rows = <const int64_t *>self.hold(np.arange(n_rows), cnp.NPY_INT64)
        table, self.add_rest = model.prior.independent(with_own=not likelihood.shares_calls)
        self.prior = self.reals(table)
        if bounds is not None:
            self.low, self.high = self.reals(bounds.low), self.reals(bounds.high)
        if expansion is not None:
            self.expansion.order = expansion.order
            self.expansion.centre = self.reals(expansion.centre)
            self.expansion.gradient = self.reals(expansion.gradient)
            self.expansion.hessian = self.linear(expansion.hessian)
        self.u = <real *>self.reals(np.zeros(6 * dim))
        self.g, self.x, self.jacobian = self.u + dim, self.u + 2 * dim, self.u + 3 * dim
        self.sums, self.gap = self.u + 4 * dim, self.u + 5 * dim

    cdef int answer(self, const sgmc_request *request) except -1:
        cdef int64_t j, lane, lanes = request.lanes, batch = request.batch
        cdef Picked picked = self.all_rows
        cdef bint finite
        self.with_value = request.log_density != NULL
        if self.with_value if batch else not picked.count:
            return RowCallback.answer(self, request)
        for lane in range(lanes):
            self.value = 0
            if batch:
                picked = Picked(batch, request.rows + lane * batch,
                                request.row_scale + lane * batch)
            self.begin_lane(request, lane)
            # A trajectory that has blown up is no business of the caller's functions.
            finite = self.place(self.u, self.g)
            if finite:
                self.add_prior()
                self.add_rows(&picked, 1)
                if batch and self.expansion.order:
                    self.add_control_variate(&picked)
            for j in range(self.c.dim):
                request.gradient[j * lanes + lane] = self.g[j] if finite else NAN
            if self.with_value:
                request.log_density[lane] = self.value if finite else NAN
        return 0

    cdef int begin_lane(self, const sgmc_request *request, int64_t lane) except -1:
        cdef int64_t j
        for j in range(self.c.dim):
            self.u[j] = request.x[j * request.lanes + lane]
        return 0

    cdef bint place(self, const real *u, real *correction) noexcept:
        """Set x, dx/du and any derivative of the log Jacobian. Returns whether x is finite."""
        cdef int64_t j
        cdef sgmc_bounded b
        cdef bint finite = True
        for j in range(self.c.dim):
            b = (sgmc_constrain(u[j], self.low[j], self.high[j]) if self.low
                 else sgmc_constrain(u[j], -INFINITY, INFINITY))
            self.x[j], self.jacobian[j] = b.x, b.jacobian
            finite &= isfinite(b.x) and isfinite(u[j])
            if correction:
                correction[j] = b.correction
            if self.with_value:
                self.value += b.log_jacobian
        return finite

    cdef int add_prior(self) except -1:
        cdef int64_t j, dim = self.c.dim
        cdef const real *p
        cdef real z
        for j in range(dim):
            p = self.prior + 4 * j
            z = (self.x[j] - p[1]) * p[2]
            self.sums[j] = p[2] * prior_derivative(<int>p[0], z, p[3])
            if self.with_value:
                self.value += prior_log_density(<int>p[0], z, p[3])
        if self.add_rest is not None:
            total = copied(self.sums, dim, REAL)
            self.value += self.add_rest(copied(self.x, dim, REAL), total, self.with_value)
            memcpy(self.sums, address(total, REAL), dim * sizeof(real))
        self.add_sums(1)
        return 0

    cdef int add_control_variate(self, const Picked *picked) except -1:
        cdef const sgmc_expansion *expansion = &self.expansion
        cdef int64_t j
        self.place(expansion.centre, NULL)
        self.add_rows(picked, -1 if expansion.order == 1 else 1 / self.nudge - 1)
        for j in range(self.c.dim):
            self.g[j] += expansion.gradient[j]
        if expansion.order == 2:
            self.place_near_centre()
            sgmc_add_linear(&expansion.hessian, self.g, self.gap, 1, self.sums)
            self.add_rows(picked, -1 / self.nudge)
        return 0

    cdef void place_near_centre(self) noexcept:
        """Set the gap from the centre to u, and move u most of the way back along it."""
        cdef int64_t j
        for j in range(self.c.dim):
            self.gap[j] = self.u[j] - self.expansion.centre[j]
            self.u[j] = self.expansion.centre[j] + self.nudge * self.gap[j]
        self.place(self.u, NULL)

    cdef int add_rows(self, const Picked *picked, real factor) except -1:
        """Add a multiple of the rows' gradient at x."""
        cdef int64_t dim = self.c.dim, count = picked.count
        cdef real one = 1
        x, batch = copied(self.x, dim, REAL), tuple([self.cut(a, picked) for a in self.data])
        memset(self.sums, 0, dim * sizeof(real))
        if self.row_gradients is None:
            if self.with_value:
                value, total = self.likelihood.value_and_gradient(x, batch)
                self.value += value
            else:
                total = self.likelihood.gradient(x, batch, copied(picked.scale, count, REAL))
            add_weighted(self.sums, total, 1, &one)
        else:
            # The values come first, since they get copies, and the gradient may spoil the batch.
            if self.with_value:
                self.value += self.likelihood.values(x, batch).sum()
            result = self.row_gradients(self.convention.named(x) if self.places else x, batch)
            for at, part in self.parts_of(result, count):
                add_weighted(self.sums + <int64_t>(at.start or 0), part, count, picked.scale)
        self.add_sums(factor)
        return 0

    cdef list parts_of(self, result, int64_t count):
        """As Convention.gradients, which judges whatever is not plainly right."""
        if not self.places and is_plain(result, 2, count, self.c.dim):
            return [(slice(None), result)]
        if self.places and type(result) is dict and len(result) == len(self.places):
            parts = [(at, result[key]) for key, at, shape in self.places
                     if has_shape(result.get(key), (count,) + shape)]
            if len(parts) == len(self.places):
                return parts
        return self.convention.gradients("gradient", result, (count,))

    cdef void add_sums(self, real factor) noexcept:
        cdef int64_t j
        for j in range(self.c.dim):
            self.g[j] += factor * self.jacobian[j] * self.sums[j]

    cdef object cut(self, array, const Picked *picked):
        """Some rows of an array, copied, in float64, int64 or bool."""
        cdef int kind = widened_kind(array)
        if kind == cnp.NPY_NOTYPE:
            return self.take(array, copied(picked.rows, picked.count, cnp.NPY_INT64))
        cdef cnp.npy_intp[64] shape
        cdef int ndim = cnp.PyArray_NDIM(array)
        memcpy(shape, cnp.PyArray_DIMS(array), ndim * sizeof(cnp.npy_intp))
        shape[0] = picked.count
        out = cnp.PyArray_EMPTY(ndim, shape, kind, 0)
        gather(<char *>cnp.PyArray_DATA(out), array, picked)
        return out


cdef int widened_kind(array) noexcept:
    """The type that `gather` makes of an array's rows, or NPY_NOTYPE if it cannot read them."""
    if not (cnp.PyArray_CheckExact(array) and cnp.PyArray_ISCARRAY_RO(array)):
        return cnp.NPY_NOTYPE
    cdef int kind = cnp.PyArray_TYPE(array)
    if kind in (cnp.NPY_FLOAT64, cnp.NPY_FLOAT32):
        return cnp.NPY_FLOAT64
    if kind in (cnp.NPY_INT64, cnp.NPY_INT32):
        return cnp.NPY_INT64
    return kind if kind == cnp.NPY_BOOL else cnp.NPY_NOTYPE


cdef void gather(char *to, cnp.ndarray array, const Picked *picked) noexcept:
    cdef const char *values = <char *>cnp.PyArray_DATA(array)
    cdef const char *row
    cdef int kind = cnp.PyArray_TYPE(array)
    cdef int64_t i, j, size = cnp.PyArray_NBYTES(array) // cnp.PyArray_DIM(array, 0)
    # Rows are asked for about 4 kB ahead. Within a longer one, the hardware finds its way.
    cdef int64_t ahead = 1 + 4096 // (size + 64), early = min(size, 4096)
    for i in range(picked.count):
        if i + ahead < picked.count:
            row = values + picked.rows[i + ahead] * size
            for j in range(0, early, 64):
                prefetch(row + j)
            prefetch(row + early - 1)
        row = values + picked.rows[i] * size
        if kind == cnp.NPY_FLOAT32:
            for j in range(size >> 2):
                (<double *>(to + 2 * i * size))[j] = (<const float *>row)[j]
        elif kind == cnp.NPY_INT32:
            for j in range(size >> 2):
                (<int64_t *>(to + 2 * i * size))[j] = (<const cnp.int32_t *>row)[j]
        elif size == 8:   # a copy of constant size is one instruction, and not a call
            memcpy(to + i * 8, row, 8)
        else:
            memcpy(to + i * size, row, size)


cdef bint has_shape(array, tuple shape) except -1:
    return cnp.PyArray_CheckExact(array) and cnp.PyArray_ISFLOAT(array) and array.shape == shape


cdef int add_weighted(output sums, scores, int64_t count, source weights) except -1:
    """sums += weights @ scores."""
    cdef cnp.ndarray array = cnp.PyArray_FROMANY(
        scores, REAL, 0, 0, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST
    )
    cdef const real *values = <real *>cnp.PyArray_DATA(array)
    cdef const real *row
    cdef int64_t i, j, n = cnp.PyArray_SIZE(array) // count
    # Four rows at a time, since each sum would otherwise wait for its last store.
    for i in range(0, count - 3, 4):
        row = values + i * n
        for j in range(n):
            sums[j] += (fma(weights[i], row[j], weights[i + 1] * row[n + j])
                        + fma(weights[i + 2], row[2 * n + j], weights[i + 3] * row[3 * n + j]))
    for i in range(count - count % 4, count):
        for j in range(n):
            sums[j] += weights[i] * values[i * n + j]
    return 0
