/* The CPU's loops around generated functions, which come before this file with SGMC_DIM and, for
 * a model with data, SGMC_COLUMNS, the SGMC_ORDER of its control variate, and SGMC_CHOSEN: how many
 * of the last columns hold the number of a coordinate, as for alpha[group].
 *
 * Each function finds a gradient and returns the value, from the same subexpressions. Where the
 * value is not used, the compiler drops the steps that lead only to it. */

#include "trajectory.h"

#ifndef SGMC_COLUMNS

/* SIMD runs across the lanes. Coordinate j of lane l stands at [j * lanes + l]. */
void sweep_lanes(int64_t lanes, const sgmc_real *restrict x, sgmc_real *restrict g,
                 double *restrict value)
{
    if (SGMC_LANES == 1) lanes = 1;
    if (value) {
        SGMC_INDEPENDENT
        for (int64_t l = 0; l < lanes; l++) value[l] = sgmc_slopes(x + l, g + l, lanes);
    } else {
        SGMC_INDEPENDENT
        for (int64_t l = 0; l < lanes; l++) sgmc_slopes(x + l, g + l, lanes);
    }
}

#if SGMC_DIM == 1
static inline sgmc_real sgmc_only_slope(void *data, int64_t j, sgmc_real x, float noise)
{
    sgmc_real g;
    sgmc_slopes(&x, &g, 1);
    return g;
}

void follow(void *data, const sgmc_trajectory *trajectory)
{
    sgmc_follow((sgmc_separable){sgmc_only_slope}, 1, *trajectory);
}
#endif

#else

#define SGMC_BLOCK 16

typedef sgmc_real sgmc_four __attribute__((vector_size(4 * sizeof(sgmc_real))));

#ifdef __clang__
#define sgmc_shuffle __builtin_shufflevector
#else
typedef __typeof__(_Generic((sgmc_real)0, float: (int32_t)0, double: (int64_t)0)) sgmc_place;
typedef sgmc_place sgmc_places __attribute__((vector_size(sizeof(sgmc_four))));
#define sgmc_shuffle(a, b, ...) __builtin_shuffle(a, b, (sgmc_places){__VA_ARGS__})
#endif

#define sgmc_put(to, ...) memcpy(to, (sgmc_four[]){__VA_ARGS__}, sizeof(sgmc_four))

/* Four rows become four places in each column of a block. Whole vectors are stored, because a
 * vector load would wait for single values to reach the cache. */
SGMC_INLINE void sgmc_turn_rows(sgmc_real *to, const sgmc_real **from)
{
    int k = 0;
    for (; k + 4 <= SGMC_COLUMNS; k += 4, to += 4 * SGMC_BLOCK) {
        sgmc_four a, b, c, d;
        memcpy(&a, from[0] + k, sizeof a), memcpy(&b, from[1] + k, sizeof b);
        memcpy(&c, from[2] + k, sizeof c), memcpy(&d, from[3] + k, sizeof d);
        const sgmc_four ab0 = sgmc_shuffle(a, b, 0, 4, 2, 6), ab1 = sgmc_shuffle(a, b, 1, 5, 3, 7);
        const sgmc_four cd0 = sgmc_shuffle(c, d, 0, 4, 2, 6), cd1 = sgmc_shuffle(c, d, 1, 5, 3, 7);
        sgmc_put(to, sgmc_shuffle(ab0, cd0, 0, 1, 4, 5));
        sgmc_put(to + SGMC_BLOCK, sgmc_shuffle(ab1, cd1, 0, 1, 4, 5));
        sgmc_put(to + 2 * SGMC_BLOCK, sgmc_shuffle(ab0, cd0, 2, 3, 6, 7));
        sgmc_put(to + 3 * SGMC_BLOCK, sgmc_shuffle(ab1, cd1, 2, 3, 6, 7));
    }
    for (; k < SGMC_COLUMNS; k++, to += SGMC_BLOCK)
        sgmc_put(to, (sgmc_four){from[0][k], from[1][k], from[2][k], from[3][k]});
}

/* A short block is filled up with its first row, at no weight. */
SGMC_INLINE void sgmc_gather(sgmc_real *block, sgmc_real *weights, const sgmc_real *table,
                             const int64_t *rows, const sgmc_real *scale, int64_t first, int64_t count)
{
    for (int i = 0; i < SGMC_BLOCK; i += 4) {
        const sgmc_real *from[4];
        sgmc_real weight[4];
        SGMC_UNROLL
        for (int r = 0; r < 4; r++) {
            const int64_t wanted = first + i + r, place = wanted < count ? wanted : first;
            from[r] = table + (rows ? rows[place] : place) * SGMC_COLUMNS;
            weight[r] = wanted >= count ? 0 : rows ? scale[place] : 1;
        }
        sgmc_put(weights + i, (sgmc_four){weight[0], weight[1], weight[2], weight[3]});
        sgmc_turn_rows(block + i, from);
    }
}

/* Indexing would stop the vector loop. So a block gets the chosen values of x and of the centre as
 * further columns, and their slopes go to further sums, which are then added where they belong. */
SGMC_INLINE void sgmc_fetch_chosen(sgmc_real *block, const sgmc_real *x, int which)
{
    const sgmc_real *at = block + (SGMC_COLUMNS - SGMC_CHOSEN) * SGMC_BLOCK;
    sgmc_real *to = block + (SGMC_COLUMNS + which * SGMC_CHOSEN) * SGMC_BLOCK;
    for (int i = 0; i < SGMC_CHOSEN * SGMC_BLOCK; i += 4)
        sgmc_put(to + i, (sgmc_four){x[(int)at[i]], x[(int)at[i + 1]], x[(int)at[i + 2]], x[(int)at[i + 3]]});
}

SGMC_INLINE void sgmc_return_chosen(const sgmc_real *block, double *sums)
{
    const sgmc_real *at = block + (SGMC_COLUMNS - SGMC_CHOSEN) * SGMC_BLOCK;
    double *slopes = sums + SGMC_DIM * SGMC_BLOCK;
    for (int i = 0; i < SGMC_CHOSEN * SGMC_BLOCK; i++) sums[(int)at[i] * SGMC_BLOCK + i % SGMC_BLOCK] += slopes[i];
    memset(slopes, 0, SGMC_CHOSEN * SGMC_BLOCK * sizeof(double));
}

SGMC_INLINE double sgmc_block_total(double *sum)
{
    for (int i = 0; i < 4; i++) sum[i] = (sum[i] + sum[i + 4]) + (sum[i + 8] + sum[i + 12]);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* The sums over `count` rows, which with no `rows` are the first in the table. `value` may be
 * NULL. SIMD runs across a block of rows, and each place in the block has its own sums. */
__attribute__((noinline))
void sum_rows(const sgmc_real *restrict table, int64_t count, const int64_t *rows,
              const sgmc_real *scale, const sgmc_real *restrict x,
              const sgmc_real *restrict centre, double *restrict g, double *value)
{
    _Alignas(64) double sums[(SGMC_DIM + SGMC_CHOSEN) * SGMC_BLOCK] = {0}, values[SGMC_BLOCK] = {0};
    _Alignas(64) sgmc_real block[(SGMC_COLUMNS + 2 * SGMC_CHOSEN) * SGMC_BLOCK], weights[SGMC_BLOCK];
    for (int64_t first = 0; first < count; first += SGMC_BLOCK) {
        const int64_t end = rows ? first + 2 * SGMC_BLOCK : 0;
        for (int64_t i = first ? first + SGMC_BLOCK : 0; i < end && i < count; i++) {
            const char *row = (const char *)(table + rows[i] * SGMC_COLUMNS);
            const int bytes = SGMC_COLUMNS * sizeof(sgmc_real);
            for (int k = 0; k < bytes; k += 64) __builtin_prefetch(row + k);
            __builtin_prefetch(row + bytes - 1);
        }
        /* Stating the common case apart lets the compiler drop the questions about each row. */
        if (!rows && first + SGMC_BLOCK <= count)
            sgmc_gather(block, weights, table + first * SGMC_COLUMNS, 0, 0, 0, SGMC_BLOCK);
        else
            sgmc_gather(block, weights, table, rows, scale, first, count);
        sgmc_fetch_chosen(block, x, 0);
        if (SGMC_ORDER && centre) sgmc_fetch_chosen(block, centre, 1);
        if (value) {
            SGMC_INDEPENDENT
            for (int i = 0; i < SGMC_BLOCK; i++)
                values[i] += weights[i] * sgmc_add_row(x, centre, block + i, weights[i], sums + i, SGMC_BLOCK);
        } else {
            SGMC_INDEPENDENT
            for (int i = 0; i < SGMC_BLOCK; i++)
                sgmc_add_row(x, centre, block + i, weights[i], sums + i, SGMC_BLOCK);
        }
        sgmc_return_chosen(block, sums);
    }

    for (int j = 0; j < SGMC_DIM; j++) g[j] = sgmc_block_total(sums + j * SGMC_BLOCK);
    if (value) *value = sgmc_block_total(values);
}

/* With the prior. */
void sweep_rows(const sgmc_real *table, int64_t count, const int64_t *rows, const sgmc_real *scale,
                const sgmc_real *x, const sgmc_real *centre, sgmc_real *g, double *value)
{
    double totals[SGMC_DIM];
    sum_rows(table, count, rows, scale, x, centre, totals, value);
    if (value) *value += sgmc_slopes(x, g, 1);
    else sgmc_slopes(x, g, 1);
    for (int j = 0; j < SGMC_DIM; j++) g[j] = (sgmc_real)(g[j] + totals[j]);
}

#if SGMC_ORDER == 0
/* Adds each row's own gradient to its row of `out`. */
void score_rows(const sgmc_real *restrict table, int64_t count, const sgmc_real *restrict x,
                double *restrict out)
{
    for (int64_t i = 0; i < count; i++) {
        sgmc_add_row(x, 0, table + i * SGMC_COLUMNS, 1, out + i * SGMC_DIM, 1);
        __asm__("");   /* vectors with such strides would take long to compile, and gain little */
    }
}
#endif

#endif
