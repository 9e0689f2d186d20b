/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the variates made from its words.
 * The counter is (block low, block high, chain, stream); sgmc/_core/streams.py gives the addressing. */
#ifndef SGMC_PHILOX_H
#define SGMC_PHILOX_H

#include "elementary.h"

#define SGMC_PHILOX_M0 0xD2511F53u
#define SGMC_PHILOX_M1 0xCD9E8D57u
#define SGMC_PHILOX_W0 0x9E3779B9u
#define SGMC_PHILOX_W1 0xBB67AE85u

enum {
    SGMC_STREAM_NOISE,
    SGMC_STREAM_GRADIENT_NOISE,
    SGMC_STREAM_MOMENTUM,
    SGMC_STREAM_ACCEPT,
    SGMC_STREAM_ROWS
};

typedef struct {
    uint32_t word[4];
} sgmc_block;

SGMC_INLINE sgmc_block sgmc_philox(uint64_t key, uint32_t chain, uint32_t stream, uint64_t block)
{
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    uint32_t c0 = (uint32_t)block, c1 = (uint32_t)(block >> 32), c2 = chain, c3 = stream;
    SGMC_UNROLL
    for (int round = 0; round < 10; round++) {
        uint64_t left = (uint64_t)SGMC_PHILOX_M0 * c0, right = (uint64_t)SGMC_PHILOX_M1 * c2;
        c0 = (uint32_t)(right >> 32) ^ c1 ^ k0;
        c2 = (uint32_t)(left >> 32) ^ c3 ^ k1;
        c1 = (uint32_t)right;
        c3 = (uint32_t)left;
        k0 += SGMC_PHILOX_W0;
        k1 += SGMC_PHILOX_W1;
    }
    sgmc_block out = {{c0, c1, c2, c3}};
    return out;
}

/* Uniform on (0, 1). */
SGMC_INLINE double sgmc_uniform(uint32_t word) { return (word + .5) * (1. / 4294967296.); }

/* Box-Muller at float32 precision. The smallest uniform is 2^-32, so normals end at 6.66 sd. */
SGMC_INLINE float sgmc_radius_squared(uint32_t radial)
{
    float u = sgmc_fma32((float)(int32_t)(radial >> 1), 1.f / 2147483648.f, 1.f / 4294967296.f);
    return -2 * sgmc_log32(u);
}

/* The angle covers half a turn, where the series are short; the radius's spare bit mirrors it. */
SGMC_INLINE void sgmc_on_circle(float radius_squared, uint32_t radial, uint32_t angular,
                                float *first, float *second)
{
    const float sine[] = {-1.f / 39916800, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1};
    const float cosine[] = {1.f / 479001600, -1.f / 3628800, 1.f / 40320, -1.f / 720,
                            1.f / 24,        -.5f,           1};
    float radius = sqrtf(radius_squared);
    float angle = (float)(int32_t)angular * (3.14159265f / 4294967296.f), square = angle * angle;
    float mirrored = sgmc_float32(sgmc_bits32(radius) ^ (radial << 31));
    *first = mirrored * sgmc_horner32(square, cosine, 7);
    *second = radius * angle * sgmc_horner32(square, sine, 6);
}

SGMC_INLINE void sgmc_normal_pair(uint32_t radial, uint32_t angular, float *first, float *second)
{
    sgmc_on_circle(sgmc_radius_squared(radial), radial, angular, first, second);
}

#endif
