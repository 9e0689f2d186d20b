# The C headers, as Cython sees them. `real` is float or double, as the build's flags say.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from sgmc cimport *


cdef extern from "real.h" nogil:
    ctypedef double real "sgmc_real"
    real fma "sgmc_fma"(real, real, real)
    real magnitude "sgmc_abs"(real)


cdef extern from "isa.h" nogil:
    bint sgmc_has_avx2()


cdef extern from "linear.h" nogil:
    ctypedef real *output "sgmc_output"
    ctypedef const real *source "sgmc_input"
    ctypedef const float *normals "sgmc_normals"
    int64_t sgmc_round_up(int64_t n, int64_t unit)

    ctypedef struct sgmc_linear:
        int64_t dim, rank
        const real *diagonal
        const real *left
        const real *right

    void sgmc_add_linear(const sgmc_linear *map, real *out, const real *x, int64_t lanes,
                         real *scratch)


cdef extern from "noise.h" nogil:
    enum:
        SGMC_STREAM_NOISE
        SGMC_STREAM_GRADIENT_NOISE
        SGMC_STREAM_MOMENTUM
        SGMC_STREAM_ACCEPT

    ctypedef struct sgmc_block:
        uint32_t word[4]

    ctypedef struct sgmc_window:
        float *values
        int64_t first, end, blocks, lanes
        uint64_t key
        uint32_t stream, chain

    double sgmc_exp64(double)
    sgmc_block sgmc_philox(uint64_t key, uint32_t chain, uint32_t stream, uint64_t block)
    void sgmc_fill_normals(float *out, uint64_t key, uint32_t stream, uint32_t chain,
                           int64_t lanes, uint64_t first, int64_t count)
    void sgmc_fill_uniforms(double *out, uint64_t key, uint32_t stream, uint32_t chain,
                            int64_t lanes, uint64_t block)
    int64_t sgmc_window_blocks(int64_t dim, int64_t lanes)
    const float *sgmc_take(sgmc_window *window, int64_t index, int64_t dim)


cdef extern from "glm.h" nogil:
    ctypedef struct sgmc_design:
        int64_t n_rows, columns
        const real *values
        const int64_t *indptr
        const int32_t *indices

    ctypedef struct sgmc_prior:
        int32_t kind
        const real *loc
        const real *inverse_scale
        const real *df
        sgmc_linear coupling

    ctypedef struct sgmc_expansion:
        int32_t order
        const real *centre
        const real *gradient
        sgmc_linear hessian

    ctypedef struct sgmc_glm:
        sgmc_design X
        const real *y
        const real *offset
        const real *weights
        int32_t family, has_scale
        int64_t predictors
        real df
        sgmc_prior prior, scale_prior
        sgmc_expansion expansion

    int64_t sgmc_glm_scratch_bytes(const sgmc_glm *glm)
    int sgmc_glm_evaluate(void *data, const sgmc_request *request) noexcept
