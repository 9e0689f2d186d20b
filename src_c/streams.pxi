# The random streams and the alias table, for the Python layer.

def words(uint64_t key, uint32_t stream, cnp.ndarray chains, cnp.ndarray blocks):
    cdef int64_t i, count = blocks.shape[0]
    cdef const int64_t *chain = <int64_t *>address(chains, cnp.NPY_INT64)
    cdef const int64_t *block = <int64_t *>address(blocks, cnp.NPY_INT64)
    result = np.empty((count, 4), np.uint32)
    cdef sgmc_block *out = <sgmc_block *>address(result, cnp.NPY_UINT32)
    for i in range(count):
        out[i] = sgmc_philox(key, chain[i], stream, block[i])
    return result


def standard_normals(uint64_t key, uint32_t stream, uint32_t first_chain, int64_t chains,
                     int64_t first, int64_t count):
    cdef int64_t skipped = first % 4, blocks = (skipped + count + 3) // 4
    result = np.empty((4 * blocks, chains), np.float32)
    sgmc_fill_normals(<float *>address(result, cnp.NPY_FLOAT32), key, stream, first_chain, chains,
                      first // 4, blocks)
    return result[skipped:skipped + count].T


def pair_slots(cnp.ndarray table):
    """Finish an alias table whose thresholds are N times the probabilities.

    Each slot under 1 is filled up from one over 1. A donor that falls under 1 is filled from the
    next donor, so one sweep is enough.
    """
    cdef sgmc_alias *slot = <sgmc_alias *>address(table, cnp.NPY_VOID)
    cdef int64_t i, light, donor = 0, n = table.shape[0]
    for i in range(n):
        slot[i].other = i
    for i in range(n):
        light = i
        while light <= i and slot[light].threshold < 1 and slot[light].other == light:
            while donor < n and slot[donor].threshold < 1:
                donor += 1
            if donor == n:
                break
            slot[light].other = donor
            slot[donor].threshold -= 1 - slot[light].threshold
            light = donor
    for i in range(n):
        slot[i].scale[1] = slot[slot[i].other].scale[0]
