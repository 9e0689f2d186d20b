# Targets whose functions the caller has compiled. They work in float64, a point at a time.

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer

ctypedef int (*PointFunction)(int64_t dim, double *x, double *out, void *user_data) noexcept nogil
ctypedef int (*PairFunction)(int64_t dim, double *x, double *log_density, double *gradient,
                             void *user_data) noexcept nogil
ctypedef int (*RowFunction)(int64_t dim, double *x, double *row, double *out,
                            void *user_data) noexcept nogil


ctypedef struct Foreign:
    void *function           # NULL if none was given
    void *user_data
    void *owner              # its sgmc._models.custom.low_level.LowLevel


ctypedef struct Functions:
    Foreign gradient, log_density, both
    int64_t dim
    void *target


cdef Foreign read_foreign(Holder holder, given):
    if given is None:
        return Foreign(NULL, NULL, NULL)
    holder.held.append(given)
    return Foreign(<void *><size_t>given.address, <void *><size_t>given.user_data, <void *>given)


cdef void report_failure(void *target, void *owner, const double *x, int64_t dim) noexcept with gil:
    try:
        raise (<object>owner).failure([x[j] for j in range(dim)])
    except BaseException as error:
        (<Target>target).error = error


cdef inline bint call_foreign(const Functions *functions, const Foreign *foreign, double *x,
                              double *out, double *second=NULL) noexcept nogil:
    """The function gets a copy of x, in the space after it, since it may write into it.

    One that has a `second` output is a PairFunction.
    """
    cdef int64_t j, dim = functions.dim
    for j in range(dim):
        x[dim + j] = x[j]
    if ((<PairFunction>foreign.function)(dim, x + dim, out, second, foreign.user_data) if second
            else (<PointFunction>foreign.function)(dim, x + dim, out, foreign.user_data)):
        return True
    report_failure(functions.target, foreign.owner, x, dim)
    return False


cdef bint central_differences(const Functions *functions, double *x, double *g) noexcept nogil:
    cdef int64_t j
    cdef double at, step, up, down
    for j in range(functions.dim):
        at, up, down = x[j], NAN, NAN
        step = 1e-6 * (1e-2 + abs(at))
        x[j] = at + step
        if not call_foreign(functions, &functions.log_density, x, &up):
            return False
        x[j] = at - step
        if not call_foreign(functions, &functions.log_density, x, &down):
            return False
        x[j], g[j] = at, (up - down) / (2 * step)
    return True


cdef inline bint call_at(const Functions *functions, double *x, double *g, double *value,
                         bint with_value) noexcept nogil:
    if functions.both.function and (with_value or not functions.gradient.function):
        return call_foreign(functions, &functions.both, x, value, g)
    if not (call_foreign(functions, &functions.gradient, x, g) if functions.gradient.function
            else central_differences(functions, x, g)):
        return False
    return not with_value or call_foreign(functions, &functions.log_density, x, value)


cdef int call_functions(void *data, const sgmc_request *request) noexcept nogil:
    cdef const Functions *functions = <Functions *>data
    cdef int64_t j, lane, lanes = request.lanes, dim = functions.dim
    cdef double *x = <double *>request.scratch
    cdef double *g = x + 2 * dim
    cdef double value
    cdef bint finite
    for lane in range(lanes):
        finite, value = True, NAN
        for j in range(dim):
            x[j], g[j] = request.x[j * lanes + lane], NAN
            finite &= isfinite(x[j]) != 0
        # A trajectory that has blown up is no business of the caller's function.
        if finite and not call_at(functions, x, g, &value, request.log_density != NULL):
            return 0
        for j in range(dim):
            request.gradient[j * lanes + lane] = g[j]
        if request.log_density:
            request.log_density[lane] = value
    return 1


cdef class LowLevel(Target):
    cdef Functions functions

    pointwise = True

    def __init__(self, gradient, log_density, int64_t dim, both=None):
        self.functions = Functions(read_foreign(self, gradient), read_foreign(self, log_density),
                                   read_foreign(self, both), dim, <void *>self)
        self.c.dim = dim
        self.c.max_lanes = 64 if dim <= 16 else 1
        self.c.scratch_bytes = 3 * dim * sizeof(double)
        self.c.data = &self.functions
        self.c.evaluate = call_functions


def read_capsule(capsule):
    """The addresses of a LowLevelCallable's function and of its user data."""
    cdef void *function = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
    return <size_t>function, <size_t>PyCapsule_GetContext(capsule)


def call_on_rows(given, cnp.ndarray x, cnp.ndarray table, cnp.ndarray out):
    """Fill each row of `out` from that row of `table`. False if a call failed."""
    cdef RowFunction function = <RowFunction><size_t>given.address
    cdef void *user_data = <void *><size_t>given.user_data
    cdef cnp.ndarray spare = x.copy()
    cdef double *copy = <double *>address(spare, cnp.NPY_FLOAT64)
    cdef const double *point = <double *>address(x, cnp.NPY_FLOAT64)
    cdef double *rows = <double *>address(table, cnp.NPY_FLOAT64)
    cdef double *to = <double *>address(out, cnp.NPY_FLOAT64)
    cdef int64_t i, j, dim = x.shape[0], width = table.shape[1], size = out.shape[1]
    cdef bint sound = True
    with nogil:
        for i in range(table.shape[0]):
            for j in range(dim):
                copy[j] = point[j]
            sound = function(dim, copy, rows + i * width, to + i * size, user_data)
            if not sound:
                break
    return sound
