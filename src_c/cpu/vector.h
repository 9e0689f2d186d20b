/* One SIMD register of reals: 64 bytes with AVX-512, 32 with AVX2, and 16 in the portable build.
 * The kernels are written once, in SGMC_WIDTH and the few operations here. */
#ifndef SGMC_VECTOR_H
#define SGMC_VECTOR_H

#include "real.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define SGMC_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define SGMC_VECTOR_BYTES 32
#else
#define SGMC_VECTOR_BYTES 16
#endif

/* For a function that would crowd its caller's common path. */
#define SGMC_APART static __attribute__((noinline))

/* function(..., lanes), with the usual numbers of lanes known to the compiler. */
#define SGMC_WITH_LANES(lanes, function, ...)         \
    ((lanes) == 1   ? function(__VA_ARGS__, 1)        \
     : (lanes) == 2 ? function(__VA_ARGS__, 2)        \
     : (lanes) == 4 ? function(__VA_ARGS__, 4)        \
                    : function(__VA_ARGS__, (lanes)))

#define SGMC_WIDTH ((int64_t)(SGMC_VECTOR_BYTES / sizeof(sgmc_real)))
/* The compiler takes a loop over 32-bit values, such as noise, in groups of up to this many. */
#define SGMC_GROUP (SGMC_VECTOR_BYTES == 64 ? 16 : 8)

typedef sgmc_real sgmc_vector __attribute__((vector_size(SGMC_VECTOR_BYTES)));

/* Cython has no `restrict`. These carry it into the loops, which it lets the compiler vectorise. */
typedef sgmc_real *__restrict sgmc_output;
typedef const sgmc_real *__restrict sgmc_input;
typedef const float *__restrict sgmc_normals;
typedef double *__restrict sgmc_doubles;

SGMC_INLINE int64_t sgmc_round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }
/* A length for which the compiler leaves out a loop's tail. */
SGMC_INLINE int64_t sgmc_whole_vectors(int64_t n) { return (n + SGMC_GROUP - 1) & -SGMC_GROUP; }
SGMC_INLINE int64_t sgmc_min(int64_t a, int64_t b) { return a < b ? a : b; }

SGMC_INLINE sgmc_vector sgmc_load(const sgmc_real *from)
{
    sgmc_vector v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* After a memcpy, the compiler would load every pointer and size again. */
typedef sgmc_vector sgmc_unaligned __attribute__((aligned(sizeof(sgmc_real))));
SGMC_INLINE void sgmc_store(sgmc_real *to, sgmc_vector v) { *(sgmc_unaligned *)to = v; }

/* At most n values. */
SGMC_INLINE void sgmc_store_first(sgmc_real *to, sgmc_vector v, int64_t n)
{
    if (n >= SGMC_WIDTH) sgmc_store(to, v);
    else for (int i = 0; i < SGMC_WIDTH; i++) if (i < n) to[i] = v[i];
}

SGMC_INLINE sgmc_vector sgmc_splat(sgmc_real x) { return x - (sgmc_vector){0}; }

/* Four reals, whatever the width. */
typedef sgmc_real sgmc_four __attribute__((vector_size(4 * sizeof(sgmc_real))));

SGMC_INLINE void sgmc_add_times(sgmc_four *sum, sgmc_real factor, const sgmc_four *values)
{
#ifdef __AVX2__
    const sgmc_four factors = factor - (sgmc_four){0};
    *sum = _Generic(factor, float: _mm_fmadd_ps, double: _mm256_fmadd_pd)(factors, *values, *sum);
#else
    for (int i = 0; i < 4; i++) (*sum)[i] = sgmc_fma(factor, (*values)[i], (*sum)[i]);
#endif
}

SGMC_INLINE double sgmc_sum_of_squares(int64_t n, const sgmc_real *x)
{
    sgmc_vector sums[4] = {{0}};
    int64_t i = 0;
    while (i + 4 * SGMC_WIDTH <= n)
        for (int k = 0; k < 4; k++, i += SGMC_WIDTH) sums[k] += sgmc_load(x + i) * sgmc_load(x + i);
    const sgmc_vector joined = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double total = 0;
    for (int k = 0; k < SGMC_WIDTH; k++) total += joined[k];
    for (; i < n; i++) total += x[i] * x[i];
    return total;
}

/* sgmc_load_first reads at most n values, touches nothing beyond them, and pads with zeros.
 * sgmc_sum_four writes the sums of four vectors.
 * sgmc_outside is 0 if |x| <= limit in every place. */
#if defined(__AVX512F__) && defined(SGMC_FLOAT32)

#define sgmc_vector_fma _mm512_fmadd_ps

SGMC_INLINE int sgmc_outside(sgmc_vector x, sgmc_vector limit)
{
    return _mm512_cmp_ps_mask(_mm512_abs_ps(x), limit, _CMP_NLE_UQ);
}

SGMC_INLINE sgmc_vector sgmc_load_first(const sgmc_real *from, int64_t n)
{
    __m512i place = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    return _mm512_maskz_loadu_ps(_mm512_cmpgt_epi32_mask(_mm512_set1_epi32((int)n), place), from);
}

SGMC_INLINE void sgmc_sum_four(sgmc_real *to, const sgmc_vector *v)
{
    __m512 ab = _mm512_unpacklo_ps(v[0], v[1]) + _mm512_unpackhi_ps(v[0], v[1]);
    __m512 cd = _mm512_unpacklo_ps(v[2], v[3]) + _mm512_unpackhi_ps(v[2], v[3]);
    __m512 quarters = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE);
    __m256 halves = _mm512_castps512_ps256(quarters) + _mm512_extractf32x8_ps(quarters, 1);
    _mm_storeu_ps(to, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
}

#elif defined(__AVX512F__)

#define sgmc_vector_fma _mm512_fmadd_pd

SGMC_INLINE int sgmc_outside(sgmc_vector x, sgmc_vector limit)
{
    return _mm512_cmp_pd_mask(_mm512_abs_pd(x), limit, _CMP_NLE_UQ);
}

SGMC_INLINE sgmc_vector sgmc_load_first(const sgmc_real *from, int64_t n)
{
    __m512i place = _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm512_maskz_loadu_pd(_mm512_cmpgt_epi64_mask(_mm512_set1_epi64(n), place), from);
}

/* The sums of four vectors' lower halves, and then of their upper halves. */
SGMC_INLINE __m512d sgmc_half_sums(const sgmc_vector *v)
{
    __m512d ab = _mm512_unpacklo_pd(v[0], v[1]) + _mm512_unpackhi_pd(v[0], v[1]);
    __m512d cd = _mm512_unpacklo_pd(v[2], v[3]) + _mm512_unpackhi_pd(v[2], v[3]);
    return _mm512_permutex2var_pd(ab, _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), cd)
        + _mm512_permutex2var_pd(ab, _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15), cd);
}

SGMC_INLINE void sgmc_sum_four(sgmc_real *to, const sgmc_vector *v)
{
    const __m512d halves = sgmc_half_sums(v);
    _mm256_storeu_pd(to, _mm512_castpd512_pd256(halves) + _mm512_extractf64x4_pd(halves, 1));
}

#elif defined(__AVX2__) && defined(SGMC_FLOAT32)

#define sgmc_vector_fma _mm256_fmadd_ps

SGMC_INLINE int sgmc_outside(sgmc_vector x, sgmc_vector limit)
{
    return _mm256_movemask_ps(_mm256_cmp_ps(_mm256_andnot_ps(sgmc_splat(-0.f), x), limit, _CMP_NLE_UQ));
}

SGMC_INLINE sgmc_vector sgmc_load_first(const sgmc_real *from, int64_t n)
{
    __m256i place = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)n), place));
}

SGMC_INLINE void sgmc_sum_four(sgmc_real *to, const sgmc_vector *v)
{
    __m256 ab = _mm256_unpacklo_ps(v[0], v[1]) + _mm256_unpackhi_ps(v[0], v[1]);
    __m256 cd = _mm256_unpacklo_ps(v[2], v[3]) + _mm256_unpackhi_ps(v[2], v[3]);
    __m256 halves = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xEE);
    _mm_storeu_ps(to, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
}

#elif defined(__AVX2__)

#define sgmc_vector_fma _mm256_fmadd_pd

SGMC_INLINE int sgmc_outside(sgmc_vector x, sgmc_vector limit)
{
    return _mm256_movemask_pd(_mm256_cmp_pd(_mm256_andnot_pd(sgmc_splat(-0.), x), limit, _CMP_NLE_UQ));
}

SGMC_INLINE sgmc_vector sgmc_load_first(const sgmc_real *from, int64_t n)
{
    __m256i place = _mm256_setr_epi64x(0, 1, 2, 3);
    return _mm256_maskload_pd(from, _mm256_cmpgt_epi64(_mm256_set1_epi64x(n), place));
}

SGMC_INLINE void sgmc_sum_four(sgmc_real *to, const sgmc_vector *v)
{
    __m256d ab = _mm256_unpacklo_pd(v[0], v[1]) + _mm256_unpackhi_pd(v[0], v[1]);
    __m256d cd = _mm256_unpacklo_pd(v[2], v[3]) + _mm256_unpackhi_pd(v[2], v[3]);
    sgmc_store(to, _mm256_permute2f128_pd(ab, cd, 0x21) + _mm256_blend_pd(ab, cd, 0xC));
}

#else

SGMC_INLINE sgmc_vector sgmc_vector_fma(sgmc_vector a, sgmc_vector b, sgmc_vector c)
{
    for (int i = 0; i < SGMC_WIDTH; i++) c[i] = sgmc_fma(a[i], b[i], c[i]);
    return c;
}

SGMC_INLINE int sgmc_outside(sgmc_vector x, sgmc_vector limit)
{
    typedef int64_t halves __attribute__((vector_size(16)));
    const halves outside = ~(halves)((x <= limit) & (-x <= limit));
    return (outside[0] | outside[1]) != 0;
}

SGMC_INLINE sgmc_vector sgmc_load_first(const sgmc_real *from, int64_t n)
{
    sgmc_vector v = {0};
    for (int i = 0; i < SGMC_WIDTH; i++) v[i] = i < n ? from[i] : 0;
    return v;
}

SGMC_INLINE void sgmc_sum_four(sgmc_real *to, const sgmc_vector *v)
{
    for (int k = 0; k < 4; k++) {
        to[k] = v[k][0];
        for (int i = 1; i < SGMC_WIDTH; i++) to[k] += v[k][i];
    }
}

#endif

/* Whether |x| <= limit, in n values and the rest of their last vector. */
SGMC_INLINE int sgmc_all_within(int64_t n, const sgmc_real *x, const sgmc_real *limit)
{
    int outside = 0;
    for (int64_t i = 0; i < n; i += SGMC_WIDTH)
        outside |= sgmc_outside(sgmc_load(x + i), sgmc_load(limit + i));
    return !outside;
}

/* The sums of eight. A whole vector is stored at once, since loading it would wait for halves. */
SGMC_INLINE void sgmc_sum_eight(sgmc_real *to, const sgmc_vector *v)
{
#if defined(__AVX512F__) && !defined(SGMC_FLOAT32)
    const __m512d first = sgmc_half_sums(v), second = sgmc_half_sums(v + 4);
    sgmc_store(to, _mm512_shuffle_f64x2(first, second, 0x44) + _mm512_shuffle_f64x2(first, second, 0xEE));
#else
    sgmc_sum_four(to, v);
    sgmc_sum_four(to + 4, v + 4);
#endif
}

#endif
