# The C headers, as Cython sees them. `real` is float or double, as the build's flags say.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from sgmc cimport *


cdef extern from "real.h" nogil:
    ctypedef double real "sgmc_real"
    real fma "sgmc_fma"(real, real, real)
    real magnitude "sgmc_abs"(real)


cdef extern from "linear.h" nogil:
    ctypedef real *output "sgmc_output"
    ctypedef const real *source "sgmc_input"
    ctypedef const float *normals "sgmc_normals"
    ctypedef double *doubles "sgmc_doubles"
    const int64_t SGMC_WIDTH
    int64_t sgmc_whole_vectors(int64_t n)
    bint sgmc_all_within(int64_t n, const real *x, const real *limit)
    int64_t sgmc_round_up(int64_t n, int64_t unit)
    double sgmc_sum_of_squares(int64_t n, const real *x)

    const int64_t SGMC_STRIP

    ctypedef struct sgmc_matrix:
        const real *values
        int64_t rows, columns
        bint in_strips

    ctypedef struct sgmc_linear:
        int64_t dim
        const real *diagonal
        sgmc_matrix left, right, from_hub, to_hub
        const int64_t *hub
        const void *packed

    void sgmc_spread(real *to, const real *values, int64_t dim, int64_t lanes)
    int64_t sgmc_packed_size(int64_t dim)
    void sgmc_pack_symmetric(real *packed, const real *matrix, int64_t dim)
    void sgmc_add_linear(const sgmc_linear *map, real *out, const real *x, int64_t lanes,
                         real *scratch)


cdef extern from "trajectory.h" nogil:
    enum:
        SGMC_XG
        SGMC_XZ
        SGMC_PP
        SGMC_PZ
        SGMC_MOVE_LENGTH

    ctypedef struct sgmc_trajectory:
        int64_t lanes, steps
        real *x
        real *p
        real h_squared
        const real *move
        const float *z
        const float *noise

    ctypedef struct sgmc_separable:
        real (*slope)(void *data, int64_t j, real x, float noise) noexcept nogil
        real (*factors)(void *data, int64_t j, real x, real *a) noexcept nogil
        real noise_sd
        void *data

    ctypedef void (*sgmc_follower)(void *data, const sgmc_trajectory *trajectory) noexcept
    void sgmc_move(real *x, real *p, real g, real z, const real *c, int64_t width)
    void sgmc_leap(real *x, real *v, real a, real b)
    void sgmc_follow(sgmc_separable target, int64_t dim, sgmc_trajectory trajectory)
    void sgmc_follow_one(sgmc_separable target, sgmc_trajectory trajectory)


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

    ctypedef struct sgmc_uniform_window:
        pass

    double sgmc_exp64(double)
    double sgmc_uniform(uint32_t word)
    sgmc_block sgmc_philox(uint64_t key, uint32_t chain, uint32_t stream, uint64_t block)
    void sgmc_fill_normals(float *out, uint64_t key, uint32_t stream, uint32_t chain,
                           int64_t lanes, uint64_t first, int64_t count)
    void sgmc_fill_uniforms(double *out, uint64_t key, uint32_t stream, uint32_t chain,
                            int64_t lanes, uint64_t block)
    double sgmc_take_uniform(sgmc_uniform_window *window, uint64_t key, uint32_t stream,
                             uint32_t chain, int64_t block)
    int64_t sgmc_window_blocks(int64_t dim, int64_t lanes)
    const float *sgmc_take(sgmc_window *window, int64_t index, int64_t dim)
    int64_t sgmc_ready(const sgmc_window *window, int64_t index, int64_t end, int64_t dim)


cdef extern from "array_step.h" nogil:
    enum:
        SGMC_PIECE

    ctypedef struct sgmc_array_step:
        real *x
        const real *gradient
        real *momentum
        real *squares
        const real *scales
        real *friction
        const real *moves
        int64_t size, first_piece, width, chain, count, iteration, redraws
        uint64_t key
        double *move
        double gradient_scale, weight_decay, step_size, temperature, redrawn_sd
        double learning, epsilon, thermostat_rate, limit

    int64_t sgmc_pieces(const sgmc_array_step *step)
    void sgmc_shared_move(const sgmc_array_step *step, real *move)
    real sgmc_kicked_share(real a)
    void sgmc_adjust_friction(const sgmc_array_step *step, double squares)


cdef extern from "glm.h" nogil:
    ctypedef struct sgmc_coded:
        const char *records
        int64_t stride

    sgmc_coded sgmc_measure_records(int64_t n_rows, const int64_t *indptr, const int32_t *indices,
                                    const real *values)
    void sgmc_fill_records(const sgmc_coded *coded, int64_t n_rows, const int64_t *indptr,
                           const int32_t *indices, const real *values)

    ctypedef struct sgmc_design:
        int64_t n_rows, columns
        const real *values
        const int64_t *indptr
        const int32_t *indices
        sgmc_coded coded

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
        const uint8_t *small_y
        const real *offset
        const real *weights
        int32_t family, has_scale, without_prior
        int64_t predictors
        real df
        sgmc_prior prior, scale_prior
        sgmc_expansion expansion

    bint sgmc_is_family(int family)
    bint sgmc_is_large(const sgmc_design *X)
    bint sgmc_to_bytes(uint8_t *to, const real *values, int64_t n)
    int64_t sgmc_glm_scratch_bytes(const sgmc_glm *glm)
    bint sgmc_is_narrow(const sgmc_glm *glm)
    sgmc_evaluate sgmc_glm_kernel(const sgmc_glm *glm)


cdef extern from "glm_lanes.h" nogil:
    enum:
        SGMC_GLM_LANES
    int64_t sgmc_glm_lanes_bytes(const sgmc_glm *glm)
    int sgmc_glm_lanes(void *glm, const sgmc_request *request) noexcept
