/* What passes between the kernels that share the work of a regression's gradient. glm_scores.cu or
 * glm_scatter.cu begins it, and glm_close.cu ends it. See sgmc/_models/glm/cuda_sums.py. */
#pragma once

#include "coupling.cuh"
#include "scores.cuh"

struct Sums {
    Coupling prior;         // of the coefficients, less the prior's location
    Coupling hessian;       // of the move from a control variate's centre
    int64_t parts;          // blocks that share each point in the first kernel
    double *of_rows;        // [point][RowSum][part]
    int64_t copies;
    double *floating;       // or null; [copy][point][coefficient], which add up to scores @ X
    uint64_t *fixed;        // or null; [point][coefficient], scores @ X in fixed point
    const double *factors;  // or null; for each column, 1 over a bound on its entries
};

/* Of the log likelihood, of the scale's scores, and of the other scores' absolute values. */
enum RowSum { VALUE, SCALE_SCORE, MAGNITUDE, ROW_SUMS };

/* Over all the rows of the team's point. The whole block must reach it. */
SGMC_INLINE double row_sum(const Part &team, const Sums &sums, RowSum which)
{
    const double *own = sums.of_rows + (team.chain * ROW_SUMS + which) * sums.parts;
    double share = 0;
    for (int part = threadIdx.x; part < sums.parts; part += blockDim.x) share += own[part];
    return team.sum(share);
}

/* Keeps this block's part of a sum over the rows, or adds it to that of earlier rows. */
SGMC_INLINE void keep_row_sum(const Part &team, const Sums &sums, RowSum which, double share, bool adds)
{
    double *own = sums.of_rows + (team.chain * ROW_SUMS + which) * sums.parts + team.part;
    const double sum = team.sum(share);
    if (threadIdx.x == 0) *own = adds ? *own + sum : sum;
}

/* What 1 stands for in a fixed-point total. No column's entries exceed 1 once they are multiplied by
 * its factor, so no total exceeds the scores' magnitude, which this puts at 2^62. It is never so
 * small that it has no inverse. If a score is not finite then neither is this, nor the gradient. */
SGMC_INLINE double fixed_unit(const Part &team, const Sums &sums)
{
    return row_sum(team, sums, MAGNITUDE) * 0x1p-62 + 1e-300;
}

/* x less an origin, or x itself if that is null. */
struct Offset {
    const real *x, *origin;

    SGMC_METHOD real operator[](int j) const { return __ldg(x + j) - (origin ? __ldg(origin + j) : 0); }
};

/* From the centre of a control variate to x, if there is one. */
struct Move {
    const Offset coefficients;
    const int n_beta;
    sgmc_scale_move scale = {0, 0};

    SGMC_METHOD Move(const Regression &model, const real *x)
        : coefficients{x, model.expansion.centre}, n_beta(n_coefficients(model))
    {
        const int family = (int)model.family, order = (int)model.expansion.order;
        if (!order) return;
        scale = sgmc_scale_move_of(family, order, shape_at(model, x), shape_at(model, coefficients.origin));
    }

    SGMC_METHOD real operator[](int j) const { return j < n_beta ? coefficients[j] : scale.move; }
};

/* For the first kernel, which thereby saves them a launch. */
SGMC_INLINE void begin_couplings(const Part &team, const Regression &model, const Sums &sums, const real *x)
{
    begin_coupling(team, sums.prior, Offset{x, model.prior.loc}, n_coefficients(model));
    begin_coupling(team, sums.hessian, Move(model, x), n_parameters(model));
}
