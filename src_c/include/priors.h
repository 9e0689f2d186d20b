/* The log density, less constants, of a prior on one standardised coordinate, and its derivative. */
#ifndef SGMC_PRIORS_H
#define SGMC_PRIORS_H

#include "real.h"

enum { SGMC_PRIOR_FLAT, SGMC_PRIOR_NORMAL, SGMC_PRIOR_STUDENT_T, SGMC_PRIOR_LAPLACE };

SGMC_INLINE double sgmc_prior_value(int kind, double z, double df)
{
    switch (kind) {
    case SGMC_PRIOR_NORMAL: return -z * z / 2;
    case SGMC_PRIOR_STUDENT_T: return -(df + 1) / 2 * log1p(z * z / df);
    case SGMC_PRIOR_LAPLACE: return -fabs(z);
    }
    return 0;   /* flat */
}

SGMC_INLINE sgmc_real sgmc_prior_gradient(int kind, sgmc_real z, sgmc_real df)
{
    switch (kind) {
    case SGMC_PRIOR_NORMAL: return -z;
    case SGMC_PRIOR_STUDENT_T: return -(df + 1) * z / (df + z * z);
    case SGMC_PRIOR_LAPLACE: return (sgmc_real)((z < 0) - (z > 0));
    }
    return 0;   /* flat */
}

#endif
