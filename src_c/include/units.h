/* A network's formulas for one unit and for its noise. sgmc/_models/mlp/layers.py states them too. */
#ifndef SGMC_UNITS_H
#define SGMC_UNITS_H

#include "elementary.h"

SGMC_INLINE sgmc_real sgmc_activation(int is_tanh, sgmc_real sum)
{
    return is_tanh ? 2 * sgmc_sigmoid(2 * sum) - 1 : sum < 0 ? 0 : sum;
}

/* The derivative by a unit's sum, from that by its activation `a`. */
SGMC_INLINE sgmc_real sgmc_error_by_sum(int is_tanh, sgmc_real error, sgmc_real a)
{
    return is_tanh ? error * (1 - a * a) : a > 0 ? error : 0;
}

/* A class's odds against the likeliest. The floor keeps subnormal numbers, which are slow, out of
 * the products that follow. */
SGMC_INLINE sgmc_real sgmc_class_odds(sgmc_real log_odds)
{
    return sgmc_exp(log_odds < -40 ? -40 : log_odds);
}

/* What NOISE_FLOOR in layers.py adds to the square of each residual, in units of sigma. */
SGMC_INLINE double sgmc_noise_floor(double unit, double inverse_sigma)
{
    const double least = 3e-3 * unit * inverse_sigma;
    return least * least;
}

#endif
