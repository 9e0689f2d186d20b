# The hash by which a stored run knows its data.

cdef extern from "row_hashes.h" nogil:
    uint64_t sgmc_hash_rows(const uint32_t *words, int64_t n, int64_t width, uint64_t first,
                            uint64_t *keys)


def hash_rows(cnp.ndarray words, uint64_t first):
    """As identity.py states it."""
    cdef const uint32_t *rows = <uint32_t *>address(words, cnp.NPY_UINT32)
    keys = np.empty(words.shape[1], np.uint64)
    cdef uint64_t *space = <uint64_t *>address(keys, cnp.NPY_UINT64)
    cdef uint64_t total
    with nogil:
        total = sgmc_hash_rows(rows, words.shape[0], words.shape[1], first, space)
    return total
