/* A wide layer's errors, from those that the one after it returned. Its blocks are mlp_narrow's. */
#include "mlp.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
mlp_errors(const Layout layout, const Request request, const Network net, const Pass pass,
           const Wide before, const Wide after, const int64_t first)
{
    const Part team(layout);
    const Point point(team, net, pass, request, first);
    const int is_tanh = (int)net.is_tanh;
    double by_log_scale = 0;
    for (int64_t at = team.part * pass.tile; at < pass.rows; at += team.parts * pass.tile) {
        const real *returned = point.column_in(after.returned, point.width((int)after.layer) + 1, at);
        by_log_scale += point.set_errors(before, at, [&](int r, int j, real sum) {
            const real error = __ldg(returned + j * pass.rows + r);
            return sgmc_error_by_sum(is_tanh, error, sgmc_activation(is_tanh, sum));
        });
    }
    point.set_by_log_scale(team, (int)before.layer, by_log_scale);
}
