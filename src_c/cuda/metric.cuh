/* A staged loop's metric, between its own coordinates and the target's.
 *
 * Only a team that has the Whole chain applies all of it. Any other applies the diagonal, and is
 * given the rest of the product as `coupled`, which is null if there is none. */
#pragma once

#include "teams.cuh"

/* The point that the target sees. It is also kept as the chunk's `draw`, unless that is negative. */
template <class Team>
SGMC_INLINE void place(const Team &team, const Metric &metric, const real *position, const real *coupled,
                       real *points, const Draws &draws, int64_t draw)
{
    const int64_t own = team.chain * team.dim;
    const real *u = position + own, *diagonal = metric.forward.diagonal;
    real *x = points + own;
    if constexpr (Team::WHOLE) {
        team.each([&](int j) { x[j] = metric.centre[j]; });
        team.add_linear(metric.forward, x, u);
    } else if (metric.centre) {
        team.each([&](int j) {
            const real rest = metric.centre[j] + (coupled ? coupled[own + j] : 0);
            x[j] = diagonal ? sgmc_fma(diagonal[j], u[j], rest) : rest;
        });
    } else {
        team.each([&](int j) { x[j] = u[j]; });
    }
    if (draw >= 0) team.each([&](int j) { draws.values[own * draws.count + draw * team.dim + j] = x[j]; });
}

/* Sets `g` from the target's gradient, which comes in `parts` that add up to it, as does `coupled`.
 * A `spare` vector may be overwritten. */
template <class Team>
SGMC_INLINE void pull_back(const Team &team, const Metric &metric, const real *gradient,
                           const real *coupled, int64_t parts, real *g, real *spare)
{
    auto total = [&](const real *terms, int j) {
        double sum = 0;
        _Pragma("unroll 4")
        for (int k = 0; k < parts; k++) sum += terms[(team.chain * parts + k) * team.dim + j];
        return (real)sum;
    };
    const real *diagonal = metric.backward.diagonal;
    if constexpr (Team::WHOLE) {
        team.each([&](int j) { spare[j] = total(gradient, j), g[j] = 0; });
        team.add_linear(metric.backward, g, spare);
    } else if (metric.centre) {
        team.each([&](int j) {
            const real rest = coupled ? total(coupled, j) : 0;
            g[j] = diagonal ? sgmc_fma(diagonal[j], total(gradient, j), rest) : rest;
        });
    } else {
        team.each([&](int j) { g[j] = total(gradient, j); });
    }
}
