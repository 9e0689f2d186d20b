#include "sgmc.h"

/* x ~ Normal(0, 1) and y ~ Normal(bend x^2, 1). `bend` must outlive the target. */
sgmc_target banana_target(double *bend);
