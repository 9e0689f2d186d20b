/* The changes of variables that sgmc/_core/bounds.py states, for one coordinate. */
#ifndef SGMC_BOUNDS_H
#define SGMC_BOUNDS_H

#include "elementary.h"

/* `jacobian` is dx/du. A gradient g in x is g * jacobian + correction in the unconstrained u,
 * where `correction` is the derivative of the log Jacobian. */
typedef struct {
    sgmc_real x, jacobian, correction, log_jacobian;
} sgmc_bounded;

/* Both tests are made in float32, as in bounds.py, so that every dtype picks the same transform. */
SGMC_INLINE int sgmc_is_far(sgmc_real low, sgmc_real high)
{
    const int bounded = low > -SGMC_INFINITY || high < SGMC_INFINITY;
    return bounded && (float)low < -1000.f && (float)high > 1000.f;
}

SGMC_INLINE int sgmc_is_wide(sgmc_real low, sgmc_real high)
{
    const float a = fabsf((float)low), b = fabsf((float)high);
    const float near = a < b ? a : b, far = a < b ? b : a;
    return low > -SGMC_INFINITY && high < SGMC_INFINITY && far * 0x1p-24f > (near > 1 ? near : 1);
}

/* Edges move in by one rounding, so that x never falls on a bound. */
SGMC_INLINE sgmc_real sgmc_margin(sgmc_real edge)
{
    const sgmc_real rounding = sizeof(sgmc_real) == 4 ? 0x1p-23 : 0x1p-52;
    return sgmc_abs(edge) * rounding + SGMC_SMALLEST;
}

/* Log and Logit. */
SGMC_INLINE sgmc_bounded sgmc_constrain_near(sgmc_real u, sgmc_real low, sgmc_real high)
{
    const int below = low > -SGMC_INFINITY, above = high < SGMC_INFINITY;
    low += sgmc_margin(low);
    high -= sgmc_margin(high);
    sgmc_bounded b = {u, 1, 0, 0};
    if (below && above) {
        /* Measured from the nearer edge, so that neither loses precision. */
        const sgmc_real odds = sgmc_exp(-sgmc_abs(u)), far = 1 / (1 + odds);
        const sgmc_real gap = (high - low) * odds * far;
        b.x = u > 0 ? high - gap : low + gap;
        b.jacobian = gap * far;
        b.correction = (u > 0 ? odds - 1 : 1 - odds) * far;
        b.log_jacobian = -sgmc_abs(u) - 2 * sgmc_log1p(odds);
    } else if (below || above) {
        b.jacobian = (below ? 1 : -1) * sgmc_any_exp(u);
        b.x = (below ? low : high) + b.jacobian;
        b.correction = 1;
        b.log_jacobian = u;
    }
    return b;
}

/* CappedLog. */
SGMC_INLINE sgmc_bounded sgmc_constrain_wide(sgmc_real u, sgmc_real low, sgmc_real high)
{
    low += sgmc_margin(low);
    high -= sgmc_margin(high);
    const int rising = sgmc_abs(low) < sgmc_abs(high);
    const sgmc_real sign = rising ? 1 : -1, logit = u - sgmc_log(high - low);
    const sgmc_real odds = sgmc_exp(-sgmc_abs(logit)), share = 1 / (1 + odds);
    /* From the nearer edge. Halving u keeps exp in range for the widest of intervals. */
    const sgmc_real root = sgmc_exp(logit > 0 ? 0 : u / 2);
    const sgmc_real gap = (logit > 0 ? (high - low) * odds : root * root) * share;
    sgmc_bounded b;
    b.x = (logit > 0) == rising ? high - gap : low + gap;
    b.jacobian = sign * gap * share;
    b.correction = (logit > 0 ? odds - 1 : 1 - odds) * share;
    b.log_jacobian = u - 2 * ((logit > 0 ? logit : 0) + sgmc_log1p(odds));
    return b;
}

/* NearlyLinear. */
SGMC_INLINE sgmc_bounded sgmc_constrain_far(sgmc_real u, sgmc_real low, sgmc_real high)
{
    const sgmc_real a = -low, least = a < high ? a : high, ratio = least / (a < high ? high : a);
    const sgmc_real unit = least / (1 + ratio), sign = u > 0 ? 1 : -1, edge = u > 0 ? high : a;
    const sgmc_real ahead = (edge == least ? 1 : ratio) / (1 + ratio);
    const sgmc_real behind = (edge == least ? ratio : 1) / (1 + ratio);
    const sgmc_real t = sgmc_abs(u) / unit, decay = sgmc_exp(-t), blend = ahead + behind * decay;
    /* (1 - exp(-t)) / t, by its series where the subtraction would lose digits. */
    sgmc_real series = 1;
    SGMC_UNROLL
    for (int k = 12; k > 1; k--) series = sgmc_fma(series, t * (sgmc_real)(-1. / k), 1);
    const sgmc_real rise = t < (sgmc_real)0.25 ? sgmc_abs(u) * series : unit * (1 - decay);
    const sgmc_real left = decay / blend;  /* the share of the way to the edge that remains */
    sgmc_bounded b;
    b.x = sign * (left < (sgmc_real)0.5 ? edge - sgmc_margin(edge) - edge * left : rise / blend);
    b.jacobian = left / blend;
    b.correction = t < (sgmc_real)0.25 ? behind - ahead - behind * t * series : behind * decay - ahead;
    b.correction = sign * b.correction / blend / unit;
    b.log_jacobian = -t - 2 * (ahead > 0 ? sgmc_log(blend) : -t);
    return b;
}

/* An open side is infinite. Callers read the fields they need; the compiler drops the rest. */
SGMC_INLINE sgmc_bounded sgmc_constrain(sgmc_real u, sgmc_real low, sgmc_real high)
{
    if (sgmc_is_far(low, high)) return sgmc_constrain_far(u, low, high);
    if (sgmc_is_wide(low, high)) return sgmc_constrain_wide(u, low, high);
    return sgmc_constrain_near(u, low, high);
}

#endif
