/* exp, log and their kin without branches or library calls, so that loops over them vectorise. */
#ifndef SGMC_ELEMENTARY_H
#define SGMC_ELEMENTARY_H

#include "real.h"

SGMC_INLINE uint32_t sgmc_bits32(float x) { uint32_t b; memcpy(&b, &x, 4); return b; }
SGMC_INLINE uint64_t sgmc_bits64(double x) { uint64_t b; memcpy(&b, &x, 8); return b; }
SGMC_INLINE float sgmc_float32(uint32_t b) { float x; memcpy(&x, &b, 4); return x; }
SGMC_INLINE double sgmc_float64(uint64_t b) { double x; memcpy(&x, &b, 8); return x; }

/* Horner's rule, highest power first. */
SGMC_INLINE float sgmc_horner32(float x, const float *c, int n)
{
    float sum = c[0];
    SGMC_UNROLL
    for (int k = 1; k < n; k++) sum = sgmc_fma32(sum, x, c[k]);
    return sum;
}

SGMC_INLINE double sgmc_horner64(double x, const double *c, int n)
{
    double sum = c[0];
    SGMC_UNROLL
    for (int k = 1; k < n; k++) sum = sgmc_fma64(sum, x, c[k]);
    return sum;
}

/* exp(x) = 2^k exp(r) with |r| <= log(2)/2, for x that does not overflow. It stops falling at
 * the smallest normal number. Adding `magic` rounds k into the low bits of the sum. */
SGMC_INLINE float sgmc_exp32(float x)
{
    const float taylor[] = {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, .5f, 1, 1};
    const float magic = 12582912.f + 127;
    x = x < -87 ? -87 : x;
    float shifted = sgmc_fma32(x, 1.44269504f, magic), k = shifted - magic;
    float r = sgmc_fma32(k, 2.12194440e-4f, sgmc_fma32(k, -0.693359375f, x));
    return sgmc_horner32(r, taylor, 8) * sgmc_float32(sgmc_bits32(shifted) << 23);
}

SGMC_INLINE double sgmc_exp64(double x)
{
    /* Even and odd powers run side by side, which halves the latency. */
    const double even[] = {1. / 479001600, 1. / 3628800, 1. / 40320, 1. / 720, 1. / 24, .5, 1};
    const double odd[] = {1. / 39916800, 1. / 362880, 1. / 5040, 1. / 120, 1. / 6, 1};
    const double magic = 6755399441055744. + 1023;
    x = x < -708 ? -708 : x;
    double shifted = sgmc_fma64(x, 1.4426950408889634, magic), k = shifted - magic;
    double r = sgmc_fma64(k, -1.9082149292705877e-10, sgmc_fma64(k, -0.6931471803691238, x));
    double series = sgmc_fma64(r, sgmc_horner64(r * r, odd, 6), sgmc_horner64(r * r, even, 7));
    return series * sgmc_float64(sgmc_bits64(shifted) << 52);
}

/* GCC makes six operations of a clamp to limits that it knows, and two if they are hidden. */
#ifdef __CUDACC_RTC__
#define SGMC_HIDDEN static __device__ const
#else
#define SGMC_HIDDEN __attribute__((weak, visibility("hidden"))) const
#endif
SGMC_HIDDEN float sgmc_logit_range32[] = {-80, 80};
SGMC_HIDDEN double sgmc_logit_range64[] = {-690, 690};

/* 1 / (1 + exp(-x)). With exp(r) as the Pade ratio (even + odd)/(even - odd), one division serves
 * both, and the polynomials are half as long. */
SGMC_INLINE float sgmc_sigmoid32(float x)
{
    const float magic = 12582912.f + 127;
    const float low = sgmc_logit_range32[0], high = sgmc_logit_range32[1];
    x = x > high ? high : x;
    x = x < low ? low : x;
    float shifted = sgmc_fma32(x, -1.44269504f, magic);
    float r = sgmc_fma32(shifted - magic, 0.693147181f, x), square = r * r;
    float even = sgmc_fma32(square, 12, 120), odd = r * (square + 60);
    return (even + odd) / sgmc_fma32(sgmc_float32(sgmc_bits32(shifted) << 23), even - odd, even + odd);
}

SGMC_INLINE double sgmc_sigmoid64(double x)
{
    const double magic = 6755399441055744. + 1023;
    const double low = sgmc_logit_range64[0], high = sgmc_logit_range64[1];
    x = x > high ? high : x;
    x = x < low ? low : x;
    double shifted = sgmc_fma64(x, -1.4426950408889634, magic);
    double r = sgmc_fma64(shifted - magic, 0.6931471805599453, x), square = r * r;
    double even = sgmc_fma64(sgmc_fma64(square, 30, 3360), square, 30240);
    double odd = r * sgmc_fma64(square + 420, square, 15120);
    return (even + odd) / sgmc_fma64(sgmc_float64(sgmc_bits64(shifted) << 52), even - odd, even + odd);
}

/* log(2^k m) = k log 2 + 2 atanh((m - 1)/(m + 1)) with m in [sqrt(1/2), sqrt(2)), for normal
 * positive x. */
SGMC_INLINE float sgmc_log32(float x)
{
    const float series[] = {2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2};
    int32_t k = (int32_t)(sgmc_bits32(x) - 0x3f3504f3u) >> 23;
    float m = sgmc_float32(sgmc_bits32(x) - ((uint32_t)k << 23));
    float s = (m - 1) / (m + 1);
    return sgmc_fma32((float)k, 0.693147181f, s * sgmc_horner32(s * s, series, 5));
}

SGMC_INLINE double sgmc_log64(double x)
{
    const double series[] = {2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11,
                             2. / 9,  2. / 7,  2. / 5,  2. / 3,  2};
    const uint64_t one = 0x3ff0000000000000ull, root_half = 0x3fe6a09e667f3bcdull;
    uint64_t biased = (sgmc_bits64(x) + (one - root_half)) >> 52;
    double m = sgmc_float64(sgmc_bits64(x) - (biased << 52) + one);
    /* AVX2 cannot convert 64-bit integers, so the exponent is read as part of 2^52 + biased. */
    double k = sgmc_float64(biased | 0x4330000000000000ull) - (4503599627370496. + 1023);
    double s = (m - 1) / (m + 1);
    return sgmc_fma64(k, 0.6931471805599453, s * sgmc_horner64(s * s, series, 10));
}

/* The second term restores what rounding 1 + x lost, and passes on a NaN or an infinity. */
SGMC_INLINE float sgmc_log1p32(float x)
{
    float sum = 1 + x;
    return sgmc_log32(sum) + (x - (sum - 1)) / sum;
}

SGMC_INLINE double sgmc_log1p64(double x)
{
    double sum = 1 + x;
    return sgmc_log64(sum) + (x - (sum - 1)) / sum;
}

#define sgmc_exp SGMC_AT_PRECISION(sgmc_exp)
#define sgmc_sigmoid SGMC_AT_PRECISION(sgmc_sigmoid)
#define sgmc_log SGMC_AT_PRECISION(sgmc_log)
#define sgmc_log1p SGMC_AT_PRECISION(sgmc_log1p)

/* NVRTC has neither INFINITY nor NAN. */
#define SGMC_INFINITY ((sgmc_real)sgmc_float32(0x7f800000u))
#define SGMC_NAN ((sgmc_real)sgmc_float32(0x7fc00000u))
#define SGMC_SMALLEST ((sgmc_real)(sizeof(sgmc_real) == 4 ? 0x1p-126 : 0x1p-1022))

/* exp of any number. It goes to infinity and to zero a little before the true one does. */
SGMC_INLINE sgmc_real sgmc_any_exp(sgmc_real x)
{
    const sgmc_real most = sizeof(sgmc_real) == 4 ? 88 : 709, value = sgmc_exp(x);
    return x > most ? SGMC_INFINITY : x < 1 - most ? 0 : value;
}

#endif
