/* From a staged loop's position to the point that the target sees. */
#pragma once

#include "teams.cuh"

/* `coupled` is the metric's part off its diagonal, applied to all the positions, or null. The point
 * is also kept as number `draw` of the chunk, unless that is negative. */
template <class Team>
SGMC_INLINE void place(const Team &team, const Metric &metric, const real *position, const real *coupled,
                       real *points, const Draws &draws, int64_t draw)
{
    const int64_t own = team.chain * team.dim;
    const real *diagonal = metric.forward.diagonal;
    team.each([&](int j) {
        real x = position[own + j];
        if (metric.centre) {
            const real rest = metric.centre[j] + (coupled ? coupled[own + j] : 0);
            x = diagonal ? sgmc_fma(diagonal[j], x, rest) : rest;
        }
        points[own + j] = x;
        if (draw >= 0) draws.values[own * draws.count + draw * team.dim + j] = x;
    });
}
