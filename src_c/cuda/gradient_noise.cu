/* Adds a target's noise to gradients that array code has made. */
#include "analytic.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
gradient_noise(const Layout layout, const Request request, const Analytic model)
{
    Grid team(layout);
    NoisyTarget<Grid> target(team, model, request.key, request.series ? 0 : (uint32_t)team.chain);
    real *g = request.gradient + team.chain * team.dim;
    target.add_noise(g, request.index + (request.series ? team.chain : 0));
}
