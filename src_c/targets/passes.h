/* Sums over a block of consecutive dense rows, for the full passes that set a regression up. */
#ifndef SGMC_PASSES_H
#define SGMC_PASSES_H

#include "design.h"
#include "families.h"

/* The products below work on tiles of four rows by up to this many vectors, whose sums fill half of
 * the registers. */
#define SGMC_MOST_VECTORS (SGMC_VECTOR_BYTES == 64 ? 4 : 2)
#define SGMC_PANEL (SGMC_MOST_VECTORS * SGMC_WIDTH)
/* Rows that go through every stage together, and stay in the nearest cache meanwhile. */
#define SGMC_STAGED 32

typedef sgmc_vector sgmc_tile[4][SGMC_MOST_VECTORS];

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

/* sum[r] += the sum over first <= k < end of left[r][k * stride] * right[k * side], in so many
 * vectors. Each step also fetches the four values from coming[4 * k]. */
SGMC_INLINE void sgmc_tile_product(sgmc_tile sum, const int vectors, const sgmc_real *const left[4],
                                   int64_t stride, const sgmc_real *right, int64_t side,
                                   int64_t first, int64_t end, const sgmc_real *coming)
{
    for (int64_t k = first; k < end; k++) {
        __builtin_prefetch(coming + 4 * k);
        for (int r = 0; r < 4; r++) {
            const sgmc_vector factor = sgmc_splat(left[r][k * stride]);
            for (int v = 0; v < vectors; v++)
                sum[r][v] = sgmc_vector_fma(factor, sgmc_load(right + k * side + v * SGMC_WIDTH), sum[r][v]);
        }
    }
}

/* For n <= SGMC_STAGED rows, add X' diag(weights) X to the lower triangle of `gram`. That and the
 * spare rows of `scaled` are padded to whole vectors, and `gram` has three rows more. */
SGMC_APART void sgmc_add_gram(const sgmc_real *X, int64_t n, int64_t columns, sgmc_input weights,
                              sgmc_output scaled, sgmc_output gram)
{
    const int64_t side = sgmc_round_up(columns, SGMC_WIDTH), last = side - SGMC_WIDTH;
    for (int64_t i = 0; i < n; i++) {
        const sgmc_real *x = X + i * columns;
        const sgmc_vector weight = sgmc_splat(weights[i]);
        for (int64_t j = 0; j < last; j += SGMC_WIDTH)
            sgmc_store(scaled + i * side + j, sgmc_load(x + j) * weight);
        sgmc_store(scaled + i * side + last, sgmc_load_first(x + last, columns - last) * weight);
    }
    for (int64_t j = 0; j < columns; j += 4) {
        const sgmc_real *left[4], *coming = X + SGMC_STAGED * (columns + j);
        for (int r = 0; r < 4; r++) left[r] = X + sgmc_min(j + r, columns - 1);
        const int64_t end = sgmc_min(sgmc_round_up(j + 4, SGMC_WIDTH), side);
        int64_t k = 0;
        SGMC_UNROLL
        for (int vectors = SGMC_MOST_VECTORS; vectors; vectors--)
            for (; k + vectors * SGMC_WIDTH <= end; k += vectors * SGMC_WIDTH) {
                sgmc_tile sum = {{{0}}};
                sgmc_tile_product(sum, vectors, left, columns, scaled + k, side, 0, n, coming);
                for (int r = 0; r < 4; r++)
                    for (int v = 0; v < vectors; v++) {
                        sgmc_real *to = gram + (j + r) * side + k + v * SGMC_WIDTH;
                        sgmc_store(to, sgmc_load(to) + sum[r][v]);
                    }
            }
    }
}

/* eta[i] = X[first + i] . beta for n <= SGMC_STAGED rows, of which the last is repeated up to a
 * multiple of 8. It lists them in `rows`, and for each it fetches `share` values of a later group. */
SGMC_INLINE void sgmc_predict_group(const sgmc_design *X, int64_t first, int64_t n, sgmc_input beta,
                                    int64_t *rows, sgmc_output eta, int64_t share)
{
    const sgmc_real *coming = X->values + (first + 2 * SGMC_STAGED) * X->columns;
    for (int64_t i = 0; i < SGMC_STAGED; i++) rows[i] = first + sgmc_min(i, n - 1);
    for (int64_t i = 0; i < n; i += 8) {
        sgmc_prefetch_span(coming + i * share, 8 * share);
        sgmc_predict(X, rows + i, 8, beta, eta + i, NULL);
    }
}

/* eta[i] = X[i] . beta, and norms[i] = |X[i] lower|^2 for a lower triangle whose rows are padded
 * with zeros to whole panels. Either of `beta` and `lower` may be NULL. The results have room for a
 * multiple of 8. */
static void sgmc_project(const sgmc_design *X, const sgmc_real *beta, const sgmc_real *lower,
                         sgmc_real *eta, sgmc_real *norms)
{
    const int64_t columns = X->columns, side = sgmc_round_up(columns, SGMC_PANEL);
    int64_t rows[SGMC_STAGED];
    for (int64_t first = 0; first < X->n_rows; first += SGMC_STAGED) {
        const int64_t n = sgmc_min(X->n_rows - first, SGMC_STAGED);
        if (beta) sgmc_predict_group(X, first, n, beta, rows, eta + first, lower ? 0 : columns);
        for (int64_t i = first; lower && i < first + n; i += 4) {
            const sgmc_real *left[4], *coming = X->values + (i + 2 * SGMC_STAGED) * columns;
            sgmc_vector squares[4] = {{0}};
            for (int r = 0; r < 4; r++) left[r] = X->values + sgmc_min(i + r, X->n_rows - 1) * columns;
            for (int64_t j = 0; j < columns; j += SGMC_PANEL) {
                sgmc_tile sum = {{{0}}};
                /* Each vector joins in where its part of the triangle begins. */
                SGMC_UNROLL
                for (int vectors = 1; vectors <= SGMC_MOST_VECTORS; vectors++) {
                    const int64_t k = j + (vectors - 1) * SGMC_WIDTH;
                    const int64_t end = vectors < SGMC_MOST_VECTORS ? sgmc_min(k + SGMC_WIDTH, columns) : columns;
                    sgmc_tile_product(sum, vectors, left, 1, lower + j, side, k, end, coming);
                }
                for (int r = 0; r < 4; r++)
                    for (int v = 0; v < SGMC_MOST_VECTORS; v++)
                        squares[r] = sgmc_vector_fma(sum[r][v], sum[r][v], squares[r]);
            }
            sgmc_sum_four(norms + i, squares);
        }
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
SGMC_APART void sgmc_row_terms(int family, int64_t n, sgmc_input y, sgmc_input eta,
                               sgmc_shape shape, sgmc_output value, sgmc_output scores,
                               sgmc_output curvature)
{
    switch (family) {
        SGMC_EACH_FAMILY(SGMC_TERMS_CASE)
    }
}

/* What sgmc_expand_rows adds up. The vectors are padded, and `gram` and `scaled` are as
 * sgmc_add_gram takes them. Curvatures are of the negative log likelihood. */
typedef struct {
    double value, by_s, s_s;
    sgmc_real *by_beta, *beta_s;
    sgmc_real *gram, *scaled;   /* NULL if no curvature is wanted */
} sgmc_row_sums;

/* The log likelihood and its derivatives, from one read of the rows. */
static void sgmc_expand_rows(const sgmc_design *X, const sgmc_real *y, const sgmc_real *offset,
                             const sgmc_real *weights, int family, const sgmc_real *beta,
                             sgmc_shape shape, sgmc_row_sums *sums)
{
    enum { VALUE, BY_ETA, BY_S, ETA_ETA, ETA_S, UNUSED, S_S, TERMS };
    const int has_scale = sgmc_family_has(family, SGMC_HAS_SCALE);
    /* Without the products of the Hessian, the two others share the fetching of the next rows. */
    const int64_t columns = X->columns, share = sums->gram ? 0 : (columns + 1) / 2;
    int64_t rows[SGMC_STAGED];
    sgmc_real eta[SGMC_STAGED] = {0}, response[SGMC_STAGED] = {0}, weight[SGMC_STAGED];
    sgmc_real term[TERMS * SGMC_STAGED] = {0}, total[3][SGMC_STAGED] = {{0}};
#define SGMC_TERM(name) (term + name * SGMC_STAGED)
    for (int64_t first = 0; first < X->n_rows; first += SGMC_STAGED) {
        const int64_t n = sgmc_min(X->n_rows - first, SGMC_STAGED);
        const sgmc_real *coming = X->values + (first + 2 * SGMC_STAGED) * columns + SGMC_STAGED * share;
        sgmc_predict_group(X, first, n, beta, rows, eta, share);
        for (int64_t i = 0; i < n && offset; i++) eta[i] += offset[first + i];
        /* The last group is filled up with rows of no weight. */
        for (int64_t i = 0; i < n; i++) response[i] = y[first + i], weight[i] = weights ? weights[first + i] : 1;
        for (int64_t i = n; i < SGMC_STAGED; i++) eta[i] = eta[0], response[i] = response[0], weight[i] = 0;
        sgmc_row_terms(family, SGMC_STAGED, response, eta, shape, SGMC_TERM(VALUE), SGMC_TERM(BY_ETA),
                       SGMC_TERM(ETA_ETA));
        for (int i = 0; i < SGMC_STAGED; i++) {
            total[0][i] += weight[i] * SGMC_TERM(VALUE)[i];
            SGMC_TERM(BY_ETA)[i] *= weight[i];
            SGMC_TERM(ETA_ETA)[i] *= -weight[i];
        }
        for (int i = 0; i < SGMC_STAGED && has_scale; i++) {
            total[1][i] += weight[i] * SGMC_TERM(BY_S)[i];
            total[2][i] -= weight[i] * SGMC_TERM(S_S)[i];
            SGMC_TERM(ETA_S)[i] *= -weight[i];
        }
        for (int64_t i = 0; i < n; i += 8) {
            sgmc_prefetch_span(coming + i * share, 8 * share);
            sgmc_accumulate(X, rows + i, 8, SGMC_TERM(BY_ETA) + i, sums->by_beta, NULL);
        }
        if (!sums->gram) continue;
        if (has_scale) sgmc_accumulate(X, rows, SGMC_STAGED, SGMC_TERM(ETA_S), sums->beta_s, NULL);
        sgmc_add_gram(X->values + first * columns, n, columns, SGMC_TERM(ETA_ETA), sums->scaled, sums->gram);
    }
    for (int i = 0; i < SGMC_STAGED; i++)
        sums->value += total[0][i], sums->by_s += total[1][i], sums->s_s += total[2][i];
}

#endif
