/* What passes between the kernels that share the work of a regression's gradient. glm_scores.cu or
 * glm_scatter.cu begins it, and glm_close.cu ends it. See sgmc/_models/glm/cuda_sums.py. */
#pragma once

#include "scores.cuh"

constexpr int MOST_RANK = 48;

/* A linear map's part off its diagonal, on its way to being applied to a vector for each point.
 * Either these kernels do so, or they write the `vectors` for cuBLAS. */
struct Coupling {
    int64_t rank;           // or 0, if they do not
    const real *left;       // or null; transposed
    double *inner;          // or null; [point][k][part], which add up to vector @ left
    real *vectors;          // or null
};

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

/* This thread's share of the first n coordinates. */
template <class F> SGMC_INLINE void each_of(const Part &team, int n, F f)
{
    _Pragma("unroll 4")
    for (int64_t j = team.part * blockDim.x + threadIdx.x; j < n; j += team.parts * blockDim.x) f((int)j);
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

template <class Vector>
SGMC_INLINE void begin_coupling(const Part &team, const Coupling &coupling, const Vector &vector, int n)
{
    if (coupling.vectors) each_of(team, n, [&](int j) { coupling.vectors[team.chain * n + j] = vector[j]; });
    _Pragma("unroll 1")
    for (int64_t k = 0; k < coupling.rank; k++) {
        double share = 0;
        each_of(team, n, [&](int j) { share += vector[j] * __ldg(coupling.left + k * n + j); });
        const double sum = team.sum(share);
        if (threadIdx.x == 0) coupling.inner[(team.chain * coupling.rank + k) * team.parts + team.part] = sum;
    }
}

/* For the first kernel, which thereby saves them a launch. */
SGMC_INLINE void begin_couplings(const Part &team, const Regression &model, const Sums &sums, const real *x)
{
    begin_coupling(team, sums.prior, Offset{x, model.prior.loc}, n_coefficients(model));
    begin_coupling(team, sums.hessian, Move(model, x), n_parameters(model));
}
