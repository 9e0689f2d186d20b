/* Many steps in one call, for a target in which each coordinate's gradient depends on it alone.
 * Such a gradient costs less than calling it, so the target compiles these loops around its own. */
#ifndef SGMC_TRAJECTORY_H
#define SGMC_TRAJECTORY_H

#include "real.h"

/* Goes before a loop whose iterations do not depend on each other. */
#ifdef __CUDACC_RTC__
#define SGMC_INDEPENDENT
#elif defined(__clang__)
#define SGMC_INDEPENDENT _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#else
#define SGMC_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

/* A move of the friction loop:  x += xp p + xg g + xz z,  p = pp p + pg g + pz z. */
enum { SGMC_XP, SGMC_XG, SGMC_XZ, SGMC_PP, SGMC_PG, SGMC_PZ, SGMC_MOVE_LENGTH };

/* The coefficients stand `width` apart. */
SGMC_INLINE void sgmc_move(sgmc_real *x, sgmc_real *p, sgmc_real g, sgmc_real z, const sgmc_real *c,
                           int64_t width)
{
    const sgmc_real drifted = sgmc_fma(c[SGMC_XP * width], *p, sgmc_fma(c[SGMC_XZ * width], z, *x));
    const sgmc_real damped = sgmc_fma(c[SGMC_PP * width], *p, c[SGMC_PZ * width] * z);
    *x = sgmc_fma(c[SGMC_XG * width], g, drifted);
    *p = sgmc_fma(c[SGMC_PG * width], g, damped);
}

/* A leapfrog kick of a b = h^2 g, and a drift. It works on v = h p, so x need not wait for v. */
SGMC_INLINE void sgmc_leap(sgmc_real *x, sgmc_real *v, sgmc_real a, sgmc_real b)
{
    *x = sgmc_fma(a, b, *x + *v);
    *v = sgmc_fma(a, b, *v);
}

/* Each step takes a gradient, and then makes `move`, or with none a leap. */
typedef struct {
    int64_t lanes, steps;
    sgmc_real *x, *p;
    sgmc_real h_squared;
    const sgmc_real *move;
    const float *z, *noise;   /* with `move`: a tile of normals a step, for it and for the gradient */
} sgmc_trajectory;

typedef void (*sgmc_follower)(void *data, const sgmc_trajectory *trajectory);

/* The gradient in coordinate j. */
typedef sgmc_real (*sgmc_slope)(void *data, int64_t j, sgmc_real x, float noise);
/* The same without noise, as two factors: it multiplies *a by one, and returns the other. The
 * step's own coefficient then joins the first, off the chain of dependent operations. */
typedef sgmc_real (*sgmc_factors)(void *data, int64_t j, sgmc_real x, sgmc_real *a);

/* Either function may be NULL. Leaps prefer the factors, and moves the slope, with which they round
 * as single steps do. With no slope, the factors' noise has the sd given here. */
typedef struct {
    sgmc_slope slope;
    sgmc_factors factors;
    sgmc_real noise_sd;
    void *data;
} sgmc_separable;

/* As sgmc_move, with the gradient at x. */
SGMC_INLINE void sgmc_move_by(const sgmc_separable target, int64_t j, sgmc_real *x, sgmc_real *p,
                              float noise, sgmc_real z, const sgmc_real *c)
{
    if (target.slope) {
        sgmc_move(x, p, target.slope(target.data, j, *x, noise), z, c, 1);
        return;
    }
    sgmc_real xg = c[SGMC_XG], pg = c[SGMC_PG];
    const sgmc_real x_noise = sgmc_fma(c[SGMC_XZ], z, xg * target.noise_sd * noise);
    const sgmc_real p_noise = sgmc_fma(c[SGMC_PZ], z, pg * target.noise_sd * noise);
    const sgmc_real for_x = target.factors(target.data, j, *x, &xg);
    const sgmc_real for_p = target.factors(target.data, j, *x, &pg);
    *x = sgmc_fma(xg, for_x, *x + sgmc_fma(c[SGMC_XP], *p, x_noise));
    *p = sgmc_fma(pg, for_p, sgmc_fma(c[SGMC_PP], *p, p_noise));
}

SGMC_INLINE void sgmc_leaps(const sgmc_separable target, int64_t j, sgmc_real *x, sgmc_real *v,
                            sgmc_real h_squared, const int64_t steps)
{
    sgmc_real at = *x, velocity = *v;
    for (int64_t step = 0; step < steps; step++) {
        sgmc_real a = h_squared, b = target.factors ? target.factors(target.data, j, at, &a)
                                                    : target.slope(target.data, j, at, 0);
        sgmc_leap(&at, &velocity, a, b);
    }
    *x = at, *v = velocity;
}

/* n elements of a tile of `size`, from `first` on. The i-th is in coordinate j + i * along. */
SGMC_INLINE void sgmc_follow_span(const sgmc_separable target, const sgmc_trajectory t,
                                  sgmc_real *x, sgmc_real *p, int64_t first, int64_t n,
                                  int64_t size, int64_t j, const int along)
{
    if (t.move) {
        sgmc_real move[SGMC_MOVE_LENGTH];
        memcpy(move, t.move, sizeof move);
        for (int64_t at = first; at < t.steps * size; at += size) {
            SGMC_INDEPENDENT
            for (int64_t i = 0; i < n; i++)
                sgmc_move_by(target, j + i * along, x + i, p + i, t.noise[at + i], t.z[at + i], move);
        }
        return;
    }
    /* One step a pass would be bound by its stores. */
    for (int64_t pass = 0; pass < t.steps / 4; pass++) {
        SGMC_INDEPENDENT
        for (int64_t i = 0; i < n; i++) sgmc_leaps(target, j + i * along, x + i, p + i, t.h_squared, 4);
    }
    for (int64_t pass = 0; pass < t.steps % 4; pass++) {
        SGMC_INDEPENDENT
        for (int64_t i = 0; i < n; i++) sgmc_leaps(target, j + i * along, x + i, p + i, t.h_squared, 1);
    }
}

/* A few chains are bound by latency, so they are held in registers. These are the n lanes of
 * coordinate j. Spare room copies the last lane, reads the normals that follow, and is dropped. */
#define SGMC_FEW_LANES 8

SGMC_INLINE void sgmc_follow_few(const sgmc_separable target, const sgmc_trajectory t, int64_t first,
                                 int64_t n, int64_t size, int64_t j, const int room)
{
    sgmc_real x[SGMC_FEW_LANES], p[SGMC_FEW_LANES];
    for (int i = 0; i < room; i++) {
        const int64_t at = first + (i < n ? i : n - 1);
        x[i] = t.x[at], p[i] = t.p[at];
    }
    sgmc_follow_span(target, t, x, p, first, room, size, j, 0);
    for (int i = 0; i < n; i++) t.x[first + i] = x[i], t.p[first + i] = p[i];
}

SGMC_INLINE void sgmc_follow_one(const sgmc_separable target, const sgmc_trajectory t)
{
    sgmc_follow_few(target, t, 0, 1, 1, 0, 1);
}

SGMC_INLINE void sgmc_follow(const sgmc_separable target, int64_t dim, const sgmc_trajectory t)
{
    const int64_t size = dim * t.lanes;
    if (size == 1)
        sgmc_follow_one(target, t);
    else if (t.lanes == 1)
        sgmc_follow_span(target, t, t.x, t.p, 0, dim, dim, 0, 1);
    else
        for (int64_t j = 0, at = 0; j < dim; j++, at += t.lanes) {
            if (t.lanes <= SGMC_FEW_LANES)
                sgmc_follow_few(target, t, at, t.lanes, size, j, SGMC_FEW_LANES);
            else
                sgmc_follow_span(target, t, t.x + at, t.p + at, at, t.lanes, size, j, 0);
        }
}

#endif
