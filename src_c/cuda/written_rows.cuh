/* A model whose functions are generated, as in include/sweeps.h. Each thread takes its own rows.
 * Where blocks share a chain, each gives the terms of its rows, and the first adds the rest. */
#pragma once

#include "design.cuh"
#include "expression.h"

struct RowData {
    int64_t n_rows;
    int64_t columns;
    const real *table;
    Batches batches;
    Expansion expansion;
};

SGMC_INLINE double sgmc_slopes(const real *x, real *g, int64_t stride);
SGMC_INLINE double sgmc_add_row(const real *x, const real *centre, const real *row, real weight,
                                double *sums, int64_t stride);

struct RowFunctions {
    typedef Block Team;

    Block &team;
    const RowData &model;
    const uint64_t key;
    const uint32_t chain;
    real *move;

    SGMC_METHOD RowFunctions(Block &team, const RowData &model, uint64_t key, uint32_t chain)
        : team(team), model(model), key(key), chain(chain), move(team.vector()) {}

    SGMC_METHOD bool is_random() const { return model.batches.size; }

    SGMC_METHOD void evaluate(const real *shared_x, real *g, int64_t index, bool wanted, double &density)
    {
        const Batches &batches = model.batches;
        const Expansion &expansion = model.expansion;
        const int64_t count = batches.size ? batches.size : model.n_rows;
        real x[SGMC_DIM], centre[SGMC_DIM], prior[SGMC_DIM] = {};
        double sums[SGMC_DIM] = {}, value = 0;
        __syncthreads();   // x is whole
        for (int j = 0; j < SGMC_DIM; j++)
            x[j] = shared_x[j], centre[j] = expansion.order ? expansion.centre[j] : 0;
        if (team.leads()) {
            const double term = sgmc_slopes(x, prior, 1);
            if (wanted) value = term;
        }
        _Pragma("unroll 1")
        for (int64_t i = team.part * blockDim.x + threadIdx.x; i < count; i += team.parts * blockDim.x) {
            real weight = (real)((double)model.n_rows / count);
            const int64_t at = batches.size ? draw_row(batches, model.n_rows, key, chain, index, i, weight) : i;
            const real *row = model.table + at * model.columns;
            const double term = sgmc_add_row(x, centre, row, weight, sums, 1);
            if (wanted) value += term;
        }
        for (int j = 0; j < SGMC_DIM; j++) {
            const double total = team.sum(sums[j] + prior[j]);
            if (j % blockDim.x == threadIdx.x) g[j] = (real)total;
        }
        if (expansion.order && team.part == 0) {
            team.each([&](int j) {
                move[j] = shared_x[j] - expansion.centre[j];
                g[j] += expansion.gradient[j];
            });
            team.add_linear(expansion.hessian, g, move);
        }
        if (wanted) density = team.sum(value);
    }
};
