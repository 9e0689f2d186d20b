# Any compiled target, seen through the change of variables in bounds.h.

cdef extern from "bounds.h" nogil:
    ctypedef struct sgmc_bounded:
        real x, jacobian, correction, log_jacobian

    sgmc_bounded sgmc_constrain(real u, real low, real high)
    sgmc_bounded sgmc_constrain_near(real u, real low, real high)
    bint sgmc_is_far(real low, real high)
    bint sgmc_is_wide(real low, real high)


ctypedef struct BoundedTarget:
    sgmc_target inner
    const real *low
    const real *high


cdef inline void constrain_lanes(int64_t lanes, source u, real low, real high, output x,
                                 output jacobian, output correction) noexcept nogil:
    cdef int64_t lane
    cdef sgmc_bounded b
    if sgmc_is_far(low, high) or sgmc_is_wide(low, high):
        for lane in range(lanes):
            b = sgmc_constrain(u[lane], low, high)
            x[lane], jacobian[lane], correction[lane] = b.x, b.jacobian, b.correction
        return
    # Ordinary bounds have a loop of their own, which is short enough to vectorise.
    for lane in range(lanes):
        b = sgmc_constrain_near(u[lane], low, high)
        x[lane], jacobian[lane], correction[lane] = b.x, b.jacobian, b.correction


cdef int within_bounds(void *data, const sgmc_request *request) noexcept nogil:
    cdef const BoundedTarget *bounded = <BoundedTarget *>data
    cdef int64_t i, j, lane, lanes = request.lanes, size = bounded.inner.dim * lanes
    cdef int64_t taken = sgmc_round_up(bounded.inner.scratch_bytes, 64)
    cdef real *x = <real *>(<char *>request.scratch + taken)
    cdef real *jacobian = x + size
    cdef real *correction = jacobian + size
    cdef sgmc_request inside = request[0]
    for j in range(bounded.inner.dim):
        i = j * lanes
        constrain_lanes(lanes, request.x + i, bounded.low[j], bounded.high[j], x + i, jacobian + i,
                        correction + i)
    inside.x = x
    if not bounded.inner.evaluate(bounded.inner.data, &inside):
        return 0
    for i in range(size):
        request.gradient[i] = fma(request.gradient[i], jacobian[i], correction[i])
    if request.log_density:
        for j in range(bounded.inner.dim):
            for lane in range(lanes):
                request.log_density[lane] += sgmc_constrain(
                    request.x[j * lanes + lane], bounded.low[j], bounded.high[j]
                ).log_jacobian
    return 1


cdef class Bounded(Target):
    cdef BoundedTarget bounded
    cdef Target inner

    def __init__(self, Target inner, low, high):
        self.inner = inner
        self.bounded = BoundedTarget(inner.c, self.reals(low), self.reals(high))
        self.c = inner.c
        self.c.scratch_bytes = (sgmc_round_up(inner.c.scratch_bytes, 64)
                                + 3 * inner.c.dim * inner.c.max_lanes * sizeof(real))
        self.c.data = &self.bounded
        self.c.evaluate = within_bounds

    @property
    def error(self):
        return self.inner.error

    @property
    def pointwise(self):
        return self.inner.pointwise
