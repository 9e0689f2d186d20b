# Targets with data, written in Python. The loop draws the rows, and Python makes the estimate for
# all chains at once.

cdef int ask_about_rows(void *data, const sgmc_request *request) noexcept with gil:
    cdef RowCallback callback = <RowCallback>data
    try:
        callback.answer(request)
    except BaseException as error:
        callback.error = error
        return 0
    return 1


cdef cnp.ndarray borrowed(const void *values, int64_t rows, int64_t columns, int kind):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_SimpleNewFromData(2, shape, kind, <void *>values)


cdef class RowCallback(Target):
    cdef object gradient, estimate, log_density

    def __init__(self, gradient, estimate, log_density, int64_t dim):
        self.gradient, self.estimate, self.log_density = gradient, estimate, log_density
        self.c.dim = dim
        self.c.max_lanes = 1 << 31
        self.c.data = <void *>self
        self.c.evaluate = ask_about_rows

    cdef int answer(self, const sgmc_request *request) except -1:
        cdef int64_t lanes = request.lanes, batch = request.batch
        # Python gets copies, since a traceback may outlive the tile.
        x = borrowed(request.x, self.c.dim, lanes, REAL).T.astype(np.float64, order="C")
        if batch:
            rows = borrowed(request.rows, lanes, batch, cnp.NPY_INT64).copy()
            scale = borrowed(request.row_scale, lanes, batch, REAL).astype(np.float64)
            gradient = self.estimate(x, rows, scale)
        else:
            gradient = self.gradient(x)
        borrowed(request.gradient, self.c.dim, lanes, REAL)[...] = gradient.T
        if request.log_density:
            borrowed(request.log_density, 1, lanes, cnp.NPY_FLOAT64)[...] = self.log_density(x)
        return 0
