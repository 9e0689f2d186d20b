# The learned centring that sgmc/_core/centring.py states, on the lanes of a tile.

cdef enum:
    MOST_HUBS = 8   # as in centring.py


ctypedef struct Centring:
    int64_t n_hubs, n_members
    const int64_t *hubs
    const int64_t *members
    const real *anchor
    const real *terms         # as [member][hub][LINEAR, SQUARE or LOG_SCALE]


cdef enum:
    LINEAR
    SQUARE
    LOG_SCALE
    TERMS


cdef Centring read_centring(Holder holder, given) except *:
    if given is None:
        return Centring(0, 0, NULL, NULL, NULL, NULL)
    return Centring(
        len(given.hubs), len(given.members),
        <const int64_t *>holder.hold(given.hubs, cnp.NPY_INT64),
        <const int64_t *>holder.hold(given.members, cnp.NPY_INT64),
        holder.reals(given.anchor), holder.reals(given.terms),
    )


cdef inline void read_hubs(const Centring *c, const real *x, int64_t lanes,
                           double *t) noexcept nogil:
    cdef int64_t k
    for k in range(c.n_hubs):
        t[k] = x[c.hubs[k] * lanes] - c.anchor[c.hubs[k]]


cdef void place_members(const Centring *c, real *x, int64_t lanes, double *notes) noexcept nogil:
    """Take one lane from y to x, in place. `notes` gets each member's scale and its departure from
    its centre, and lastly the log Jacobian."""
    cdef double[MOST_HUBS] t
    cdef const real *terms = c.terms
    cdef double shift, log_scale, total = 0
    cdef int64_t i, j, k
    read_hubs(c, x, lanes, t)
    for i in range(c.n_members):
        j, shift, log_scale = c.members[i], 0, 0
        for k in range(c.n_hubs):
            shift += (terms[LINEAR] + terms[SQUARE] * t[k]) * t[k]
            log_scale += terms[LOG_SCALE] * t[k]
            terms += TERMS
        notes[0] = exp(log_scale)
        notes[1] = notes[0] * (x[j * lanes] - c.anchor[j])
        x[j * lanes] = c.anchor[j] + shift + notes[1]
        total += log_scale
        notes += 2
    notes[0] = total


cdef double pull_members(const Centring *c, const real *x, real *g, int64_t lanes,
                         const double *notes) noexcept nogil:
    """Take one lane's gradient from x to y, in place. Returns the log Jacobian."""
    cdef double[MOST_HUBS] t
    cdef double[MOST_HUBS] pulls
    cdef const real *terms = c.terms
    cdef double own
    cdef int64_t i, j, k
    read_hubs(c, x, lanes, t)
    for k in range(c.n_hubs):
        pulls[k] = g[c.hubs[k] * lanes]
    for i in range(c.n_members):
        j = c.members[i]
        own = g[j * lanes]
        for k in range(c.n_hubs):
            pulls[k] += (own * (terms[LINEAR] + 2 * terms[SQUARE] * t[k])
                         + terms[LOG_SCALE] * (own * notes[1] + 1))
            terms += TERMS
        g[j * lanes] = own * notes[0]
        notes += 2
    for k in range(c.n_hubs):
        g[c.hubs[k] * lanes] = pulls[k]
    return notes[0]
