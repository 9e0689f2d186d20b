/* What a network's kernels share. sgmc/_models/mlp/passes.py says how they divide the layers.
 * The structs follow the rules of arguments.cuh. */
#pragma once

#include "design.cuh"
#include "units.h"

/* X is never copied, so it may be float or double in either build. Such arrays travel as words. */
struct Inputs {
    int64_t n_rows;
    int64_t is_double;
    const int32_t *values;
    const int64_t *indptr;      // or null, unless X is CSR
    const int32_t *indices;     // or null
    const int32_t *centre;
    const int32_t *inverse_scale;
};

/* As sgmc._models.mlp.layers.Layers. */
struct Network {
    Inputs X;
    const double *y;
    int64_t layers;
    const int64_t *widths;      // from the inputs to the outputs
    const int64_t *starts;      // of each layer's weights in a point, and then their end
    const double *gains;
    int64_t is_tanh;
    int64_t learned;
    int64_t regression;
    double level;
    double unit;
};

/* The work on one block of rows. */
struct Pass {
    Batches batches;
    int64_t wide;               // how many layers, from the first, are left to cuBLAS
    int64_t rows;               // a whole number of tiles
    int64_t tile;               // rows
    int64_t stride;             // between the rows of a tile, in its working space
    int64_t part_size;          // the coordinates from the first narrow layer on
    real *parts;                // [point][part][j], which add up to their gradient
};

/* A wide layer's operands. Every count of units is padded, with zeros. */
struct Wide {
    int64_t layer;
    real *inputs;               // [point][row][input, then a one]
    const real *sums;           // [point][row][output]
    real *errors;               // [point][output][row], by the sums
    const real *returned;       // or null; [point][input, then a one][row], by the inputs
};

/* As `padded` in passes.py. */
SGMC_INLINE int padded(int64_t units) { return (int)(units + 3) / 4 * 4; }

/* One point's network, at the block of rows that begins at place `first` of its gradient. */
struct Point {
    const Network &net;
    const Pass &pass;
    const int64_t number;
    const real *const x;
    const int64_t first;

    SGMC_METHOD Point(const Part &team, const Network &net, const Pass &pass, const Request &request,
                      int64_t first)
        : net(net), pass(pass), number(team.chain), x(request.points + team.chain * team.dim),
          first(first) {}

    SGMC_METHOD int width(int layer) const { return (int)net.widths[layer]; }
    SGMC_METHOD int log_scale(int layer) const { return (int)net.starts[net.layers] + layer; }
    SGMC_METHOD int log_sigma() const { return log_scale(net.learned ? (int)net.layers : 0); }

    SGMC_METHOD real factor(int layer) const
    {
        return (real)(net.gains[layer] * (net.learned ? exp((double)x[log_scale(layer)]) : 1));
    }

    /* Row `at` of this point's block, in an array of `units` a row. */
    template <class T> SGMC_METHOD T *row_in(T *array, int units, int64_t at) const
    {
        return array + (number * pass.rows + at) * padded(units);
    }

    /* Its column `at`, in an array of `units` a column. */
    template <class T> SGMC_METHOD T *column_in(T *array, int units, int64_t at) const
    {
        return array + number * padded(units) * pass.rows + at;
    }

    /* The row of X at place `at` of the block. Places past the last repeat it, with no weight. */
    SGMC_METHOD int64_t draw(const Request &request, int64_t index, int64_t at, real &weight) const
    {
        const int64_t n_rows = net.X.n_rows, count = pass.batches.size ? pass.batches.size : n_rows;
        int64_t row = first + at < count ? first + at : count - 1;
        weight = (real)((double)n_rows / count);
        if (pass.batches.size)
            row = draw_row(pass.batches, n_rows, request.key, request.series ? 0 : (uint32_t)number,
                           index + (request.series ? number : 0), row, weight);
        if (first + at >= count) weight = 0;
        return row;
    }

    /* A row's standardised inputs, by `lanes` threads of a warp, all of which must come here. */
    SGMC_METHOD void gather(int64_t row, real *to, int lane, int lanes) const
    {
        if (net.X.is_double) gather_as<double>(row, to, lane, lanes);
        else gather_as<float>(row, to, lane, lanes);
    }

    /* This block's part of the gradient, indexed by coordinate. */
    SGMC_METHOD real *own_part() const
    {
        return pass.parts + blockIdx.x * pass.part_size - net.starts[pass.wide];
    }

    /* The prior counts once. */
    SGMC_METHOD bool has_prior(const Part &team) const { return team.part == 0 && first == 0; }

    /* From each thread's share of the likelihood's derivative. The whole block must come here. */
    SGMC_METHOD void set_by_log_scale(const Part &team, int layer, double share) const
    {
        if (!net.learned) return;
        const int j = log_scale(layer);
        const double total = team.sum(share);
        if (threadIdx.x == 0) own_part()[j] = (real)(has_prior(team) ? total - x[j] : total);
    }

    /* Set a wide layer's errors in the tile at `at`, to error(row of the tile, unit, its sum). The
     * sums are in proportion to the scale, so this returns a share of the derivative by its log. */
    template <class F> SGMC_METHOD real set_errors(const Wide &wide, int64_t at, F error) const
    {
        const int units = width((int)wide.layer + 1), tile = (int)pass.tile, r = threadIdx.x % tile;
        const real *sums = row_in(wide.sums, units, at + r);
        real *errors = column_in(wide.errors, units, at + r), share = 0;
        _Pragma("unroll 4")
        for (int j = threadIdx.x / tile; j < units; j += blockDim.x / tile) {
            const real sum = __ldg(sums + j), by_sum = error(r, j, sum);
            errors[j * pass.rows] = by_sum;
            share = sgmc_fma(sum, by_sum, share);
        }
        return share;
    }

private:
    /* Centring comes before any rounding to float, as in targets/mlp.h. */
    template <class T> SGMC_METHOD void gather_as(int64_t row, real *to, int lane, int lanes) const
    {
        const Inputs &X = net.X;
        const T *values = (const T *)X.values;
        const int columns = width(0);
        auto set = [&](int j, T entry) {
            const T centre = __ldg((const T *)X.centre + j);
            to[j] = (real)((entry - centre) * __ldg((const T *)X.inverse_scale + j));
        };
        _Pragma("unroll 4")
        for (int j = lane; j < columns; j += lanes) set(j, X.indptr ? 0 : __ldg(values + row * columns + j));
        if (!X.indptr) return;
        __syncwarp();   // the zeros are down
        for (int64_t k = X.indptr[row] + lane; k < X.indptr[row + 1]; k += lanes)
            set(__ldg(X.indices + k), __ldg(values + k));
    }
};
