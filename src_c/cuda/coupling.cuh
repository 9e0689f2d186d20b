/* A low-rank product, for blocks that share a vector's coordinates. One launch begins it, and a later
 * one ends it. sgmc/_engine/backends/cuda/coupling.py says when cuBLAS does better. */
#pragma once

#include "teams.cuh"

constexpr int MOST_RANK = 48;

/* A linear map's part off its diagonal, on its way to being applied to a vector for each point.
 * Either the kernels do so, or they write the `vectors` for cuBLAS. */
struct Coupling {
    int64_t rank;           // or 0, if they do not
    const real *left;       // or null; transposed
    double *inner;          // or null; [point][k][part], which add up to vector @ left
    real *vectors;          // or null
};

/* This thread's share of the first n coordinates. */
template <class F> SGMC_INLINE void each_of(const Part &team, int n, F f)
{
    _Pragma("unroll 4")
    for (int64_t j = team.part * blockDim.x + threadIdx.x; j < n; j += team.parts * blockDim.x) f((int)j);
}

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

/* A Coupling's result for the team's point: from cuBLAS if it is `given`, and otherwise from `inner`,
 * which the block fills in and must then wait for. */
struct Coupled {
    const real *given, *right, *inner;
    const int n, rank;

    SGMC_METHOD Coupled(const Part &team, const Coupling &coupling, int64_t parts, const Linear &map, int n,
                        const real *by_cublas, real *space)
        : given(by_cublas ? by_cublas + team.chain * n : nullptr), right(map.right), inner(space), n(n),
          rank((int)coupling.rank)
    {
        if (rank > MOST_RANK) __trap();
        for (int k = team.warp; k < rank; k += team.warps) {
            const double *own = coupling.inner + (team.chain * rank + k) * parts;
            double share = 0;
            for (int part = team.lane; part < parts; part += WARP) share += own[part];
            const double sum = warp_sum(share);
            if (team.lane == 0) space[k] = (real)sum;
        }
    }

    SGMC_METHOD real operator[](int j) const
    {
        real total = given ? given[j] : 0;
        _Pragma("unroll 4")
        for (int k = 0; k < rank; k++) total = sgmc_fma(inner[k], __ldg(right + (int64_t)k * n + j), total);
        return total;
    }
};
