/* Gradients at given points, for a target that comes as code. The build defines TARGET and its
 * ARGUMENTS. */
#include "teams.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
points(const Layout layout, const Request request, const ARGUMENTS model, const int64_t index)
{
    TARGET::Team team(layout);
    if (team.chain >= layout.chains) return;
    TARGET target(team, model, request.key, request.series ? 0 : (uint32_t)team.chain);
    TARGET::Team::Vector x = team.vector(), g = team.vector();
    double density = 0;
    team.each([&](int j) { x[j] = request.points[team.chain * team.dim + j]; });
    target.evaluate(x, g, index + (request.series ? team.chain : 0), request.density, density);
    const int64_t place = layout.parts ? blockIdx.x : team.chain;
    team.each([&](int j) { request.gradient[place * team.dim + j] = g[j]; });
    if (request.density && (!layout.parts || threadIdx.x == 0)) request.density[place] = density;
}
