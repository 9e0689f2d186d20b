/* A regression's gradients at given points, for the staged loops, the tuner and the checks. */
#include "glm.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS, Block::BLOCKS_AT_ONCE)
gradients(const Layout layout, const Request request, const Regression model, const int64_t index)
{
    Block team(layout);
    Glm target(team, model, request.key, request.series ? 0 : (uint32_t)team.chain);
    double density = 0;
    target.evaluate(request.points + team.chain * team.dim,
                    request.gradient + (int64_t)blockIdx.x * team.dim,
                    index + (request.series ? team.chain : 0), request.density, density);
    if (request.density && threadIdx.x == 0) request.density[blockIdx.x] = density;
}
