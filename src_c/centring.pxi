# The learned centring that sgmc/_core/centring.py states, on the lanes of a tile.

cdef enum:
    MOST_HUBS = 8   # as in centring.py


ctypedef struct Centring:
    int64_t n_hubs, n_members
    const int64_t *hubs
    const int64_t *members
    const real *anchor
    const real *terms         # as [member][hub][LINEAR, SQUARE or LOG_SCALE]
    const real *pooling       # as [member][ODDS or GAP]


cdef enum:
    LINEAR
    SQUARE
    LOG_SCALE
    TERMS


cdef enum:
    ODDS
    GAP


cdef enum:   # what place_members notes of each member
    NOTED_SCALE
    NOTED_SHARE
    NOTED_RATE   # of the member's change with its log scale, over that share
    NOTES


cdef Centring read_centring(Holder holder, given) except *:
    if given is None:
        return Centring(0, 0, NULL, NULL, NULL, NULL, NULL)
    return Centring(
        len(given.hubs), len(given.members),
        <const int64_t *>holder.hold(given.hubs, cnp.NPY_INT64),
        <const int64_t *>holder.hold(given.members, cnp.NPY_INT64),
        holder.reals(given.anchor), holder.reals(given.terms), holder.reals(given.pooling),
    )


cdef inline void read_hubs(const Centring *c, const real *x, int64_t lanes,
                           double *t) noexcept nogil:
    cdef int64_t k
    for k in range(c.n_hubs):
        t[k] = x[c.hubs[k] * lanes] - c.anchor[c.hubs[k]]


cdef void place_members(const Centring *c, real *x, int64_t lanes, double *notes) noexcept nogil:
    """Take one lane from y to x, in place. The log Jacobian follows the members' `notes`."""
    cdef double[MOST_HUBS] t
    cdef const real *terms = c.terms
    cdef double shift, log_scale, odds, gap, scale, share, stretch, departure, total = 0
    cdef int64_t i, j, k
    read_hubs(c, x, lanes, t)
    for i in range(c.n_members):
        j, shift, log_scale = c.members[i], 0, 0
        for k in range(c.n_hubs):
            shift += (terms[LINEAR] + terms[SQUARE] * t[k]) * t[k]
            log_scale += terms[LOG_SCALE] * t[k]
            terms += TERMS
        odds, gap, scale = c.pooling[2 * i + ODDS], c.pooling[2 * i + GAP], exp(log_scale)
        share = 1 / (1 + odds * scale * scale)
        stretch = sqrt(share * (1 + odds))
        departure = scale * stretch * (x[j * lanes] - c.anchor[j])
        x[j * lanes] = c.anchor[j] + share * shift + (share - 1 / (1 + odds)) * gap + departure
        notes[NOTED_SCALE], notes[NOTED_SHARE] = scale * stretch, share
        notes[NOTED_RATE] = departure - 2 * (1 - share) * (shift + gap)
        total += log_scale + log(stretch)
        notes += NOTES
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
            pulls[k] += notes[NOTED_SHARE] * (own * (terms[LINEAR] + 2 * terms[SQUARE] * t[k])
                                              + terms[LOG_SCALE] * (own * notes[NOTED_RATE] + 1))
            terms += TERMS
        g[j * lanes] = own * notes[NOTED_SCALE]
        notes += NOTES
    for k in range(c.n_hubs):
        g[c.hubs[k] * lanes] = pulls[k]
    return notes[0]
