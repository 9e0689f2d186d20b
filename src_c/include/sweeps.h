/* The CPU's loops around generated functions, which come before this file with SGMC_DIM and, for
 * a model with data, SGMC_COLUMNS. src_c/targets/generated.pxi calls them. */

#ifdef __clang__
#define SGMC_INDEPENDENT _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#else
#define SGMC_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

#ifndef SGMC_COLUMNS

/* SIMD runs across the lanes. Coordinate j of lane l stands at [j * lanes + l]. */
void sweep_lanes(int64_t lanes, const sgmc_real *restrict x, sgmc_real *restrict g,
                 double *restrict value)
{
    if (SGMC_LANES == 1) lanes = 1;
    SGMC_INDEPENDENT
    for (int64_t l = 0; l < lanes; l++) sgmc_slopes(x + l, g + l, lanes);
    if (!value) return;
    SGMC_INDEPENDENT
    for (int64_t l = 0; l < lanes; l++) value[l] = sgmc_value(x + l, lanes);
}

#if SGMC_DIM == 1
sgmc_real scalar_gradient(void *data, sgmc_real x, float noise)
{
    sgmc_real g;
    sgmc_slopes(&x, &g, 1);
    return g;
}
#endif

#else

#define SGMC_BLOCK 16

/* The prior plus the terms of `count` rows, which with no `rows` are the first in the table. SIMD
 * runs across a block of them, and each place in the block has its own sums, in float64. */
void sweep_rows(const sgmc_real *restrict table, int64_t count, const int64_t *rows,
                const sgmc_real *scale, const sgmc_real *restrict x,
                const sgmc_real *restrict centre, sgmc_real *restrict g, double *value)
{
    double sums[SGMC_DIM * SGMC_BLOCK] = {0}, values[SGMC_BLOCK] = {0};
    sgmc_real block[SGMC_COLUMNS * SGMC_BLOCK], weights[SGMC_BLOCK];
    for (int64_t first = 0; first < count; first += SGMC_BLOCK) {
        if (!rows && first + SGMC_BLOCK <= count) {
            for (int i = 0; i < SGMC_BLOCK; i++) {
                weights[i] = 1;
                for (int k = 0; k < SGMC_COLUMNS; k++)
                    block[k * SGMC_BLOCK + i] = table[(first + i) * SGMC_COLUMNS + k];
            }
        } else {
            for (int64_t i = first ? first + SGMC_BLOCK : 0; rows && i < count && i < first + 2 * SGMC_BLOCK; i++) {
                const char *row = (const char *)(table + rows[i] * SGMC_COLUMNS);
                const int bytes = SGMC_COLUMNS * sizeof(sgmc_real);
                for (int k = 0; k < bytes; k += 64) __builtin_prefetch(row + k);
                __builtin_prefetch(row + bytes - 1);
            }
            /* A short block is filled up with its first row, at no weight. */
            for (int i = 0; i < SGMC_BLOCK; i++) {
                const int64_t place = first + i < count ? first + i : first;
                const sgmc_real *row = table + (rows ? rows[place] : place) * SGMC_COLUMNS;
                weights[i] = first + i >= count ? 0 : rows ? scale[place] : 1;
                for (int k = 0; k < SGMC_COLUMNS; k++) block[k * SGMC_BLOCK + i] = row[k];
            }
        }
        SGMC_INDEPENDENT
        for (int i = 0; i < SGMC_BLOCK; i++)
            sgmc_add_row(x, centre, block + i, weights[i], sums + i, SGMC_BLOCK);
        if (!value) continue;
        SGMC_INDEPENDENT
        for (int i = 0; i < SGMC_BLOCK; i++)
            values[i] += weights[i] * sgmc_row_value(x, block + i, SGMC_BLOCK);
    }

    sgmc_slopes(x, g, 1);
    for (int j = 0; j < SGMC_DIM; j++) {
        double *sum = sums + j * SGMC_BLOCK;
        for (int i = 0; i < 4; i++) sum[i] = (sum[i] + sum[i + 4]) + (sum[i + 8] + sum[i + 12]);
        g[j] = (sgmc_real)(g[j] + ((sum[0] + sum[2]) + (sum[1] + sum[3])));
    }
    if (!value) return;
    *value = sgmc_value(x, 1);
    for (int i = 0; i < SGMC_BLOCK; i++) *value += values[i];
}

#endif
