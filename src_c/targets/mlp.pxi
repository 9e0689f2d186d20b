from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer


cdef extern from "mlp.h" nogil:
    enum:
        SGMC_HELPERS

    ctypedef void sgmc_gemm

    ctypedef struct sgmc_helper:
        pass

    ctypedef struct sgmc_mlp:
        int64_t n_rows, layers, n_weights
        const int64_t *widths
        const void *X
        int32_t wide, tanh, learned, regression, without_prior, threads
        sgmc_helper *helpers
        const int64_t *indptr
        const int32_t *indices
        const double *y
        const void *centre
        const void *inverse_scale
        const double *gain
        double level, unit
        sgmc_gemm *gemm

    bint sgmc_dismiss(sgmc_helper *helpers)
    int64_t sgmc_mlp_scratch_bytes(const sgmc_mlp *net)
    int sgmc_mlp_evaluate(void *data, const sgmc_request *request) noexcept


cdef sgmc_gemm *find_gemm() except NULL:
    """SciPy's, if it is what mlp.h declares. Cython names a capsule after its signature."""
    # A cimport would load SciPy's BLAS for everyone who imports sgmc.
    from scipy.linalg import cython_blas

    letter = "s" if sizeof(real) == 4 else "d"
    capsule = cython_blas.__pyx_capi__[f"{letter}gemm"]
    signature = PyCapsule_GetName(capsule).decode()
    wanted = ("void (char *, char *, int *, int *, int *, {0} *, {0} *, int *, {0} *, int *, "
              "{0} *, {0} *, int *)").format(f"__pyx_t_5scipy_6linalg_11cython_blas_{letter}")
    if signature != wanted:
        raise RuntimeError(
            f"A network needs SciPy's {letter}gemm with 32-bit integers, but this SciPy declares "
            f"it as {signature}. Install SciPy's usual wheel, or sample with backend='numpy'."
        )
    return <sgmc_gemm *>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef class MLP(Target):
    """Fills the struct that the network kernel in mlp.h reads."""

    cdef sgmc_mlp net

    can_leave_out_prior = True

    def __init__(self, X, y, layers):
        self.net.gemm = find_gemm()
        self.net.n_rows, self.net.wide = X.shape[0], X.dtype == np.float64
        cdef int kind = cnp.NPY_FLOAT64 if self.net.wide else cnp.NPY_FLOAT32
        if isinstance(X, np.ndarray):
            self.net.X = self.hold(X, kind)
        else:
            self.net.X = self.hold(X.data, kind)
            self.net.indptr = <const int64_t *>self.hold(X.indptr, cnp.NPY_INT64)
            self.net.indices = <const int32_t *>self.hold(X.indices, cnp.NPY_INT32)
        self.net.y = <const double *>self.hold(y, cnp.NPY_FLOAT64)
        self.net.centre = self.hold(layers.centre, kind)
        self.net.inverse_scale = self.hold(layers.inverse_scale, kind)
        self.net.gain = <const double *>self.hold(layers.gains, cnp.NPY_FLOAT64)
        self.net.widths = <const int64_t *>self.hold(layers.widths, cnp.NPY_INT64)
        self.net.layers, self.net.n_weights = len(layers.gains), layers.n_weights
        self.net.tanh, self.net.learned = layers.activation == "tanh", layers.learned
        self.net.regression = layers.regression
        self.net.level, self.net.unit = layers.level, layers.unit
        self.c.dim = layers.dim
        self.c.scratch_bytes = sgmc_mlp_scratch_bytes(&self.net)
        self.c.data = &self.net
        self.c.evaluate = sgmc_mlp_evaluate

    def leave_out_prior(self):
        self.net.without_prior = True

    def use_threads(self, int threads):
        if threads > 1 and not self.net.helpers:
            self.net.helpers = <sgmc_helper *>calloc(SGMC_HELPERS, sizeof(sgmc_helper))
        self.net.threads = threads if self.net.helpers else 1

    def __dealloc__(self):
        if self.net.helpers and sgmc_dismiss(self.net.helpers):
            free(self.net.helpers)
