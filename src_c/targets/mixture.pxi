# A mixture of Gaussians. Its gradient is that of each component, weighted by its share of the
# density at the point.

ctypedef struct Mixture:
    int64_t count
    real noise
    const Normal *components
    const double *log_heights


cdef int gaussian_mixture(void *data, const sgmc_request *request) noexcept nogil:
    cdef const Mixture *mixture = <Mixture *>data
    cdef int64_t i, j, k, lane, lanes = request.lanes, count = mixture.count
    cdef int64_t dim = mixture.components.precision.dim, size = dim * lanes
    cdef double *top = <double *>request.scratch
    cdef double *total = top + lanes
    cdef double *shares = total + lanes
    cdef real *gradients = <real *>(shares + count * lanes)
    cdef real *g = request.gradient
    cdef sgmc_request part = request[0]
    part.scratch = gradients + count * size
    for k in range(count):
        part.gradient, part.log_density = gradients + k * size, shares + k * lanes
        gaussian(<void *>(mixture.components + k), &part)
        for lane in range(lanes):
            part.log_density[lane] += mixture.log_heights[k]
            top[lane] = max(top[lane], part.log_density[lane]) if k else part.log_density[lane]
    for k in range(count):
        for lane in range(lanes):
            shares[k * lanes + lane] -= top[lane]
    for i in range(count * lanes):
        # Smaller shares count for nothing, and their products would be slow subnormal numbers.
        shares[i] = 0 if shares[i] < -60 else sgmc_exp64(shares[i])
    memset(g, 0, size * sizeof(real))
    memset(total, 0, lanes * sizeof(double))
    for k in range(count):
        for lane in range(lanes):
            total[lane] += shares[k * lanes + lane]
        for j in range(dim):
            for lane in range(lanes):
                i = j * lanes + lane
                g[i] = fma(<real>shares[k * lanes + lane], gradients[k * size + i], g[i])
    for j in range(dim):
        for lane in range(lanes):
            g[j * lanes + lane] /= <real>total[lane]
    if request.log_density:
        for lane in range(lanes):
            request.log_density[lane] = top[lane] + log(total[lane])
    if mixture.noise != 0:
        for i in range(size):
            g[i] = fma(mixture.noise, request.noise[i], g[i])
    return 1


cdef class GaussianMixture(Target):
    cdef Mixture mixture

    def __init__(self, list components, log_heights, real noise):
        cdef Gaussian component
        cdef int64_t k, count = len(components)
        table = np.empty(count * sizeof(Normal) // 8, np.int64)
        cdef Normal *normals = <Normal *>self.hold(table, cnp.NPY_INT64)
        for k, component in enumerate(components):
            normals[k] = component.normal
        self.held.append(components)
        self.mixture = Mixture(count, noise, normals,
                               <double *>self.hold(log_heights, cnp.NPY_FLOAT64))
        self.c.dim, self.c.max_lanes = component.c.dim, component.c.max_lanes
        self.c.noisy = noise != 0
        self.c.scratch_bytes = (count + 2) * (self.c.dim + 1) * self.c.max_lanes * sizeof(double)
        self.c.data = &self.mixture
        self.c.evaluate = gaussian_mixture
