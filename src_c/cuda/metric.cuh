/* A staged loop's metric, between its own coordinates and the target's.
 *
 * A team that has the Whole chain applies all of it. Any other applies the diagonal. The rest is a
 * Coupling that an earlier launch began, or else cuBLAS gives it as `coupled`, which may be null. */
#pragma once

#include "coupling.cuh"

/* What a staged loop keeps between launches. */
struct Stage {
    real *points;           // where the target sees the chains
    real *gradient;         // the latest, in the metric
    real *saved;            // or null; [chain][position, gradient][j]
    double *ledger;         // or null; [chain][part][3]
    Coupling forward;       // of a low-rank metric, if the kernels apply it
    Coupling backward;
};

/* A coordinate of a vector that comes in parts, [chain][part][j]. */
template <class Team> SGMC_INLINE real total(const Team &team, const real *terms, int64_t parts, int j)
{
    double sum = 0;
    _Pragma("unroll 4")
    for (int k = 0; k < parts; k++) sum += terms[(team.chain * parts + k) * team.dim + j];
    return (real)sum;
}

/* out = map(x) + plus, where x(j) and plus(j) give coordinates, and only a Grid has a `coupling`. */
template <class Team, class X, class Plus>
SGMC_INLINE void finish_map(const Team &team, const Linear &map, const Coupling &coupling, real *out, X x,
                            Plus plus)
{
    auto set = [&](int j, real rest) { out[j] = map.diagonal ? sgmc_fma(map.diagonal[j], x(j), rest) : rest; };
    if constexpr (Team::KIND == GRID) {
        __shared__ real inner[MOST_RANK];
        const Coupled low_rank(team, coupling, team.parts, map, team.dim, nullptr, inner);
        if (coupling.rank) __syncthreads();   // `inner` is whole
        team.each([&](int j) { set(j, plus(j) + low_rank[j]); });
    } else {
        team.each([&](int j) { set(j, plus(j)); });
    }
}

/* The point that the target sees. It is also kept as the chunk's `draw`, unless that is negative. */
template <class Team>
SGMC_INLINE void place(const Team &team, const Metric &metric, const Stage &stage, const real *position,
                       const real *coupled, const Draws &draws, int64_t draw)
{
    const int64_t own = team.chain * team.dim;
    const real *u = position + own;
    real *x = stage.points + own;
    if constexpr (Team::KIND == WHOLE) {
        team.each([&](int j) { x[j] = metric.centre[j]; });
        team.add_linear(metric.forward, x, u);
    } else if (metric.centre) {
        finish_map(team, metric.forward, stage.forward, x, [&](int j) { return u[j]; },
                   [&](int j) { return metric.centre[j] + (coupled ? coupled[own + j] : 0); });
    } else {
        team.each([&](int j) { x[j] = u[j]; });
    }
    if (draw >= 0) team.each([&](int j) { draws.values[own * draws.count + draw * team.dim + j] = x[j]; });
}

/* The same after an update, unless it takes another launch. That one can end what this begins. */
template <class Team>
SGMC_INLINE void place_or_begin(const Team &team, const Metric &metric, const Stage &stage,
                                const real *position, const Draws &draws, int64_t draw)
{
    if (Team::KIND == WHOLE || !metric.forward.right)
        place(team, metric, stage, position, nullptr, draws, draw);
    else if constexpr (Team::KIND == GRID)
        begin_coupling(team, stage.forward, position + team.chain * team.dim, team.dim);
}

/* Sets the stage's gradient from the target's, which comes in `parts`, as does `coupled`. The points
 * that it was taken at may be overwritten. */
template <class Team>
SGMC_INLINE void pull_back(const Team &team, const Metric &metric, const Stage &stage, const real *gradient,
                           const real *coupled, int64_t parts)
{
    real *g = stage.gradient + team.chain * team.dim;
    auto given = [&](int j) { return total(team, gradient, parts, j); };
    if constexpr (Team::KIND == WHOLE) {
        real *spare = stage.points + team.chain * team.dim;
        team.each([&](int j) { spare[j] = given(j), g[j] = 0; });
        team.add_linear(metric.backward, g, spare);
    } else if (metric.centre) {
        finish_map(team, metric.backward, stage.backward, g, given,
                   [&](int j) { return coupled ? total(team, coupled, parts, j) : 0; });
    } else {
        team.each([&](int j) { g[j] = given(j); });
    }
}
