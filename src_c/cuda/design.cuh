/* A warp's work on 32 rows of a design matrix: which rows, and their products with a vector. */
#pragma once

#include "teams.cuh"

/* The row at `place` in a chain's batch number `index`, and its factor, as in cpu/batches.h.
 * Here the exact rows come last. */
SGMC_INLINE int64_t draw_row(const Batches &batches, int64_t n_rows, uint64_t key, uint32_t chain,
                             int64_t index, int64_t place, real &scale)
{
    const int64_t size = batches.drawn, scheme = batches.scheme;
    if (place >= size) return scale = 1, batches.exact[place - size];
    int64_t block = index * ((size + 1) / 2) + place / 2;
    const bool few = scheme == SGMC_REPLACEMENT && n_rows <= SGMC_FEW_ROWS;
    if (few) {
        const int64_t quarter = (size + 3) / 4;
        block = index * quarter + place % quarter;
        place /= quarter;
    }
    if (scheme == SGMC_SUBSET) block = index;
    if (scheme == SGMC_SHUFFLE) {
        block = (index * size + place) / n_rows;
        place += index * size - block * n_rows;
    }
    const sgmc_block b = sgmc_philox(key, chain, SGMC_STREAM_ROWS, block);
    if (scheme == SGMC_SHUFFLE || scheme == SGMC_SUBSET) {
        const sgmc_batches grid = {(int32_t)scheme, size, n_rows, (uint32_t)batches.height,
                                   (uint32_t)batches.width, nullptr};
        return sgmc_rotate(sgmc_permute(&grid, b, place), b, n_rows);
    }
    if (few) {
        const uint32_t even = place & 2 ? b.word[2] : b.word[0], odd = place & 2 ? b.word[3] : b.word[1];
        return (place & 1 ? odd : even) * n_rows >> 32;
    }
    const uint32_t low = place & 1 ? b.word[2] : b.word[0], high = place & 1 ? b.word[3] : b.word[1];
    const int64_t row = sgmc_below(low, high, n_rows);
    if (scheme == SGMC_REPLACEMENT) return row;
    const sgmc_alias *slot = batches.alias + row;
    const bool other = sgmc_remainder(low, high, n_rows) >= slot->threshold;
    scale = (real)(slot->scale[other] / size);
    return other ? slot->other : row;
}

/* Dense rows whose loads are in flight together. */
constexpr int GROUP = 64 / sizeof(real);

/* Sum each of N values over the warp, so that lane l ends with sum number l % N. Halving the
 * values at each exchange takes about one shuffle a sum, where a plain reduction takes five. */
template <int N> SGMC_INLINE real scatter_sums(real *sums, int lane)
{
    if constexpr (N == 1) {
        SGMC_UNROLL
        for (int gap = GROUP; gap < WARP; gap *= 2) sums[0] += __shfl_xor_sync(ALL_LANES, sums[0], gap);
        return sums[0];
    } else {
        const bool upper = lane & (N / 2);
        SGMC_UNROLL
        for (int r = 0; r < N / 2; r++) {
            const real low = sums[r], high = sums[r + N / 2];
            sums[r] = (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, N / 2);
        }
        return scatter_sums<N / 2>(sums, lane);
    }
}

/* Lane l answers for row l. The first n rows count, and the rest repeat one of them. */
struct Tile {
    const Design &X;
    const int lane;
    int64_t *starts;   // where each row's values begin; for CSR, 32 ends follow
    int n;

    SGMC_METHOD void open(int64_t row, int count)
    {
        n = count;
        starts[lane] = X.indptr ? X.indptr[row] : row * X.columns;
        if (X.indptr) starts[WARP + lane] = X.indptr[row + 1];
        __syncwarp();
    }

    /* This lane's row times beta. The lanes read a dense row side by side. */
    template <class Vector> SGMC_METHOD real predict(const Vector &beta) const
    {
        real eta = 0;
        if (X.indptr) {
            _Pragma("unroll 2")
            for (int64_t k = starts[lane]; k < starts[WARP + lane]; k++)
                eta = sgmc_fma(__ldg(X.values + k), beta[__ldg(X.indices + k)], eta);
            return eta;
        }
        _Pragma("unroll 1")
        for (int first = 0; first < n; first += GROUP) {
            real sums[GROUP] = {};
            _Pragma("unroll 1")
            for (int j = lane; j < (int)X.columns; j += WARP) {
                const real b = beta[j];
                SGMC_UNROLL
                for (int r = 0; r < GROUP; r++)
                    sums[r] = sgmc_fma(__ldg(X.values + j + starts[first + r]), b, sums[r]);
            }
            const real sum = scatter_sums<GROUP>(sums, lane);
            if (lane / GROUP == first / GROUP) eta = sum;
        }
        return eta;
    }

    /* f(column, value times its row's score), for each stored entry of CSR rows, in no set order.
     * Eight lanes share a row, so that they read whole sectors and short rows leave few idle. */
    template <class F> SGMC_METHOD void each_term(const real *score, F f) const
    {
        constexpr int LANES = 8;
        _Pragma("unroll 1")
        for (int r = lane / LANES; r < n; r += WARP / LANES) {
            _Pragma("unroll 2")
            for (int64_t k = starts[r] + lane % LANES; k < starts[WARP + r]; k += LANES)
                f(__ldg(X.indices + k), (double)__ldg(X.values + k) * score[r]);
        }
    }

    /* total += score @ rows. The rows are still in cache. No two lanes add to one column at once,
     * so there are no atomics, whose order would change the bits from run to run. */
    SGMC_METHOD void accumulate(const real *score, double *total) const
    {
        if (X.indptr) {
            _Pragma("unroll 1")
            for (int r = 0; r < n; r++) {
                _Pragma("unroll 1")
                for (int64_t k = starts[r] + lane; k < starts[WARP + r]; k += WARP)
                    total[__ldg(X.indices + k)] += __ldg(X.values + k) * score[r];
                __syncwarp();
            }
            return;
        }
        _Pragma("unroll 1")
        for (int j = lane; j < (int)X.columns; j += WARP) {
            real sum = 0;
            _Pragma("unroll 1")
            for (int first = 0; first < n; first += GROUP) {
                SGMC_UNROLL
                for (int r = 0; r < GROUP; r++)
                    sum = sgmc_fma(__ldg(X.values + j + starts[first + r]), score[first + r], sum);
            }
            total[j] += sum;
        }
    }
};
