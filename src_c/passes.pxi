# What a regression's set-up does to each block of dense rows.

cdef extern from "passes.h" nogil:
    enum:
        SGMC_STAGED
        SGMC_PANEL

    ctypedef struct sgmc_shape:
        pass

    ctypedef struct sgmc_row_sums:
        double value, by_s, s_s
        real *by_beta
        real *beta_s
        real *gram
        real *scaled

    sgmc_shape sgmc_shape_at(real s, real df)
    void sgmc_summarise(const real *X, int64_t n, int64_t columns, const double *weights,
                        double *sums)
    void sgmc_add_gram(const real *X, int64_t n, int64_t columns, const real *weights,
                       real *scaled, real *gram)
    void sgmc_project(const sgmc_design *X, const real *beta, const real *lower, real *eta,
                      real *norms)
    void sgmc_row_terms(int family, int64_t n, const real *y, const real *eta, sgmc_shape shape,
                        real *value, real *scores, real *curvature)
    void sgmc_expand_rows(const sgmc_design *X, const real *y, const real *offset,
                          const real *weights, int family, const real *beta, sgmc_shape shape,
                          sgmc_row_sums *sums)


cdef sgmc_design dense_rows(Holder holder, X) except *:
    cdef sgmc_design rows
    memset(&rows, 0, sizeof(rows))
    rows.values = holder.reals(X)
    rows.n_rows, rows.columns = X.shape
    return rows


cdef real *spare_rows(Holder holder, int64_t rows, int64_t columns) except NULL:
    """Zeros, in rows of whole vectors."""
    return <real *>holder.reals(lined_zeros(rows, columns, SGMC_WIDTH))


cdef const real *padded_copy(Holder holder, values) except? NULL:
    """A vector or a matrix, in rows of whole panels."""
    if values is None:
        return NULL
    columns = values.shape[values.ndim - 1]
    padded = lined_zeros(values.size // columns, columns, SGMC_PANEL)
    padded[:, :columns] = values
    return holder.reals(padded)


cdef cnp.ndarray mirrored(const real *lower, int64_t columns, int64_t size):
    """A square of this size, whose first rows and columns are those of a padded lower triangle."""
    cdef cnp.ndarray square = np.empty((size, size))
    cdef double *out = <double *>cnp.PyArray_DATA(square)
    cdef int64_t i, j, side = sgmc_round_up(columns, SGMC_WIDTH)
    for i in range(columns):
        for j in range(i + 1):
            out[i * size + j] = out[j * size + i] = lower[i * side + j]
    return square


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


def sandwich(X, weights):
    """X' diag(weights) X."""
    cdef Holder holder = Holder()
    cdef const real *rows = holder.reals(X)
    cdef const real *factors = holder.reals(weights)
    cdef int64_t first = 0, n = X.shape[0], columns = X.shape[1]
    cdef real *scaled = spare_rows(holder, SGMC_STAGED, columns)
    cdef real *gram = spare_rows(holder, columns + 3, columns)
    with nogil:
        while first < n:
            sgmc_add_gram(rows + first * columns, min(n - first, <int64_t>SGMC_STAGED), columns,
                          factors + first, scaled, gram)
            first += SGMC_STAGED
    return mirrored(gram, columns, columns)


def project(X, beta, lower):
    """X @ beta, and the squared norms of the rows of X @ lower, for a lower triangular matrix.

    Either may be None, and its result is then of no use.
    """
    cdef Holder holder = Holder()
    cdef sgmc_design rows = dense_rows(holder, X)
    cdef const real *vector = padded_copy(holder, beta)
    cdef const real *triangle = padded_copy(holder, lower)
    both = np.empty((2, rows.n_rows + 7), f"f{sizeof(real)}")
    cdef real *out = <real *>address(both, REAL)
    with nogil:
        sgmc_project(&rows, vector, triangle, out, out + rows.n_rows + 7)
    return both[0, : rows.n_rows], both[1, : rows.n_rows]


def expand_rows(X, y, offset, weights, family, x, bint with_hessian):
    """The log likelihood at x, its gradient, and perhaps its negative Hessian.

    For any family but softmax. The log of any scale follows the coefficients.
    """
    cdef Holder holder = Holder()
    cdef sgmc_design rows = dense_rows(holder, X)
    cdef int64_t j, columns = rows.columns, dim = len(x)
    cdef const real *responses = holder.reals(y)
    cdef const real *shifts = holder.reals(offset)
    cdef const real *factors = holder.reals(weights)
    cdef const real *beta = padded_copy(holder, x[:columns])
    cdef int code = family_code(family)
    cdef sgmc_shape shape = sgmc_shape_at(x[columns] if dim > columns else 0, family.df)
    cdef sgmc_row_sums sums
    memset(&sums, 0, sizeof(sums))
    sums.by_beta = spare_rows(holder, 1, columns)
    if with_hessian:
        sums.beta_s = spare_rows(holder, 1, columns)
        sums.gram = spare_rows(holder, columns + 3, columns)
        sums.scaled = spare_rows(holder, SGMC_STAGED, columns)
    with nogil:
        sgmc_expand_rows(&rows, responses, shifts, factors, code, beta, shape, &sums)

    cdef cnp.ndarray gradient = np.empty(dim), precision
    cdef double *out = <double *>cnp.PyArray_DATA(gradient)
    for j in range(dim):
        out[j] = sums.by_beta[j] if j < columns else sums.by_s
    if not with_hessian:
        return sums.value, gradient
    precision = mirrored(sums.gram, columns, dim)
    out = <double *>cnp.PyArray_DATA(precision)
    for j in range(dim if dim > columns else 0):
        out[columns * dim + j] = out[j * dim + columns] = (
            sums.beta_s[j] if j < columns else sums.s_s
        )
    return sums.value, gradient, precision


def row_terms(family, y, eta, bint scores_only):
    """Each row's value, scores and curvature, for any family but softmax."""
    cdef Holder holder = Holder()
    cdef const real *responses = holder.reals(y)
    cdef const real *linear = holder.reals(eta[0])
    cdef int64_t k = len(eta), n = len(y)
    cdef int code = family_code(family)
    cdef sgmc_shape shape = sgmc_shape_at(eta[1, 0] if k > 1 else 0, family.df)
    terms = np.empty((k if scores_only else k + 1 + k * k, n), f"f{sizeof(real)}")
    cdef real *scores = <real *>address(terms, REAL)
    cdef real *value = NULL if scores_only else scores + k * n
    cdef real *curvature = NULL if scores_only else value + n
    with nogil:
        sgmc_row_terms(code, n, responses, linear, shape, value, scores, curvature)
    if scores_only:
        return None, terms, None
    hessians = terms[k + 1 :].reshape(k, k, n)
    hessians[1:, 0] = hessians[0, 1:]
    return terms[k], terms[:k], hessians
