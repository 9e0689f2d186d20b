/* A regression split into a surrogate and each row's remainder, as in metropolis.py.
 * The remainders are far below float32's rounding error, so only float64 builds are of use. */
#ifndef SGMC_REMAINDERS_H
#define SGMC_REMAINDERS_H

#include "batches.h"
#include "glm.h"

/* Rows are drawn in batches of SGMC_ROWS, and each iteration owns this many batch numbers. */
#define SGMC_BATCHES_EACH (1 << 19)
/* The rows that are taken through each stage together, so that their cache misses overlap. */
#define SGMC_STRETCH (8 * SGMC_ROWS)
/* So many of them are fetched as soon as they are drawn. */
#define SGMC_EARLY (2 * SGMC_ROWS)

/* A stretch of a Poisson process: n points, each with its row, that row's factor, and a uniform.
 * `left` is what remains of the process's length, and `index` numbers the next batch. The uniforms
 * of the next iteration's first rows are `coming`, so that their search can be fetched ahead. */
typedef struct {
    int64_t n, index, rows[SGMC_STRETCH + 3];
    sgmc_real scale[SGMC_STRETCH + 3];
    double uniform[SGMC_STRETCH], left, coming[SGMC_EARLY];
    int64_t n_coming;
} sgmc_points;

/* Squared lengths of a move's two ends and of the move, and the move's product with its start. */
typedef struct {
    double before, after, travel, across;
} sgmc_lengths;

/* x = keep u + spread z. */
SGMC_INLINE sgmc_lengths sgmc_propose(int64_t dim, sgmc_output x, sgmc_input u, sgmc_normals z,
                                      sgmc_real keep, sgmc_real spread)
{
    sgmc_vector sum[4] = {{0}};
    sgmc_real total[4];
    for (int64_t j = 0; j < dim; j++) x[j] = sgmc_fma(keep, u[j], spread * z[j]);
    for (int64_t j = 0; j < dim; j += SGMC_WIDTH) {
        const sgmc_vector from = sgmc_load_first(u + j, dim - j), to = sgmc_load_first(x + j, dim - j);
        sum[0] += from * from, sum[1] += to * to;
        sum[2] += (to - from) * (to - from), sum[3] += from * (to - from);
    }
    sgmc_sum_four(total, sum);
    return (sgmc_lengths){total[0], total[1], total[2], total[3]};
}

/* The prior's log density and the log likelihood's expansion. Overwrites `spare`, a vector. */
static double sgmc_glm_surrogate(const sgmc_glm *glm, void *scratch, const sgmc_real *x,
                                 sgmc_real *spare)
{
    sgmc_glm_work *w = sgmc_glm_workspace(glm, scratch);
    const int64_t n_beta = glm->predictors * glm->X.columns, dim = n_beta + glm->has_scale;
    w->scores.wants_value = 1;
    double value = sgmc_add_prior(&glm->prior, w, x, n_beta, spare);
    if (glm->has_scale) {
        const sgmc_real scale = (sgmc_real)exp(x[n_beta]);
        value += sgmc_add_prior(&glm->scale_prior, w, &scale, 1, spare) + x[n_beta];
    }
    for (int64_t j = 0; j < dim; j++) w->difference[j] = x[j] - glm->expansion.centre[j], spare[j] = 0;
    sgmc_add_linear(&glm->expansion.hessian, spare, w->difference, 1, w->inner);
    for (int64_t j = 0; j < dim; j++)
        value += (glm->expansion.gradient[j] + spare[j] / 2) * w->difference[j];
    return value;
}

/* Name the move that sgmc_glm_changes measures: the centre, and each end's distance from it. The
 * log of any scale follows the coefficients. */
static void sgmc_glm_set_move(const sgmc_glm *glm, void *scratch, const sgmc_real *from,
                              const sgmc_real *to)
{
    sgmc_glm_work *w = sgmc_glm_workspace(glm, scratch);
    const int64_t width = glm->X.columns + glm->has_scale;
    for (int64_t k = 0; k < glm->predictors; k++)
        for (int64_t j = 0; j < w->padded; j += SGMC_WIDTH) {
            const int64_t at = k * w->padded + j, own = k * width + j;
            const sgmc_vector centre = sgmc_load_first(glm->expansion.centre + own, width - j);
            sgmc_store(w->beta + at, centre);
            sgmc_store(w->move + at, sgmc_load_first(from + own, width - j) - centre);
            sgmc_store(w->difference + at, sgmc_load_first(to + own, width - j) - centre);
        }
}

/* eta[p][at + r] = X[rows[r]] . points[p], from one read of four dense rows. */
SGMC_INLINE void sgmc_predict_three(const sgmc_design *X, const int64_t *rows,
                                    const sgmc_real *const points[3], sgmc_real *const eta[3], int64_t at)
{
    const int64_t columns = X->columns, last = (columns - 1) / SGMC_WIDTH * SGMC_WIDTH;
    const sgmc_real *row[4];
    sgmc_vector sum[3][4];
    for (int r = 0; r < 4; r++) {
        row[r] = X->values + rows[r] * columns;
        const sgmc_vector tail = sgmc_load_first(row[r] + last, columns - last);
        for (int p = 0; p < 3; p++) sum[p][r] = tail * sgmc_load(points[p] + last);
    }
    for (int64_t j = 0; j < last; j += SGMC_WIDTH)
        for (int r = 0; r < 4; r++)
            for (int p = 0; p < 3; p++)
                sum[p][r] = sgmc_vector_fma(sgmc_load(row[r] + j), sgmc_load(points[p] + j), sum[p][r]);
    for (int p = 0; p < 3; p++) sgmc_sum_four(eta[p] + at, sum[p]);
}

/* Linear predictor k of n rows at the centre, and its distance from there at each end. The first
 * rows have been `fetched` already. */
SGMC_INLINE void sgmc_predict_move(const sgmc_glm *glm, const sgmc_glm_work *w, int64_t k,
                                   const int64_t *rows, int64_t n, int64_t fetched,
                                   sgmc_real *const eta[3])
{
    const int64_t own = k * w->padded;
    const sgmc_real *const points[] = {w->beta + own, w->move + own, w->difference + own};
    for (int64_t i = 0; i < n; i += 4) {
        for (; fetched < sgmc_min(i + 32, n); fetched++) sgmc_prefetch_row(&glm->X, rows[fetched]);
        if (!glm->X.indptr)
            sgmc_predict_three(&glm->X, rows + i, points, eta, i);
        else
            for (int p = 0; p < 3; p++) sgmc_predict(&glm->X, rows + i, 4, points[p], eta[p] + i, NULL);
    }
}

/* `s` is to the log of any scale as (eta, from, to) are to the linear predictor. */
SGMC_INLINE void sgmc_remainder_changes(const int family, int64_t n, sgmc_input y, sgmc_input eta,
                                        sgmc_input from, sgmc_input to, const sgmc_real s[3],
                                        sgmc_real df, sgmc_output change)
{
    const sgmc_shape centre = sgmc_shape_at(s[0], df);
    const sgmc_shape start = sgmc_shape_at(s[0] + s[1], df), end = sgmc_shape_at(s[0] + s[2], df);
    for (int64_t i = 0; i < n; i++) {
        const sgmc_terms anchor = sgmc_family(family, y[i], eta[i], centre);
        change[i] = sgmc_family(family, y[i], eta[i] + from[i], start).value
            - sgmc_family(family, y[i], eta[i] + to[i], end).value
            + (to[i] - from[i]) * (anchor.eta + anchor.eta_eta * (to[i] + from[i]) / 2);
        if (sgmc_family_has(family, SGMC_HAS_SCALE))
            change[i] += (s[2] - s[1]) * (anchor.s + anchor.s_s * (s[2] + s[1]) / 2)
                + anchor.eta_s * (to[i] * s[2] - from[i] * s[1]);
    }
}

/* For a family with one linear predictor. */
static void sgmc_family_changes(const sgmc_glm *glm, const sgmc_glm_work *w, const int64_t *rows,
                                int64_t n, sgmc_real *change)
{
    const int needs_y = !sgmc_family_has(glm->family, SGMC_LINEAR_IN_Y);
    const int64_t last = glm->X.columns;
    sgmc_real y[SGMC_STRETCH], eta[SGMC_STRETCH], from[SGMC_STRETCH], to[SGMC_STRETCH], s[3] = {0};
    if (glm->has_scale) s[0] = w->beta[last], s[1] = w->move[last], s[2] = w->difference[last];
    sgmc_predict_move(glm, w, 0, rows, n, SGMC_EARLY, (sgmc_real *const[]){eta, from, to});
    for (int64_t i = 0; i < n && glm->offset; i++) eta[i] += glm->offset[rows[i]];
    /* The expansion takes out a y that enters only a linear term. */
    for (int64_t i = 0; i < n; i++) y[i] = needs_y ? glm->y[rows[i]] : 0;
#define SGMC_CHANGES_CASE(code, function, traits) \
    case code: sgmc_remainder_changes(code, n, y, eta, from, to, s, glm->df, change); break;
    switch (glm->family) {
        SGMC_EACH_FAMILY(SGMC_CHANGES_CASE)
    }
}

/* For up to SGMC_ROWS rows. What the expansion takes from the log of the sum of exponentials is the
 * mean of the logits' move and half its variance, under the probabilities at the centre. */
static void sgmc_softmax_changes(const sgmc_glm *glm, const sgmc_glm_work *w, const int64_t *rows,
                                 int64_t n, sgmc_output change)
{
    sgmc_real *const eta = w->scores.eta, *const from = w->scores.move, *const to = w->scores.score;
    const int64_t end = glm->predictors * SGMC_ROWS;
    sgmc_real top[SGMC_ROWS] = {0}, total[SGMC_ROWS], before[SGMC_ROWS], after[SGMC_ROWS];
    sgmc_real gap[SGMC_ROWS] = {0}, middle[SGMC_ROWS] = {0}, product[SGMC_ROWS] = {0};
    for (int64_t k = 0; k < end; k += SGMC_ROWS) {
        sgmc_real *const own[] = {eta + k, from + k, to + k};
        sgmc_predict_move(glm, w, k / SGMC_ROWS, rows, n, k ? n : 0, own);
        for (int64_t i = 0; i < n; i++) top[i] = eta[k + i] < top[i] ? top[i] : eta[k + i];
    }
    for (int64_t i = 0; i < n; i++) total[i] = sgmc_exp(-top[i]);
    for (int64_t k = 0; k < end; k += SGMC_ROWS)
        for (int64_t i = 0; i < n; i++) {
            const sgmc_real odds = sgmc_exp(eta[k + i] - top[i]);
            const sgmc_real move = to[k + i] - from[k + i], half = (to[k + i] + from[k + i]) / 2;
            total[i] += odds, gap[i] += odds * move, middle[i] += odds * half;
            product[i] += odds * move * half;
            from[k + i] += eta[k + i], to[k + i] += eta[k + i];
        }
    sgmc_softmax(from, glm->predictors, n, before);
    sgmc_softmax(to, glm->predictors, n, after);
    for (int64_t i = 0; i < n; i++)
        change[i] = after[i] - before[i] - (product[i] + gap[i] * (1 - middle[i] / total[i])) / total[i];
}

/* D_i for n rows, which `rows` pads to a multiple of 8. */
static void sgmc_glm_changes(const sgmc_glm *glm, const sgmc_glm_work *w, const int64_t *rows,
                             int64_t n, sgmc_real *change)
{
    n = sgmc_padded_rows(n);
    if (glm->family == SGMC_SOFTMAX)
        for (int64_t at = 0; at < n; at += SGMC_ROWS)
            sgmc_softmax_changes(glm, w, rows + at, sgmc_min(n - at, SGMC_ROWS), change + at);
    else if (n)
        sgmc_family_changes(glm, w, rows, n, change);
    for (int64_t i = 0; i < n && glm->weights; i++) change[i] *= glm->weights[rows[i]];
}

/* Take a batch's gaps from what is `left` of a Poisson process, and write each point's uniform.
 * Returns the number of points that fit. */
SGMC_INLINE int64_t sgmc_count_points(uint64_t key, uint32_t chain, int64_t index, double *left,
                                      double *uniform)
{
    sgmc_blocks blocks;
    double gap[SGMC_ROWS], rest = *left;
    sgmc_draw_along(&blocks, SGMC_ROWS, key, SGMC_STREAM_NOISE, chain, index * SGMC_ROWS);
    for (int i = 0; i < SGMC_ROWS; i++) {
        gap[i] = -sgmc_log64(sgmc_uniform(blocks.word[0][i]));
        uniform[i] = sgmc_uniform(blocks.word[1][i]);
    }
    int64_t n = 0;
    while (n < SGMC_ROWS && gap[n] < rest) rest -= gap[n++];
    *left = rest;
    return n;
}

SGMC_APART void sgmc_draw_stretch(const sgmc_glm *glm, const sgmc_batches *batches,
                                  sgmc_row_window *window, uint64_t key, uint32_t chain,
                                  sgmc_points *points)
{
    const int64_t index = points->index;
    int64_t n = 0;
    for (int64_t at = 0; n == at && at < SGMC_STRETCH; at += SGMC_ROWS)
        n += sgmc_count_points(key, chain, index + at / SGMC_ROWS, &points->left, points->uniform + at);
    if (batches->sums)
        sgmc_fill_by_sums(batches, key, chain, index, n, points->rows, points->scale);
    else
        for (int64_t at = 0; at < n; at += SGMC_ROWS)
            sgmc_fill_batch(batches, window, key, chain, index + at / SGMC_ROWS, points->rows + at,
                            points->scale + at);
    for (int64_t i = 0; i < sgmc_min(n, SGMC_EARLY); i++) sgmc_prefetch_row(&glm->X, points->rows[i]);
    for (int64_t i = n; i % 8; i++) points->rows[i] = 0;
    points->n = n, points->index += n / SGMC_ROWS;
}

/* Begin an iteration's Poisson process. Its first rows arrive while the caller does other work. */
static void sgmc_begin_points(const sgmc_glm *glm, const sgmc_batches *batches,
                              sgmc_row_window *window, uint64_t key, uint32_t chain,
                              int64_t iteration, double expected, sgmc_points *points)
{
    points->index = iteration * SGMC_BATCHES_EACH, points->left = expected;
    sgmc_draw_stretch(glm, batches, window, key, chain, points);
    /* The next iteration is likely to draw about as many. */
    const int64_t n = points->n_coming = batches->sums ? sgmc_min((int64_t)expected + 8, SGMC_EARLY) : 0;
    sgmc_row_uniforms(key, chain, (iteration + 1) * SGMC_BATCHES_EACH * (SGMC_ROWS / 2), n, points->coming);
    for (int64_t i = 0; i < n; i++) __builtin_prefetch(sgmc_guide_entry(batches, points->coming[i]));
}

/* What the rows of that process add to the log of the acceptance ratio. */
static double sgmc_drawn_log_ratio(const sgmc_glm *glm, void *scratch, const sgmc_batches *batches,
                                   sgmc_row_window *window, uint64_t key, uint32_t chain,
                                   double expected, sgmc_points *points, double *rows_read)
{
    sgmc_real change[SGMC_STRETCH];
    double factor[SGMC_STRETCH], total = 0;
    for (;;) {
        const int64_t n = points->n;
        sgmc_glm_changes(glm, scratch, points->rows, n, change);
        for (int64_t i = 0; i < n; i++) {
            const double bound = expected / (points->scale[i] * SGMC_ROWS);
            const double capped = change[i] < bound ? change[i] : bound;
            const double clipped = capped > -bound ? capped : -bound;
            const double rate = bound + (clipped < 0 ? clipped : 0);
            factor[i] = points->uniform[i] * bound < rate ? 1 - clipped / rate : 1;
        }
        for (int64_t at = 0; at < n; at += SGMC_ROWS) {
            double product = 1;
            for (int64_t i = at; i < sgmc_min(at + SGMC_ROWS, n); i++) product *= factor[i];
            total += log(product);
        }
        *rows_read += n;
        if (n < SGMC_STRETCH) break;
        sgmc_draw_stretch(glm, batches, window, key, chain, points);
    }
    for (int64_t i = 0; i < points->n_coming; i++)
        sgmc_prefetch_sums(batches, *sgmc_guide_entry(batches, points->coming[i]));
    return total;
}

#endif
