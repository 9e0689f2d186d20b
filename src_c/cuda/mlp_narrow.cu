/* A network's narrow layers, forwards and back, and its likelihood. A block takes a tile of rows at
 * a time, whose activations never leave shared memory. */
#include "mlp.cuh"
#include "small_product.cuh"

/* A row of the tile holds each layer's units and a one. On the way back, errors replace the units. */
struct Narrow {
    const Part &team;
    const Point &point;
    const Network &net;
    const int wide, layers, tile, stride;
    const int lanes, lane, own_row;   // of the threads that share a row
    real *const units;
    int outputs = 0;                  // where they begin in a row
    double value = 0, by_log_sigma = 0;

    SGMC_METHOD Narrow(const Part &team, const Point &point, const Layout &layout)
        : team(team), point(point), net(point.net), wide((int)point.pass.wide), layers((int)net.layers),
          tile((int)point.pass.tile), stride((int)point.pass.stride), lanes(blockDim.x / tile),
          lane(threadIdx.x % lanes), own_row(threadIdx.x / lanes),
          units((real *)(layout.workspace ? layout.workspace + blockIdx.x * (layout.block_bytes / 8)
                                          : shared_workspace))
    {
        for (int l = wide; l < layers; l++) {
            outputs += point.width(l) + 1;
            if (lane == 0) own_units()[outputs - 1] = 1;
        }
    }

    SGMC_METHOD real *own_units() const { return units + own_row * stride; }

    /* The same as `units` if any layer is narrow. Saying so gives the products quicker loads. */
    SGMC_INLINE real *in_shared(int place) { return (real *)shared_workspace + place; }

    /* The activation of a unit that is an input of `layer`, or else an output. */
    SGMC_METHOD real activated(int layer, real sum) const
    {
        return layer < layers ? sgmc_activation((int)net.is_tanh, sum) : sum;
    }

    SGMC_METHOD void load(const Wide &last, int64_t at) const
    {
        const int width = point.width(wide);
        const real *sums = point.row_in(last.sums, width, at + own_row);
        _Pragma("unroll 4")
        for (int j = lane; j < width; j += lanes) own_units()[j] = activated(wide, __ldg(sums + j));
    }

    SGMC_METHOD void forward() const
    {
        _Pragma("unroll 1")
        for (int l = wide, place = 0; l < layers; l++) {
            const int in = point.width(l) + 1, out = point.width(l + 1);
            const real *w = point.x + net.starts[l], factor = point.factor(l);
            real *next = in_shared(place + in);
            small_product({in_shared(place), tile, stride, 1}, {w, out, 1, out}, in,
                          [&](int r, int j, real sum) { next[r * stride + j] = activated(l + 1, factor * sum); });
            place += in;
            __syncthreads();   // the next layer's inputs are whole
        }
    }

    SGMC_METHOD void gaussian(double y, real weight)
    {
        if (lane) return;
        real &out = own_units()[outputs];
        const double log_sigma = point.x[point.log_sigma()], inverse = exp(-log_sigma);
        const double r = (y - net.level - net.unit * out) * inverse;
        const double square = r * r + sgmc_noise_floor(net.unit, inverse);
        out = (real)(weight * r * inverse * net.unit);
        by_log_sigma += weight * (square - 1);
        value -= weight * (square / 2 + log_sigma);
    }

    SGMC_METHOD void softmax(int label, real weight, bool with_value)
    {
        const int classes = point.width(layers);
        real *out = own_units() + outputs, top = -SGMC_INFINITY, sum = 0;
        for (int k = lane; k < classes; k += lanes) top = out[k] > top ? out[k] : top;
        for (int gap = 1; gap < lanes; gap *= 2) {
            const real other = __shfl_xor_sync(ALL_LANES, top, gap);
            top = other > top ? other : top;
        }
        for (int k = lane; k < classes; k += lanes) {
            if (k == label) value += weight * (out[k] - top);
            sum += out[k] = sgmc_class_odds(out[k] - top);
        }
        for (int gap = 1; gap < lanes; gap *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, gap);
        const real share = weight / sum;
        for (int k = lane; k < classes; k += lanes) out[k] = (k == label ? weight : 0) - share * out[k];
        if (with_value && lane == 0) value -= weight * log((double)sum);
    }

    /* The block's first tile sets its part of the gradient, and the rest add to it. */
    SGMC_METHOD void backward(bool adds) const
    {
        _Pragma("unroll 1")
        for (int l = layers - 1, place = outputs; l >= wide; l--) {
            const int in = point.width(l) + 1, out = point.width(l + 1);
            const real *w = point.x + net.starts[l], factor = point.factor(l), *errors = in_shared(place);
            real *g = point.own_part() + net.starts[l], *inputs = in_shared(place -= in);
            small_product({inputs, in, 1, stride}, {errors, out, 1, stride}, tile, [&](int i, int j, real sum) {
                g[i * out + j] = sgmc_fma(factor, sum, adds ? g[i * out + j] : 0);
            });
            __syncthreads();   // the inputs may be replaced
            if (l == 0) return;
            small_product({w, in - 1, out, 1}, {errors, tile, stride, 1}, out, [&](int i, int r, real sum) {
                real &unit = inputs[r * stride + i];
                unit = sgmc_error_by_sum((int)net.is_tanh, factor * sum, unit);
            });
            __syncthreads();   // their errors are whole
        }
    }

    /* The derivatives by the narrow layers' log scales and by log sigma, and then the prior. */
    SGMC_METHOD void finish()
    {
        const bool has_prior = point.has_prior(team);
        const real *x = point.x;
        real *g = point.own_part();
        _Pragma("unroll 1")
        for (int l = wide; l < layers; l++) {
            double share = 0;
            for (int j = (int)net.starts[l] + threadIdx.x; j < net.starts[l + 1]; j += blockDim.x) {
                share += x[j] * g[j];
                if (has_prior) g[j] -= x[j];
            }
            point.set_by_log_scale(team, l, share);
        }
        if (!net.regression) return;
        const int j = point.log_sigma();
        if (has_prior && threadIdx.x == 0) {
            /* A half-normal prior on sigma / unit, with the Jacobian of the log. */
            const double ratio = exp((double)x[j]) / net.unit;
            value += x[j] - ratio * ratio / 2;
            by_log_sigma += 1 - ratio * ratio;
        }
        const double total = team.sum(by_log_sigma);
        if (threadIdx.x == 0) g[j] = (real)total;
    }
};

/* `last` is the last wide layer, if there is one. */
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2)
mlp_narrow(const Layout layout, const Request request, const Network net, const Pass pass, const Wide last,
           const int64_t index, const int64_t first)
{
    const Grid team(layout);
    const Point point(team, net, pass, request, first);
    Narrow narrow(team, point, layout);
    double by_last_scale = 0;
    _Pragma("unroll 1")
    for (int64_t at = team.part * pass.tile; at < pass.rows; at += team.parts * pass.tile) {
        real weight;
        const int64_t row = point.draw(request, index, at + narrow.own_row, weight);
        const double y = __ldg(net.y + row);
        if (pass.wide) narrow.load(last, at);
        else point.gather(row, narrow.own_units(), narrow.lane, narrow.lanes);
        __syncthreads();   // the inputs are whole
        narrow.forward();
        if (net.regression) narrow.gaussian(y, weight);
        else narrow.softmax((int)y, weight, request.density);
        __syncthreads();   // the outputs' errors are whole
        narrow.backward(at > team.part * pass.tile);
        if (!pass.wide) continue;
        by_last_scale += point.set_errors(last, at, [&](int r, int j, real) {
            return narrow.units[r * narrow.stride + j];
        });
        __syncthreads();   // the tile may be replaced
    }
    if (pass.wide) point.set_by_log_scale(team, (int)last.layer, by_last_scale);
    narrow.finish();
    if (!request.density) return;

    const int normals = point.log_sigma();
    if (first == 0) team.each([&](int j) { narrow.value -= j < normals ? .5 * point.x[j] * point.x[j] : 0; });
    const double value = team.sum(narrow.value);
    if (threadIdx.x == 0) request.density[blockIdx.x] = value + (first ? request.density[blockIdx.x] : 0);
}
