/* Adds a target's noise to gradients that array code has made. */
#include "analytic.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
gradient_noise(const Layout layout, const Request request, const Analytic model, const int64_t index,
               const real *exact)
{
    Grid team(layout);
    NoisyTarget<Grid> target(team, model, request.key, request.series ? 0 : (uint32_t)team.chain);
    real *g = request.gradient + team.chain * team.dim;
    team.each([&](int j) { g[j] = exact[team.chain * team.dim + j]; });
    target.add_noise(g, index + (request.series ? team.chain : 0));
}
