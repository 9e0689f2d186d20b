# Targets that another extension supplies, in a capsule.

from cpython.exc cimport PyErr_Occurred
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid


cdef int raise_pending() except -1:
    return -1 if PyErr_Occurred() else 0


cdef void note_failure(void *data) noexcept with gil:
    try:
        raise_pending()
        raise RuntimeError("The target's evaluate function returned 0, which means that it failed.")
    except BaseException as error:
        (<CTarget>data).error = error


cdef int supplied_evaluate(void *data, const sgmc_request *request) noexcept nogil:
    if (<CTarget>data).given.evaluate((<CTarget>data).given.data, request):
        return 1
    note_failure(data)
    return 0


cdef inline real supplied_slope(void *data, int64_t j, real x, float noise) noexcept nogil:
    cdef const sgmc_target *given = <sgmc_target *>data
    return given.scalar_gradient(given.data, x, noise if given.noisy else 0)


cdef void follow_supplied(void *data, const sgmc_trajectory *trajectory) noexcept nogil:
    cdef sgmc_target given = (<CTarget>data).given
    sgmc_follow_one(sgmc_separable(supplied_slope, NULL, 0, &given), trajectory[0])


cdef sgmc_target read_target(const sgmc_target *target) except *:
    """A version that adds fields must here copy only those that the target's version has."""
    if not 1 <= target.version <= SGMC_ABI_VERSION:
        raise ValueError(
            f"The target has C interface version {target.version}, and this sgmc reads 1 to "
            f"{SGMC_ABI_VERSION}. Start the struct with sgmc_new_target, and use an sgmc at least "
            "as new as the one that it was compiled against."
        )
    return target[0]


cdef sgmc_target target_in(capsule) except *:
    if not PyCapsule_IsValid(capsule, SGMC_TARGET_CAPSULE):
        raise TypeError(
            f"A capsule is a target only if its name is 'sgmc.target', but this is {capsule!r}."
        )
    return read_target(<sgmc_target *>PyCapsule_GetPointer(capsule, SGMC_TARGET_CAPSULE))


def describe_capsule(capsule):
    """The fields that Python needs. The layout of the struct is the same in every dtype."""
    cdef sgmc_target t = target_in(capsule)
    if not t.evaluate:
        raise ValueError("The target's evaluate function is NULL.")
    names = None
    if t.names:
        names = [t.names[j].decode("utf-8") if t.names[j] else f"x{j}" for j in range(t.dim)]
    return dict(real_bytes=t.real_bytes, has_log_density=t.has_log_density, dim=t.dim, names=names,
                max_lanes=t.max_lanes, scratch_bytes=t.scratch_bytes, n_rows=t.n_rows)


cdef class CTarget(Target):
    cdef sgmc_target given

    def __init__(self, capsule):
        self.held.append(capsule)
        self.given = target_in(capsule)
        self.c = self.given
        self.c.data, self.c.evaluate = <void *>self, supplied_evaluate
        self.c.max_lanes = min(self.given.max_lanes, 64)
        if self.given.scalar_gradient and self.given.dim == 1 and not self.given.n_rows:
            self.follow = follow_supplied

    def at_points(self, points, bint with_density, rows=None, row_scale=None):
        """The gradients and log densities, with no noise. Each point may have its own rows."""
        cdef Holder holder = Holder()
        cdef int64_t i, count = len(points), dim = self.c.dim
        gradients = cnp.PyArray_ZEROS(2, [count, dim], REAL, 0)
        densities = np.zeros(count)
        scratch = np.zeros(self.c.scratch_bytes + 64, np.uint8)
        cdef sgmc_request request
        memset(&request, 0, sizeof(request))
        request.lanes, request.x = 1, holder.reals(points)
        request.gradient = <real *>address(gradients, REAL)
        request.noise = <float *>holder.hold(np.zeros(dim), cnp.NPY_FLOAT32)
        request.scratch = <void *>sgmc_round_up(<int64_t>address(scratch, cnp.NPY_UINT8), 64)
        if with_density:
            request.log_density = <double *>address(densities, cnp.NPY_FLOAT64)
        if rows is not None:
            request.batch = rows.shape[1]
            request.rows = <int64_t *>holder.hold(rows, cnp.NPY_INT64)
            request.row_scale = holder.reals(np.broadcast_to(row_scale, rows.shape))
        with nogil:
            for i in range(count):
                if not supplied_evaluate(<void *>self, &request):
                    break
                request.x += dim
                request.gradient += dim
                request.log_density += with_density
                request.rows += request.batch
                request.row_scale += request.batch
        if self.error:
            raise self.error
        return gradients, densities
