/* What passes between the kernels that share the work of a regression's gradient. They run from
 * glm_open.cu to glm_close.cu, as sgmc/_models/glm/cuda_sums.py says. */
#pragma once

#include "scores.cuh"

struct Sums {
    real *difference;       // or null; [point][coefficient], from the location of a joint prior
    real *move;             // or null; [point][j], from the centre of a control variate
    int64_t parts;          // blocks that shared each point's rows
    double *of_rows;        // [point][part][RowSum]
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
    const double *own = sums.of_rows + team.chain * sums.parts * ROW_SUMS + which;
    double share = 0;
    for (int k = threadIdx.x; k < sums.parts; k += blockDim.x) share += own[k * ROW_SUMS];
    return team.sum(share);
}

/* Keeps this block's part of a sum over the rows, or adds it to that of earlier rows. */
SGMC_INLINE void keep_row_sum(const Part &team, const Sums &sums, RowSum which, double share, bool adds)
{
    double *own = sums.of_rows + (int64_t)blockIdx.x * ROW_SUMS + which;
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

/* That of the log scale at x, from the centre of a control variate. */
SGMC_INLINE sgmc_scale_move scale_move(const Regression &model, const real *x)
{
    const sgmc_shape centre = shape_at(model, model.expansion.centre);
    return sgmc_scale_move_of((int)model.family, (int)model.expansion.order, shape_at(model, x), centre);
}
