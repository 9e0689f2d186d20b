/* Sums over a block of consecutive dense rows, for the full passes that set a regression up. */
#ifndef SGMC_PASSES_H
#define SGMC_PASSES_H

#include "families.h"
#include "vector.h"

/* The products below work on tiles of four by SGMC_PANEL, which keep eight registers of sums. */
#define SGMC_PANEL (2 * SGMC_WIDTH)
/* Rows that are packed at a time. At 32 columns, both copies stay in the nearest cache. */
#define SGMC_PACKED 32

/* The hardware's own prefetching stops at each page, and waits while a tile is being worked on. */
SGMC_INLINE void sgmc_prefetch_span(const sgmc_real *from, int64_t count)
{
    for (int64_t at = 0; at < count; at += 64 / sizeof *from) __builtin_prefetch(from + at);
}

/* Update each column's range, and its sum and sum of squares about `origin`. A row of weight 0
 * has no say in the range, but still passes on a value that is not finite. */
SGMC_INLINE void sgmc_summarise_rows(const int rows, sgmc_input x, int64_t columns,
                                     const double *weights, const double *__restrict origin,
                                     double *__restrict low, double *__restrict high,
                                     double *__restrict total, double *__restrict squares)
{
    for (int64_t j = 0; j < columns; j++) {
        double least = low[j], most = high[j], sum = 0, square = 0;
        for (int r = 0; r < rows; r++) {
            const double value = x[r * columns + j], gap = value - origin[j];
            const double weight = weights ? weights[r] : 1, seen = weight > 0 ? value : origin[j];
            least = least < seen ? least : seen;
            most = most > seen ? most : seen;
            sum += weight * gap;
            square = sgmc_fma64(weight * gap, gap, square);
        }
        low[j] = least, high[j] = most, total[j] += sum, squares[j] += square;
    }
}

/* `sums` has five rows, in the order of the last arguments above. `weights` may be NULL. */
static void sgmc_summarise(const sgmc_real *X, int64_t n, int64_t columns, const double *weights,
                           double *sums)
{
    double *low = sums + columns, *high = low + columns, *total = high + columns;
    int64_t i = 0;
    for (; !weights && i + 4 <= n; i += 4) {
        sgmc_prefetch_span(X + i * columns + 512, sgmc_min(4 * columns, 512));
        sgmc_summarise_rows(4, X + i * columns, columns, NULL, sums, low, high, total,
                            total + columns);
    }
    for (; i < n; i++) {
        const double weight = weights ? weights[i] : 1;
        sgmc_summarise_rows(1, X + i * columns, columns, &weight, sums, low, high, total,
                            total + columns);
    }
}

/* sum[r] += the sum over k < count of left[r][k * stride] * right[k], a panel that is `width`
 * from one row to the next. */
SGMC_INLINE void sgmc_tile_product(sgmc_vector sum[4][2], const sgmc_real *const left[4],
                                   int64_t stride, const sgmc_real *right, int64_t width,
                                   int64_t count)
{
    for (int64_t k = 0; k < count; k++, right += width) {
        const sgmc_vector a = sgmc_load(right), b = sgmc_load(right + SGMC_WIDTH);
        for (int r = 0; r < 4; r++) {
            const sgmc_vector factor = sgmc_splat(left[r][k * stride]);
            sum[r][0] = sgmc_vector_fma(factor, a, sum[r][0]);
            sum[r][1] = sgmc_vector_fma(factor, b, sum[r][1]);
        }
    }
}

/* Add X' diag(weights) X to the lower triangle of `gram`, whose side is `columns` rounded up to
 * a panel. `packed` is zeroed space for 2 SGMC_PACKED rows of that length. */
static void sgmc_add_gram(const sgmc_real *X, int64_t n, int64_t columns, const sgmc_real *weights,
                          sgmc_real *packed, sgmc_real *gram)
{
    const int64_t side = sgmc_round_up(columns, SGMC_PANEL), whole = columns / SGMC_WIDTH * SGMC_WIDTH;
    sgmc_real *scaled = packed + SGMC_PACKED * side;
    for (int64_t first = 0; first < n; first += SGMC_PACKED) {
        const int64_t count = sgmc_min(n - first, SGMC_PACKED);
        for (int64_t i = 0; i < count; i++) {
            const sgmc_real *x = X + (first + i) * columns;
            const sgmc_vector weight = sgmc_splat(weights[first + i]);
            for (int64_t j = 0; j < columns; j += SGMC_WIDTH) {
                sgmc_vector v = j < whole ? sgmc_load(x + j) : sgmc_load_first(x + j, columns - j);
                sgmc_store(packed + i * side + j, v);
                sgmc_store(scaled + i * side + j, v * weight);
            }
        }
        for (int64_t j = 0; j < columns; j += 4) {
            const sgmc_real *const left[] = {packed + j, packed + j + 1, packed + j + 2,
                                             packed + j + 3};
            sgmc_prefetch_span(X + (first + count) * columns + j * SGMC_PACKED, 4 * SGMC_PACKED);
            for (int64_t k = 0; k < j + 4; k += SGMC_PANEL) {
                sgmc_vector sum[4][2] = {{{0}}};
                sgmc_tile_product(sum, left, side, scaled + k, side, count);
                for (int r = 0; r < 4; r++)
                    for (int half = 0; half < 2; half++) {
                        sgmc_real *to = gram + (j + r) * side + k + half * SGMC_WIDTH;
                        sgmc_store(to, sgmc_load(to) + sum[r][half]);
                    }
            }
        }
    }
}

/* out[i] = |X[i] lower|^2, for a lower triangle whose rows are padded with zeros to a whole
 * panel. `out` has room for a multiple of four. */
static void sgmc_squared_norms(const sgmc_real *X, int64_t n, int64_t columns,
                               const sgmc_real *lower, sgmc_real *out)
{
    const int64_t side = sgmc_round_up(columns, SGMC_PANEL);
    for (int64_t i = 0; i < n; i += 4) {
        sgmc_vector squares[4] = {{0}};
        for (int64_t k = 0; k < columns; k += SGMC_PANEL) {
            const sgmc_real *left[4];
            sgmc_vector sum[4][2] = {{{0}}};
            for (int r = 0; r < 4; r++) left[r] = X + sgmc_min(i + r, n - 1) * columns + k;
            sgmc_prefetch_span(X + (i + 16) * columns + 4 * k, 4 * SGMC_PANEL);
            sgmc_tile_product(sum, left, 1, lower + k * side + k, side, columns - k);
            for (int r = 0; r < 4; r++)
                for (int half = 0; half < 2; half++)
                    squares[r] = sgmc_vector_fma(sum[r][half], sum[r][half], squares[r]);
        }
        sgmc_sum_four(out + i, squares);
    }
}

/* A row's terms. A symmetric family is mirrored so that a row which is fitted almost perfectly keeps
 * the digits of its small score, by which separated data are known. */
SGMC_INLINE sgmc_terms sgmc_row_term(const int family, sgmc_real y, sgmc_real eta, sgmc_shape shape)
{
    if (!sgmc_family_has(family, SGMC_SYMMETRIC)) return sgmc_family(family, y, eta, shape);
    const sgmc_real sign = 1 - 2 * y;
    sgmc_terms t = sgmc_family(family, 0, sign * eta, shape);
    t.eta *= sign;
    return t;
}

SGMC_INLINE void sgmc_terms_of(const int family, int64_t n, sgmc_input y, sgmc_input eta,
                               sgmc_shape shape, const int scores_only, sgmc_output by_eta,
                               sgmc_output by_s, sgmc_output value, sgmc_output eta_eta,
                               sgmc_output eta_s, sgmc_output s_s)
{
    const int has_scale = sgmc_family_has(family, SGMC_HAS_SCALE);
    for (int64_t i = 0; i < n; i++) {
        const sgmc_terms t = sgmc_row_term(family, y[i], eta[i], shape);
        by_eta[i] = t.eta;
        if (has_scale) by_s[i] = t.s;
        if (scores_only) continue;
        value[i] = t.value, eta_eta[i] = t.eta_eta;
        if (has_scale) eta_s[i] = t.eta_s, s_s[i] = t.s_s;
    }
}

#define SGMC_TERMS_CASE(family, function, traits)                                               \
    case family:                                                                                \
        if (value)                                                                              \
            sgmc_terms_of(family, n, y, eta, shape, 0, scores, scores + n, value, curvature,    \
                          curvature + n, curvature + 3 * n);                                    \
        else                                                                                    \
            sgmc_terms_of(family, n, y, eta, shape, 1, scores, scores + n, NULL, NULL, NULL,    \
                          NULL);                                                                \
        break;

/* Shaped as in families.py, but for the curvature below the diagonal. With no `value`, only the
 * scores are written. */
static void sgmc_row_terms(int family, int64_t n, sgmc_input y, sgmc_input eta, sgmc_real s,
                           sgmc_real df, sgmc_output value, sgmc_output scores,
                           sgmc_output curvature)
{
    const sgmc_shape shape = sgmc_shape_at(s, df);
    switch (family) {
        SGMC_EACH_FAMILY(SGMC_TERMS_CASE)
    }
}

#endif
