# Targets with a formula and no data.

ctypedef struct Normal:
    real noise
    const real *mean
    sgmc_linear precision


cdef inline real well_slope(real x, real noise) noexcept nogil:
    return fma(<real>4 * x, fma(-x, x, 1), noise)


cdef inline void well_slopes(int64_t n, source x, output g, normals z, real sd) noexcept nogil:
    cdef int64_t i
    if sd == 0:
        for i in range(n):
            g[i] = well_slope(x[i], 0)
    else:
        for i in range(n):
            g[i] = well_slope(x[i], sd * z[i])


cdef inline real well_factors(void *data, int64_t j, real x, real *a) noexcept nogil:
    a[0] = <real>4 * a[0] * x
    return fma(-x, x, 1)


cdef void follow_well(void *data, const sgmc_trajectory *trajectory) noexcept nogil:
    sgmc_follow(sgmc_separable(NULL, well_factors, (<real *>data)[0], NULL), 1, trajectory[0])


cdef inline void well_lanes(const sgmc_request *request, int64_t lanes, real sd) noexcept nogil:
    cdef int64_t lane
    cdef double square
    well_slopes(lanes, request.x, request.gradient, request.noise, sd)
    if request.log_density:
        for lane in range(lanes):
            square = <double>request.x[lane] * request.x[lane]
            request.log_density[lane] = square * (2 - square)


cdef int double_well(void *data, const sgmc_request *request) noexcept nogil:
    if request.lanes == 1:
        well_lanes(request, 1, (<real *>data)[0])
    else:
        well_lanes(request, request.lanes, (<real *>data)[0])
    return 1


cdef int gaussian(void *data, const sgmc_request *request) noexcept nogil:
    cdef const Normal *normal = <Normal *>data
    cdef int64_t i, j, lane, lanes = request.lanes, dim = normal.precision.dim
    cdef real *g = request.gradient
    cdef real *gap = <real *>request.scratch
    cdef double total
    if lanes == 1:
        for j in range(dim):
            gap[j] = normal.mean[j] - request.x[j]
    else:
        for j in range(dim):
            for i in range(j * lanes, (j + 1) * lanes):
                gap[i] = normal.mean[j] - request.x[i]
    memset(g, 0, dim * lanes * sizeof(real))
    sgmc_add_linear(&normal.precision, g, gap, lanes, NULL)
    if request.log_density:
        for lane in range(lanes):
            total = 0
            for j in range(dim):
                total += <double>gap[j * lanes + lane] * g[j * lanes + lane]
            request.log_density[lane] = -total / 2
    if normal.noise != 0:
        for i in range(dim * lanes):
            g[i] = fma(normal.noise, request.noise[i], g[i])
    return 1


cdef inline real normal_factors(void *data, int64_t j, real x, real *a) noexcept nogil:
    a[0] *= (<Normal *>data).precision.diagonal[j]
    return (<Normal *>data).mean[j] - x


cdef inline real normal_slope(void *data, int64_t j, real x, float noise) noexcept nogil:
    cdef real precision = 1
    cdef real gap = normal_factors(data, j, x, &precision)
    return fma(precision, gap, (<Normal *>data).noise * noise)


cdef void follow_normal(void *data, const sgmc_trajectory *trajectory) noexcept nogil:
    cdef Normal normal = (<Normal *>data)[0]
    sgmc_follow(sgmc_separable(normal_slope, normal_factors, 0, &normal), normal.precision.dim,
                trajectory[0])


cdef class DoubleWell(Target):
    cdef real noise

    def __init__(self, real noise):
        self.noise = noise
        self.c.dim = 1
        self.c.noisy = noise != 0
        self.c.max_lanes = 64
        self.c.data = &self.noise
        self.c.evaluate = double_well
        self.follow = follow_well


cdef class Gaussian(Target):
    cdef Normal normal

    def __init__(self, mean, precision, real noise):
        self.normal.noise = noise
        self.normal.mean = self.reals(mean)
        self.normal.precision = self.symmetric(precision)
        self.c.dim = len(mean)
        self.c.noisy = noise != 0
        self.c.max_lanes = 64 if self.c.dim <= 16 else 1
        self.c.scratch_bytes = self.c.dim * self.c.max_lanes * sizeof(real)
        self.c.data = &self.normal
        self.c.evaluate = gaussian
        if precision.right is None:
            self.follow = follow_normal
