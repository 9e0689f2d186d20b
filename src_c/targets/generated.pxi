# Targets whose code sgmc.symbolic has generated, in a library with the functions of sweeps.h.

ctypedef void (*LaneSweep)(int64_t lanes, const real *x, real *g, double *value) noexcept nogil
ctypedef void (*RowSweep)(const real *table, int64_t count, const int64_t *rows, const real *scale,
                          const real *x, const real *centre, real *g, double *value) noexcept nogil


ctypedef struct Table:
    RowSweep sweep
    const real *values
    int64_t n_rows, dim
    const real *centre   # with the next two, the control variate; NULL if there is none
    const real *gradient
    sgmc_linear hessian


cdef void *function_in(Holder holder, library, str name) except NULL:
    import ctypes
    holder.held.append(library)
    return <void *><size_t>ctypes.cast(library[name], ctypes.c_void_p).value


cdef int sweep_tile(void *data, const sgmc_request *request) noexcept nogil:
    (<LaneSweep>data)(request.lanes, request.x, request.gradient, request.log_density)
    return 1


cdef int sweep_table(void *data, const sgmc_request *request) noexcept nogil:
    cdef const Table *table = <Table *>data
    cdef real *move = <real *>request.scratch
    cdef int64_t j
    table.sweep(table.values, request.batch or table.n_rows,
                request.rows if request.batch else NULL, request.row_scale, request.x,
                table.centre, request.gradient, request.log_density)
    if table.centre:
        for j in range(table.dim):
            move[j] = request.x[j] - table.centre[j]
            request.gradient[j] += table.gradient[j]
        sgmc_add_linear(&table.hessian, request.gradient, move, 1, move + table.dim)
    return 1


cdef class Expression(Target):
    def __init__(self, library, int64_t dim, int64_t lanes):
        self.c.dim, self.c.max_lanes = dim, lanes
        self.c.data = function_in(self, library, "sweep_lanes")
        self.c.evaluate = sweep_tile
        if dim == 1:
            self.follow = <sgmc_follower>function_in(self, library, "follow")


cdef class RowExpression(Target):
    cdef Table table

    copies_rows = True   # its table joins the columns of the data

    def __init__(self, library, int64_t dim, values, expansion):
        self.table.sweep = <RowSweep>function_in(self, library, "sweep_rows")
        self.table.values, self.table.n_rows, self.table.dim = self.reals(values), len(values), dim
        if expansion is not None:
            self.table.centre = self.reals(expansion.centre)
            self.table.gradient = self.reals(expansion.gradient)
            self.table.hessian = self.symmetric(expansion.hessian)
        self.c.dim = dim
        self.c.scratch_bytes = 2 * dim * sizeof(real)
        self.c.data = &self.table
        self.c.evaluate = sweep_table
