# What `cimport sgmc` gives. include/sgmc.h describes each name.

from libc.stdint cimport int32_t, int64_t, uint64_t


cdef extern from "sgmc.h":
    enum:
        SGMC_ABI_VERSION
    const char *SGMC_TARGET_CAPSULE

    # The C compiler makes this a float if SGMC_FLOAT32 is defined.
    ctypedef double sgmc_real

    ctypedef struct sgmc_request:
        int64_t lanes
        const sgmc_real *x
        sgmc_real *gradient
        double *log_density
        const float *noise
        int64_t batch
        const int64_t *rows
        const sgmc_real *row_scale
        void *scratch
        uint64_t key
        int64_t chain, index

    ctypedef int (*sgmc_evaluate)(void *data, const sgmc_request *request) noexcept nogil

    ctypedef struct sgmc_target:
        int32_t version, real_bytes, has_log_density, noisy
        int64_t dim, max_lanes, scratch_bytes, n_rows
        const char **names
        void *data
        sgmc_evaluate evaluate
        sgmc_real (*scalar_gradient)(void *data, sgmc_real x, float noise) noexcept nogil

    sgmc_target sgmc_new_target(int64_t dim, sgmc_evaluate evaluate, void *data) nogil

    ctypedef struct sgmc_handle

    ctypedef struct sgmc_api:
        object (*wrap)(const sgmc_target *target, object owner)
        sgmc_handle *(*open)(object chain, int64_t draws) except NULL
        int (*close)(sgmc_handle *handle) except -1
        int64_t (*chains)(const sgmc_handle *handle) noexcept nogil
        int64_t (*dim)(const sgmc_handle *handle) noexcept nogil
        int64_t (*advance)(sgmc_handle *handle, int64_t n, sgmc_real *out) noexcept nogil

    const sgmc_api *sgmc_import() except NULL
