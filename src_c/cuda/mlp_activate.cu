/* A wide layer's inputs, from the sums of the one before. */
#include "mlp.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
mlp_activate(const Layout layout, const Request request, const Network net, const Pass pass,
             const Wide before, const Wide after)
{
    const Part team(layout);
    const Point point(team, net, pass, request, 0);
    const int units = point.width((int)after.layer);
    for (int64_t at = team.part * team.warps + team.warp; at < pass.rows; at += team.parts * team.warps) {
        const real *sums = point.row_in(before.sums, units, at);
        real *inputs = point.row_in(after.inputs, units + 1, at);
        _Pragma("unroll 4")
        for (int j = team.lane; j < units; j += WARP)
            inputs[j] = sgmc_activation((int)net.is_tanh, __ldg(sums + j));
        if (team.lane == 0) inputs[units] = 1;
    }
}
