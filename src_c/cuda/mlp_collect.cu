/* Puts a block of rows' terms into the gradient: the wide layers' with their prior, and the rest's. */
#include "mlp.cuh"

/* The entries of `products` that a thread reads in order, so that it uses a whole sector. */
constexpr int RUN = 32 / sizeof(real);

/* `products` is [layer][point][output][input, then the bias], padded. mlp_narrow left `parts`. */
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
mlp_collect(const Layout layout, const Request request, const Network net, const Pass pass,
            const int64_t first, const real *products, const int64_t parts)
{
    const Part team(layout);
    const Point point(team, net, pass, request, first);
    const int thread = team.part * blockDim.x + threadIdx.x, threads = team.parts * blockDim.x;
    real *g = request.gradient + team.chain * team.dim;
    for (int l = 0; l < pass.wide; l++) {
        const int in = point.width(l) + 1, out = point.width(l + 1), start = (int)net.starts[l];
        const int64_t step = padded(in), size = step * padded(out);
        const real factor = point.factor(l);
        for (int k = thread; k < (in + RUN - 1) / RUN * out; k += threads) {
            const real *product = products + team.chain * size + k % out * step;
            SGMC_UNROLL
            for (int s = 0; s < RUN; s++) {
                const int i = k / out * RUN + s, j = start + i * out + k % out;
                if (i < in) g[j] = sgmc_fma(factor, __ldg(product + i), first ? g[j] : -__ldg(point.x + j));
            }
        }
        products += layout.chains * size;
    }
    g += net.starts[pass.wide];
    for (int j = thread; j < pass.part_size; j += threads) {
        double sum = first ? g[j] : 0;
        _Pragma("unroll 8")
        for (int k = 0; k < parts; k++) sum += pass.parts[(team.chain * parts + k) * pass.part_size + j];
        g[j] = (real)sum;
    }
}
