/* What generated code calls: the twins of sgmc/_models/custom/symbolic/primitives.py. Unlike the
 * functions that they build on, they take any number, and give NaN outside their domain. All but
 * the trigonometric ones and asinh are free of branches and library calls. */
#ifndef SGMC_EXPRESSION_H
#define SGMC_EXPRESSION_H

#include "bounds.h"
#include "special.h"

#ifdef SGMC_FLOAT32
#define SGMC_LIBRARY(name) name##f
#else
#define SGMC_LIBRARY(name) name
#endif

#ifdef SGMC_LONG_CODE
#define SGMC_OP static __attribute__((noinline, const)) sgmc_real
#else
#define SGMC_OP SGMC_INLINE sgmc_real
#endif

#define sgmc_op_abs sgmc_abs
#define sgmc_op_sqrt SGMC_LIBRARY(sqrt)
#define sgmc_op_sin SGMC_LIBRARY(sin)
#define sgmc_op_cos SGMC_LIBRARY(cos)
#define sgmc_op_asin SGMC_LIBRARY(asin)
#define sgmc_op_atan SGMC_LIBRARY(atan)
#define sgmc_op_asinh SGMC_LIBRARY(asinh)
#define sgmc_op_peak sgmc_op_larger

#define SGMC_BOUNDED_OP(name, field) \
    SGMC_OP name(sgmc_real u, sgmc_real low, sgmc_real high) { return sgmc_constrain(u, low, high).field; }

SGMC_BOUNDED_OP(sgmc_op_bounded, x)
SGMC_BOUNDED_OP(sgmc_op_stretch, jacobian)
SGMC_BOUNDED_OP(sgmc_op_pull, correction)
SGMC_BOUNDED_OP(sgmc_op_log_jacobian, log_jacobian)

SGMC_OP sgmc_op_exp(sgmc_real z) { return sgmc_any_exp(z); }
SGMC_OP sgmc_op_sigmoid(sgmc_real z) { return sgmc_sigmoid(z); }
SGMC_OP sgmc_op_less(sgmc_real a, sgmc_real b) { return a < b ? 1 : 0; }
SGMC_OP sgmc_op_equal(sgmc_real a, sgmc_real b) { return a == b ? 1 : 0; }
SGMC_OP sgmc_op_select(sgmc_real holds, sgmc_real a, sgmc_real b) { return holds != 0 ? a : b; }
SGMC_OP sgmc_op_larger(sgmc_real a, sgmc_real b) { return (a > b ? a : b) + (a == a ? 0 : a); }

/* `value` if z is positive and finite, and otherwise what the log of z is. */
SGMC_OP sgmc_log_edges(sgmc_real z, sgmc_real value)
{
    value = z < SGMC_INFINITY ? value : z;
    value = z < 0 ? SGMC_NAN : value;
    return z == 0 ? -SGMC_INFINITY : value;
}

SGMC_OP sgmc_op_log(sgmc_real z)
{
    const sgmc_real lift = z < SGMC_SMALLEST ? (sgmc_real)0x1p64 : 1;
    const sgmc_real drop = z < SGMC_SMALLEST ? (sgmc_real)44.3614195558365 : 0;
    return sgmc_log_edges(z, sgmc_log(z * lift) - drop);
}

SGMC_OP sgmc_op_log1p(sgmc_real z) { return sgmc_log_edges(1 + z, sgmc_log1p(z)); }

SGMC_OP sgmc_op_softplus(sgmc_real z)
{
    return (z > 0 ? z : 0) + sgmc_log1p(sgmc_any_exp(-sgmc_abs(z)));
}

SGMC_OP sgmc_op_expm1(sgmc_real z)
{
    const double taylor[] = {1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, .5, 1};
    const sgmc_real near = (sgmc_real)(z * sgmc_horner64(z, taylor, 8)), far = sgmc_any_exp(z) - 1;
    return sgmc_abs(z) < (sgmc_real).1 ? near : far;
}

SGMC_OP sgmc_op_tanh(sgmc_real z)
{
    const sgmc_real fall = sgmc_op_expm1(-2 * sgmc_abs(z));
    return (z > 0 ? -fall : fall) / (2 + fall);
}

/* Adding and taking away `magic` rounds a number of moderate size to a whole one. */
SGMC_OP sgmc_op_power(sgmc_real base, sgmc_real e)
{
    const double magic = 6755399441055744., half = e / 2., rest = fabs(half - (half + magic - magic));
    const sgmc_real sign = rest == 0 ? 1 : rest == .5 ? -1 : SGMC_NAN;
    const sgmc_real size = sgmc_any_exp(e * sgmc_op_log(sgmc_abs(base)));
    return e == 0 ? 1 : (base < 0 ? sign : 1) * size;
}

SGMC_OP sgmc_op_erfcx(sgmc_real z)
{
    const sgmc_real right = (sgmc_real)sgmc_erfcx(sgmc_abs(z)), left = 2 * sgmc_any_exp(z * z) - right;
    return z < 0 ? left : right;
}

SGMC_OP sgmc_op_log_erfc(sgmc_real z)
{
    const sgmc_real right = (sgmc_real)sgmc_erfcx(sgmc_abs(z)), left = 2 - right * sgmc_exp(-z * z);
    return sgmc_op_log(z < 0 ? left : right) - (z < 0 ? 0 : z * z);
}

SGMC_OP sgmc_op_erf(sgmc_real z)
{
    const double taylor[] = {1. / 216, -1. / 42, 1. / 10, -1. / 3, 1}, size = fabs((double)z);
    const double near = 1.1283791670955126 * size * sgmc_horner64(size * size, taylor, 5);
    const double far = 1 - sgmc_erfcx(size > 6 ? 6 : size) * sgmc_exp64(-size * size);
    return (sgmc_real)copysign(size < .05 ? near : far, (double)z);
}

/* Stirling's series, reached from below 8 by the recurrence. */
SGMC_INLINE sgmc_gammas sgmc_gammas_at(double a)
{
    double product = 1, first = 0, second = 0;
    SGMC_UNROLL
    for (int k = 0; k < 8; k++) {
        const double inverse = 1 / (a + k);
        product *= a + k;
        first += inverse;
        second += inverse * inverse;
    }
    const double b = a < 8 ? a + 8 : a, log_b = sgmc_log64(b), log_product = sgmc_log64(product);
    sgmc_gammas g = sgmc_stirling_tails(b);
    g.log_gamma += (b - .5) * log_b - b + 0.9189385332046728 - (a < 8 ? log_product : 0);
    g.digamma += log_b - (a < 8 ? first : 0);
    g.trigamma += 1 / b + (a < 8 ? second : 0);
    return g;
}

SGMC_OP sgmc_op_loggamma(sgmc_real z)
{
    const sgmc_real value = sgmc_log_edges(z, (sgmc_real)sgmc_gammas_at(z).log_gamma);
    return z == 0 ? SGMC_INFINITY : value;
}

SGMC_OP sgmc_op_digamma(sgmc_real z) { return sgmc_log_edges(z, (sgmc_real)sgmc_gammas_at(z).digamma); }

SGMC_OP sgmc_op_trigamma(sgmc_real z)
{
    const sgmc_real value = (sgmc_real)sgmc_gammas_at(z).trigamma;
    return z < 0 ? SGMC_NAN : value;
}

#endif
