/* The special functions that the probit and negative binomial families need, without branches. */
#ifndef SGMC_SPECIAL_H
#define SGMC_SPECIAL_H

#include "elementary.h"

/* exp(x^2) erfc(x) for x >= 0. The table is the degree-22 Chebyshev interpolant of
 * (1 + 2x) erfcx(x) in t = (x - 4)/(x + 4), written out in powers of t. */
SGMC_INLINE double sgmc_erfcx(double x)
{
    const double fit[] = {
        1.64031836049603386e-09, -6.98402110378591962e-09, -1.67381279256162683e-08,
        9.29077287484913773e-08, 7.20251757366676885e-08, -8.01917468471632654e-07,
        2.96840917397536009e-07, 5.68940909001159826e-06, -1.12241222816133099e-05,
        -2.43876912643400523e-05, 1.50622571370490955e-04, -1.99261001854412269e-04,
        -7.57773525738265419e-04, 5.03197101723424928e-03, -1.61977340204515936e-02,
        3.71675153836047711e-02, -6.63303658154165143e-02, 9.37328350110569058e-02,
        -1.01039066036180639e-01, 6.80970542542067292e-02, 1.53796521026184022e-02,
        -1.39621116840557002e-01, 1.23299511862555256e+00,
    };
    return sgmc_horner64((x - 4) / (x + 4), fit, 23) / (1 + 2 * x);
}

typedef struct {
    double log_gamma, digamma, trigamma;
} sgmc_gammas;

/* The tails of the Stirling series of log gamma and its two derivatives, for a >= 8. */
SGMC_INLINE sgmc_gammas sgmc_stirling_tails(double a)
{
    const double c0[] = {1. / 1188, -1. / 1680, 1. / 1260, -1. / 360, 1. / 12};
    const double c1[] = {-1. / 132, 1. / 240, -1. / 252, 1. / 120, -1. / 12};
    const double c2[] = {5. / 66, -1. / 30, 1. / 42, -1. / 30, 1. / 6};
    double r = 1 / a, r2 = r * r;
    sgmc_gammas tails = {r * sgmc_horner64(r2, c0, 5), r2 * sgmc_horner64(r2, c1, 5) - r / 2,
                         r2 * (r * sgmc_horner64(r2, c2, 5) + .5)};
    return tails;
}

/* f(a + y) - f(a) for log gamma, digamma and trigamma. The differences are formed term by term,
 * because a is huge when counts are close to Poisson. */
SGMC_INLINE sgmc_gammas sgmc_gamma_differences(double a, double y)
{
    double product = 1, first = 0, second = 0;
    SGMC_UNROLL
    for (int k = 0; k < 8; k++) {
        double low = 1 / (a + k), high = 1 / (a + k + y), gap = y * low * high;
        product *= sgmc_fma64(y, low, 1);
        first += gap;
        second -= gap * (low + high);
    }
    double b = a + 8, log_ratio = sgmc_log1p64(y / b);
    sgmc_gammas from = sgmc_stirling_tails(b), to = sgmc_stirling_tails(b + y);
    sgmc_gammas difference = {
        (b - .5) * log_ratio + y * (sgmc_log64(b + y) - 1) - sgmc_log1p64(product - 1)
            + (to.log_gamma - from.log_gamma),
        first + log_ratio + (to.digamma - from.digamma),
        second - y / (b * (b + y)) + (to.trigamma - from.trigamma)};
    return difference;
}

#endif
