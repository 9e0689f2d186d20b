/* A product of small matrices by one block, for use inside a longer kernel. */
#pragma once

#include "teams.cuh"

/* Entry (i, k) is at i * step + k * inner_step. */
struct Operand {
    const real *values;
    int size, step, inner_step;
};

/* Calls store(i, j, the sum over k < inner of a(i, k) b(j, k)), once for each i and j.
 *
 * A thread keeps 4 x 4 sums, and so does 16 multiplications for 8 loads. Neighbouring threads take
 * neighbouring j. Where that would leave most threads idle, as in a network's last layer, several
 * lanes share each sum. */
template <class F> SGMC_INLINE void small_product(Operand a, Operand b, int inner, F store)
{
    constexpr int SIDE = 4;
    const int down = (a.size + SIDE - 1) / SIDE, across = (b.size + SIDE - 1) / SIDE;
    const int cells = down * across, lane = threadIdx.x % WARP;
    int sharing = 1;
    while (sharing < WARP && 2 * sharing * cells <= (int)blockDim.x && 16 * sharing <= inner) sharing *= 2;

    _Pragma("unroll 1")
    for (int first = threadIdx.x - lane; first < cells * sharing; first += blockDim.x) {
        const int cell = (first + lane) / sharing, i = cell / across, j = cell % across;
        int in_a[SIDE], in_b[SIDE];
        SGMC_UNROLL
        for (int s = 0; s < SIDE; s++) {
            /* Past an edge the first entry is read instead, and the sum is dropped. */
            in_a[s] = i + s * down < a.size ? (i + s * down) * a.step : 0;
            in_b[s] = j + s * across < b.size ? (j + s * across) * b.step : 0;
        }
        real sums[SIDE][SIDE] = {};
        _Pragma("unroll 2")
        for (int k = lane % sharing; k < inner; k += sharing) {
            SGMC_UNROLL
            for (int s = 0; s < SIDE * SIDE; s++) {
                real &sum = sums[s / SIDE][s % SIDE];
                sum = sgmc_fma(a.values[in_a[s / SIDE] + k * a.inner_step],
                               b.values[in_b[s % SIDE] + k * b.inner_step], sum);
            }
        }
        _Pragma("unroll 1")
        for (int gap = 1; gap < sharing; gap *= 2) {
            SGMC_UNROLL
            for (int s = 0; s < SIDE * SIDE; s++)
                sums[s / SIDE][s % SIDE] += __shfl_xor_sync(ALL_LANES, sums[s / SIDE][s % SIDE], gap);
        }
        if (cell >= cells || lane % sharing) continue;
        SGMC_UNROLL
        for (int s = 0; s < SIDE * SIDE; s++) {
            const int row = i + s / SIDE * down, column = j + s % SIDE * across;
            if (row < a.size && column < b.size) store(row, column, sums[s / SIDE][s % SIDE]);
        }
    }
}
