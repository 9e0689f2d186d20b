# Targets written in Python. All chains share one tile, so they move in step, and an exception
# leaves every chain with the same number of draws.

cdef int trampoline(void *data, const sgmc_request *request) noexcept with gil:
    cdef InPython target = <InPython>data
    try:
        target.answer(request)
    except BaseException as error:
        target.error = error
        return 0
    return 1


cdef class InPython(Target):
    def __cinit__(self):
        self.c.max_lanes = 1 << 31
        self.c.data = <void *>self
        self.c.evaluate = trampoline

    cdef int answer(self, const sgmc_request *request) except -1:
        raise NotImplementedError


cdef class Callback(InPython):
    # `both` returns the log density and the gradient, and stands in for either that is None.
    cdef object gradient, log_density, both, conform
    cdef bint vectorized
    # With these, the functions work in the caller's units. `Bounded` cannot hold every chain.
    cdef const real *low
    cdef const real *high

    def __init__(self, gradient, log_density, conform, int64_t dim, bint vectorized, low=None,
                 high=None, both=None):
        self.low, self.high = self.reals(low), self.reals(high)
        self.gradient, self.log_density, self.conform = gradient, log_density, conform
        self.both, self.vectorized = both, vectorized
        self.c.dim = dim

    @property
    def pointwise(self):
        return not self.vectorized

    cdef int answer(self, const sgmc_request *request) except -1:
        cdef int64_t lane
        if self.vectorized:
            self.call(request, 0, request.lanes)
        else:
            for lane in range(request.lanes):
                self.call(request, lane, 1)
        if self.low:
            self.add_jacobian(request)
        return 0

    def at_tile(self, points, bint with_density):
        """The log densities and gradients at one point, or at rows that are asked for together."""
        cdef Holder holder = Holder()
        cdef cnp.ndarray x = points.T, densities = np.zeros(points.shape[: self.vectorized])
        cdef cnp.ndarray gradients = cnp.PyArray_EMPTY(cnp.PyArray_NDIM(x), cnp.PyArray_DIMS(x),
                                                       REAL, 0)
        cdef sgmc_request request
        memset(&request, 0, sizeof(request))
        request.lanes, request.x = cnp.PyArray_SIZE(densities), holder.reals(x)
        request.gradient = <real *>cnp.PyArray_DATA(gradients)
        if with_density:
            request.log_density = <double *>cnp.PyArray_DATA(densities)
        self.answer(&request)
        return densities, gradients.T

    cdef void add_jacobian(self, const sgmc_request *request) noexcept:
        cdef int64_t i, j, lane
        cdef sgmc_bounded b
        for j in range(self.c.dim):
            for lane in range(request.lanes):
                i = j * request.lanes + lane
                b = sgmc_constrain(request.x[i], self.low[j], self.high[j])
                request.gradient[i] = fma(request.gradient[i], b.jacobian, b.correction)
                if request.log_density:
                    request.log_density[lane] += b.log_jacobian

    cdef cnp.ndarray argument(self, const sgmc_request *request, int64_t first, int64_t count):
        """A new array for every call, since the function may keep it or write into it."""
        cdef cnp.npy_intp[2] shape = [count, self.c.dim]
        cdef cnp.ndarray array = cnp.PyArray_EMPTY(
            1 + self.vectorized, &shape[1 - self.vectorized], REAL, 0
        )
        cdef real *to = <real *>cnp.PyArray_DATA(array)
        cdef int64_t lane, j
        cdef real x
        for lane in range(count):
            for j in range(self.c.dim):
                x = request.x[j * request.lanes + first + lane]
                if self.low:
                    x = sgmc_constrain(x, self.low[j], self.high[j]).x
                to[lane * self.c.dim + j] = x
        return array

    cdef int call(self, const sgmc_request *request, int64_t first, int64_t count) except -1:
        cdef int64_t lane, j, dim = self.c.dim
        cdef cnp.ndarray x = self.argument(request, first, count)
        cdef const real *values = <real *>cnp.PyArray_DATA(x)
        cdef bint lost = False
        if not self.vectorized:
            for j in range(dim):
                lost |= not isfinite(values[j])
        if lost:
            # A trajectory that has blown up is no business of the caller's function.
            for j in range(dim):
                request.gradient[j * request.lanes + first] = NAN
            if request.log_density:
                request.log_density[first] = NAN
            return 0

        cdef bint at_once = self.both is not None and (request.log_density or self.gradient is None)
        if at_once:
            value, result = self.pair(self.both(x), count)
        else:
            result = self.gradient(x)
        if not is_plain(result, 1 + self.vectorized, count, dim):
            result = np.array(self.conform("gradient", result, count), x.dtype, order="C")
        values = <real *>cnp.PyArray_DATA(result)
        for lane in range(count):
            for j in range(dim):
                request.gradient[j * request.lanes + first + lane] = values[lane * dim + j]

        if request.log_density:
            if not at_once:
                value = self.log_density(self.argument(request, first, count))
            if not self.is_plain_value(value, count):
                value = np.array(self.conform("log_density", value, count), np.float64)
            if isinstance(value, float):
                request.log_density[first] = value
            else:
                memcpy(request.log_density + first, cnp.PyArray_DATA(value), count * 8)
        return 0

    cdef tuple pair(self, result, int64_t count):
        """The log density and the gradient. `conform` judges whatever is not plainly right."""
        if (type(result) is tuple and len(result) == 2 and self.is_plain_value(result[0], count)
                and is_plain(result[1], 1 + self.vectorized, count, self.c.dim)):
            return result
        joined = self.conform("log_density_and_gradient", result, count)
        return joined[..., 0], joined[..., 1:]

    cdef bint is_plain_value(self, value, int64_t count) noexcept:
        if not cnp.PyArray_CheckExact(value):
            return not self.vectorized and isinstance(value, float)
        return (cnp.PyArray_TYPE(value) == cnp.NPY_FLOAT64 and cnp.PyArray_ISCARRAY_RO(value)
                and cnp.PyArray_NDIM(value) == self.vectorized and cnp.PyArray_SIZE(value) == count)


cdef inline bint is_plain(result, int ndim, int64_t count, int64_t dim):
    """Whether a gradient has the right shape and can be read as it stands."""
    return (
        cnp.PyArray_CheckExact(result)
        and cnp.PyArray_TYPE(result) == REAL
        and cnp.PyArray_ISCARRAY_RO(result)
        and cnp.PyArray_NDIM(result) == ndim
        and cnp.PyArray_DIM(result, ndim - 1) == dim
        and cnp.PyArray_SIZE(result) == count * dim
    )


include "bounded.pxi"
include "generated.pxi"
include "low_level.pxi"
