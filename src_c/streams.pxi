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


def fill_slots(cnp.ndarray table, cnp.ndarray probabilities):
    """Write an alias table, whose thresholds begin as N times the probabilities.

    Each slot under 1 is filled up from one over 1. A donor that falls under 1 is filled from the
    next donor, so one sweep is enough.
    """
    cdef sgmc_alias *slot = <sgmc_alias *>address(table, cnp.NPY_VOID)
    cdef const double *p = <double *>address(probabilities, cnp.NPY_FLOAT64)
    cdef int64_t i, light, donor = -1, n = table.shape[0]
    cdef double spare = 0   # the donor's threshold
    for i in range(n):
        slot[i].threshold, slot[i].other = p[i] * n, i
        slot[i].scale[0] = slot[i].scale[1] = 1 / p[i] if p[i] > 0 else 0
    for i in range(n):
        light = i
        while light <= i and slot[light].threshold < 1 and slot[light].other == light:
            while spare < 1 and donor + 1 < n:
                donor += 1
                spare = p[donor] * n
            if spare < 1:
                return
            slot[light].other, slot[light].scale[1] = donor, slot[donor].scale[0]
            spare -= 1 - slot[light].threshold
            slot[donor].threshold = spare
            light = donor


def guide_to(cnp.ndarray sums, int64_t count):
    """For each k under `count`, a power of two, how many of the rising sums are under k / count."""
    cdef const double *rising = <double *>address(sums, cnp.NPY_FLOAT64)
    guide = np.zeros(count + 1, np.int64)
    cdef int64_t *passed = <int64_t *>address(guide, cnp.NPY_INT64)
    cdef int64_t i, most = 0
    for i in range(sums.shape[0]):
        if 0 <= rising[i] < 1:
            passed[<int64_t>(rising[i] * count) + 1] = i + 1
    for i in range(count):
        passed[i] = most = max(most, passed[i])
    return guide[:count]
