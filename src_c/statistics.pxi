# Sums over draws for the checks on a run, which are made in float64.

cdef extern from "statistics.h" nogil:
    ctypedef struct sgmc_series:
        const real *values
        int64_t chains, draws, dim, pieces

    void sgmc_batch_sums(const sgmc_series *x, const real *centre, const real *scale, real *sums)
    void sgmc_compare_batches(const sgmc_series *x, const real *sums, int64_t width, real *out)
    double sgmc_correlation_time(const real *x, int64_t chains, int64_t n, double between,
                                 const real *known, int64_t most)


def batch_moments(draws, int64_t pieces, centre=None, scale=None):
    """The mean of all the draws, that of their batches, and the variance of the batches' means.

    The batches are the last `pieces` equal stretches of each chain. With a `centre` and a `scale`,
    each result has rows for z, |z|, z^2 and z^4, where z = (draws - centre) * scale.
    """
    cdef Holder holder = Holder()
    cdef sgmc_series x
    x.values, x.pieces = holder.reals(draws), pieces
    x.chains, x.draws, x.dim = draws.shape
    shape = [x.dim] if centre is None else [4, x.dim]
    sums, moments = np.zeros((x.chains * pieces + 1, *shape)), np.zeros((3, *shape))
    sgmc_batch_sums(&x, holder.reals(centre), holder.reals(scale), <real *>address(sums, REAL))
    sgmc_compare_batches(&x, <real *>address(sums, REAL), moments.size // 3,
                         <real *>address(moments, REAL))
    return moments


def centre_chains(series):
    """Of draws shaped (series, chains, draws): each chain less its mean, and the sample variance
    of those means."""
    cdef cnp.ndarray centred = np.array(series, np.float64, order="C")
    cdef cnp.ndarray variances = np.zeros(len(series))
    cdef double *x = <double *>cnp.PyArray_DATA(centred)
    cdef double *between = <double *>cnp.PyArray_DATA(variances)
    cdef int64_t k, chain, i, chains = centred.shape[1], n = centred.shape[2]
    cdef double first, start, mean, gap, overall
    for k in range(centred.shape[0]):
        first, overall = x[0], 0
        for chain in range(chains):
            # About its own start, a chain that never moves has a variance of exactly 0.
            start, mean = x[0], 0
            for i in range(n):
                mean += x[i] - start
            mean /= n
            for i in range(n):
                x[i] = x[i] - start - mean
            mean += start - first
            gap = mean - overall
            overall += gap / (chain + 1)
            between[k] += gap * (mean - overall)
            x += n
        between[k] /= chains - 1
    return centred, variances


def correlation_times(cnp.ndarray centred, cnp.ndarray between, int64_t lags, covariances=None):
    """From what `centre_chains` gives. Without each series' `covariances` at every lag, it is -inf
    for one that needs more than so many."""
    cdef Holder holder = Holder()
    cdef const real *x = <real *>address(centred, REAL)
    cdef const double *variances = <double *>address(between, cnp.NPY_FLOAT64)
    cdef const real *known = holder.reals(covariances)
    cdef int64_t k, chains = centred.shape[1], n = centred.shape[2]
    cdef cnp.ndarray times = np.empty(len(centred))
    cdef double *out = <double *>cnp.PyArray_DATA(times)
    for k in range(centred.shape[0]):
        out[k] = sgmc_correlation_time(x + k * chains * n, chains, n, variances[k],
                                       known + k * n if known else NULL, lags)
    return times


def rank_scores(cnp.ndarray order, cnp.ndarray ordered, cnp.ndarray table):
    """Each value's entry in a table for the ranks 1, 1.5, 2 and so on, from the flat places that
    sort each row and the sorted rows. Ties, which every rejection makes, share their mean rank."""
    cdef const int64_t *place = <int64_t *>address(order, cnp.NPY_INT64)
    cdef const double *x = <double *>address(ordered, cnp.NPY_FLOAT64)
    cdef const double *entries = <double *>address(table, cnp.NPY_FLOAT64)
    cdef cnp.ndarray scores = np.empty(order.size)
    cdef double *out = <double *>cnp.PyArray_DATA(scores)
    cdef int64_t _, i, first, end, n = order.shape[1]
    for _ in range(order.shape[0]):
        first = 0
        while first < n:
            end = first + 1
            while end < n and x[end] == x[first]:
                end += 1
            for i in range(first, end):
                out[place[i]] = entries[first + end - 1]
            first = end
        place, x = place + n, x + n
    return scores
