/* The change of variables that sgmc/targets/bounds.py states, for one coordinate. */
#ifndef SGMC_BOUNDS_H
#define SGMC_BOUNDS_H

#include "elementary.h"

/* A gradient g in x is g * slope + pull in the free coordinate. */
typedef struct {
    sgmc_real x, slope, pull, log_jacobian;
} sgmc_bounded;

/* An open side is infinite. Callers read the fields they need; the compiler drops the rest. */
SGMC_INLINE sgmc_bounded sgmc_constrain(sgmc_real u, sgmc_real low, sgmc_real high)
{
    const int below = low > -SGMC_INFINITY, above = high < SGMC_INFINITY;
    /* The edges move in by one rounding, so that x never falls on a bound. */
    const sgmc_real rounding = sizeof(sgmc_real) == 4 ? 0x1p-23 : 0x1p-52;
    low += sgmc_abs(low) * rounding + SGMC_SMALLEST;
    high -= sgmc_abs(high) * rounding + SGMC_SMALLEST;
    sgmc_bounded b = {u, 1, 0, 0};
    if (below && above) {
        /* Measured from the nearer edge, so that neither loses precision. */
        const sgmc_real odds = sgmc_exp(-sgmc_abs(u)), far = 1 / (1 + odds);
        const sgmc_real gap = (high - low) * odds * far;
        b.x = u > 0 ? high - gap : low + gap;
        b.slope = gap * far;
        b.pull = (u > 0 ? odds - 1 : 1 - odds) * far;
        b.log_jacobian = -sgmc_abs(u) - 2 * sgmc_log1p(odds);
    } else if (below || above) {
        b.slope = (below ? 1 : -1) * sgmc_any_exp(u);
        b.x = (below ? low : high) + b.slope;
        b.pull = 1;
        b.log_jacobian = u;
    }
    return b;
}

#endif
