/* Lays out what cuBLAS will read: the first layer's inputs, and the wide layers' weights. */
#include "mlp.cuh"

/* `weights` is [layer][point][input, then the bias][output], padded, and takes each layer's factor. */
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
mlp_gather(const Layout layout, const Request request, const Network net, const Pass pass, const Wide wide,
           const int64_t index, const int64_t first, real *weights)
{
    const Part team(layout);
    const Point point(team, net, pass, request, first);
    for (int64_t at = team.part * team.warps + team.warp; at < pass.rows; at += team.parts * team.warps) {
        real weight, *inputs = point.row_in(wide.inputs, point.width(0) + 1, at);
        point.gather(point.draw(request, index, at, weight), inputs, team.lane, WARP);
        if (team.lane == 0) inputs[point.width(0)] = 1;
    }
    if (first) return;
    for (int l = 0; l < pass.wide; l++) {
        const unsigned in = point.width(l) + 1, out = point.width(l + 1), step = padded(out);
        const int64_t size = (int64_t)padded(in) * step;
        const real *w = point.x + net.starts[l], factor = point.factor(l);
        _Pragma("unroll 4")
        for (unsigned k = team.part * blockDim.x + threadIdx.x; k < in * out; k += team.parts * blockDim.x)
            weights[team.chain * size + (int64_t)(k / out) * step + k % out] = factor * __ldg(w + k);
        weights += layout.chains * size;
    }
}
