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

    ctypedef struct sgmc_row_window:
        pass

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
    return out
