# The rows of each gradient.

cdef extern from "batches.h" nogil:
    ctypedef struct sgmc_alias:
        double threshold
        int64_t other
        double scale[2]

    ctypedef struct sgmc_batches:
        int32_t scheme
        int64_t size, n_rows
        uint32_t height, width
        const sgmc_alias *alias
        const int64_t *exact
        const int64_t *heavy
        const int64_t *given_rows
        const real *given_scale
        int64_t n_exact, n_heavy, given_chain, given_first, given_count
        const double *sums
        const int64_t *guide
        int64_t n_guide

    ctypedef struct sgmc_row_window:
        pass

    const int64_t *sgmc_find_batch(const sgmc_batches *batches, sgmc_row_window *window,
                                   uint64_t key, uint32_t chain, int64_t index, int64_t *rows,
                                   real *scale)
    void sgmc_fill_batch(const sgmc_batches *batches, sgmc_row_window *window, uint64_t key,
                         uint32_t chain, int64_t index, int64_t *rows, real *scale)


cdef sgmc_batches read_batches(Holder holder, batches):
    """A size of 0 stands for all the data."""
    cdef sgmc_batches out
    memset(&out, 0, sizeof(out))
    if batches is not None:
        out.scheme, out.size, out.n_rows = batches.code, batches.size, batches.n_rows
        out.height, out.width = batches.grid
        if batches.alias is not None:
            holder.held.append(batches.alias)
            out.alias = <sgmc_alias *>address(batches.alias, cnp.NPY_VOID)
        if batches.cumulative is not None:
            out.sums = <const double *>holder.hold(batches.cumulative.sums, cnp.NPY_FLOAT64)
            out.guide = <const int64_t *>holder.hold(batches.cumulative.guide, cnp.NPY_INT64)
            out.n_guide = len(batches.cumulative.guide)
        if batches.exact is not None:
            out.exact = <const int64_t *>holder.hold(batches.exact, cnp.NPY_INT64)
            out.n_exact = len(batches.exact)
        if batches.heavy is not None:
            out.heavy = <const int64_t *>holder.hold(batches.heavy, cnp.NPY_INT64)
            out.n_heavy = len(batches.heavy)
        if hasattr(batches, "rows"):
            out.given_rows = <const int64_t *>holder.hold(batches.rows, cnp.NPY_INT64)
            out.given_scale = holder.reals(batches.scale)
            out.given_chain, out.given_first = batches.first_chain, batches.first_index
            out.given_count = batches.rows.shape[1]
    return out


def draw_batches(batches, uint64_t key, int64_t first_chain, int64_t chains, int64_t first_index,
                 int64_t count):
    """The rows and factors of consecutive gradients, shaped (chains, count, size)."""
    cdef Holder holder = Holder()
    cdef sgmc_batches c = read_batches(holder, batches)
    cdef sgmc_row_window window
    cdef int64_t i, total = chains * count * c.size
    rows = np.empty(total + 3, np.int64)
    scale = np.full(total + 3, <double>c.n_rows / c.size, f"f{sizeof(real)}")
    cdef int64_t *to = <int64_t *>address(rows, cnp.NPY_INT64)
    cdef real *factors = <real *>address(scale, REAL)
    memset(&window, 0, sizeof(window))
    with nogil:
        for i in range(chains * count):
            sgmc_fill_batch(&c, &window, key, first_chain + i // count, first_index + i % count,
                            to + i * c.size, factors + i * c.size)
    return rows[:total].reshape(chains, count, -1), scale[:total].reshape(chains, count, -1)
