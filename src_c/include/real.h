/* The floating-point type of a build, and the spellings that differ between compilers. */
#ifndef SGMC_REAL_H
#define SGMC_REAL_H

#ifdef __CUDACC_RTC__
/* NVRTC has no standard headers. Its maths functions and memcpy are built in. */
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define SGMC_INLINE static __device__ __forceinline__
#define SGMC_UNROLL _Pragma("unroll")
#else
#include <math.h>
#include <stdint.h>
#include <string.h>

#define SGMC_INLINE static inline __attribute__((always_inline))
#define SGMC_UNROLL _Pragma("GCC unroll 32")
#endif

/* Builds turn contraction off and fuse by hand, so that the vector body of a loop and its
 * scalar tail round alike. A chain's bits then do not depend on its place in a tile. */
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__CUDACC_RTC__)
SGMC_INLINE float sgmc_fma32(float a, float b, float c) { return fmaf(a, b, c); }
SGMC_INLINE double sgmc_fma64(double a, double b, double c) { return fma(a, b, c); }
#else
SGMC_INLINE float sgmc_fma32(float a, float b, float c) { return a * b + c; }
SGMC_INLINE double sgmc_fma64(double a, double b, double c) { return a * b + c; }
#endif

#ifdef SGMC_FLOAT32
typedef float sgmc_real;
#define SGMC_AT_PRECISION(name) name##32
#define sgmc_abs fabsf
#else
typedef double sgmc_real;
#define SGMC_AT_PRECISION(name) name##64
#define sgmc_abs fabs
#endif

#define sgmc_fma SGMC_AT_PRECISION(sgmc_fma)

#endif
