# What a regression's set-up does to each block of dense rows.

cdef extern from "passes.h" nogil:
    enum:
        SGMC_PACKED
        SGMC_PANEL
    void sgmc_summarise(const real *X, int64_t n, int64_t columns, const double *weights,
                        double *sums)
    void sgmc_add_gram(const real *X, int64_t n, int64_t columns, const real *weights,
                       real *packed, real *gram)
    void sgmc_squared_norms(const real *X, int64_t n, int64_t columns, const real *lower,
                            real *out)
    void sgmc_row_terms(int family, int64_t n, const real *y, const real *eta, real s, real df,
                        real *value, real *scores, real *curvature)


def column_sums(X, weights, origin):
    """Each column's least and greatest value, and its sum and sum of squares about `origin`."""
    cdef Holder holder = Holder()
    cdef const real *rows = holder.reals(X)
    cdef const double *counts = <const double *>holder.hold(weights, cnp.NPY_FLOAT64)
    cdef int64_t n = X.shape[0], columns = X.shape[1]
    sums = np.zeros((5, columns))
    sums[:3] = origin
    cdef double *out = <double *>address(sums, cnp.NPY_FLOAT64)
    with nogil:
        sgmc_summarise(rows, n, columns, counts, out)
    return sums[1:]


def lower_gram(X, weights):
    """X' diag(weights) X, of which only the lower triangle is of use."""
    cdef Holder holder = Holder()
    cdef const real *rows = holder.reals(X)
    cdef const real *factors = holder.reals(weights)
    cdef int64_t n = X.shape[0], columns = X.shape[1]
    packed = lined_zeros(2 * SGMC_PACKED, columns, SGMC_PANEL)
    gram = lined_zeros(columns + 3, columns, SGMC_PANEL)
    cdef real *space = <real *>address(packed, REAL)
    cdef real *out = <real *>address(gram, REAL)
    with nogil:
        sgmc_add_gram(rows, n, columns, factors, space, out)
    return gram[:columns, :columns]


def squared_norms(X, lower):
    """Of the rows of X @ lower, for a lower triangular matrix."""
    cdef Holder holder = Holder()
    cdef const real *rows = holder.reals(X)
    cdef int64_t n = X.shape[0], columns = X.shape[1]
    padded, norms = lined_zeros(columns, columns, SGMC_PANEL), np.empty(n + 3, f"f{sizeof(real)}")
    padded[:, :columns] = lower
    cdef const real *triangle = <real *>address(padded, REAL)
    cdef real *out = <real *>address(norms, REAL)
    with nogil:
        sgmc_squared_norms(rows, n, columns, triangle, out)
    return norms[:n]


def row_terms(family, y, eta, bint scores_only):
    """Each row's value, scores and curvature, for any family but softmax."""
    cdef Holder holder = Holder()
    cdef const real *responses = holder.reals(y)
    cdef const real *linear = holder.reals(eta[0])
    cdef int64_t k = len(eta), n = len(y)
    cdef int code = family_code(family)
    cdef real s = eta[1, 0] if k > 1 else 0, df = family.df
    terms = np.empty((k if scores_only else k + 1 + k * k, n), f"f{sizeof(real)}")
    cdef real *scores = <real *>address(terms, REAL)
    cdef real *value = NULL if scores_only else scores + k * n
    cdef real *curvature = NULL if scores_only else value + n
    with nogil:
        sgmc_row_terms(code, n, responses, linear, s, df, value, scores, curvature)
    if scores_only:
        return None, terms, None
    hessians = terms[k + 1 :].reshape(k, k, n)
    hessians[1:, 0] = hessians[0, 1:]
    return terms[k], terms[:k], hessians
