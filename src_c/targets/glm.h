/* The gradient kernel of every regression family, for one chain. It takes the rows a block at a
 * time, so each row leaves memory once for both its linear predictor and its gradient. */
#ifndef SGMC_GLM_H
#define SGMC_GLM_H

#include "regression.h"

/* The most chains that share a tile, in glm_lanes.h. */
#define SGMC_GLM_LANES 4

/* One gradient in the making. All that takes it is inlined, so what is known of it stays known. */
typedef struct {
    const sgmc_glm *glm;
    sgmc_glm_work *w;
    sgmc_design X;
    int64_t predictors, padded;
    int64_t flushed;   /* the row of the last flush */
    int large;
    /* Narrow data is dense, with one predictor and rows that fit a register. These then take the
     * place of the workspace's beta, move and partial. */
    int narrow;
    sgmc_vector beta, move, partial;
} sgmc_pass;

/* Look up the responses and weights of n rows, and for narrow ones their linear predictors. */
SGMC_INLINE void sgmc_glm_gather(sgmc_pass *pass, const int64_t *rows, const sgmc_real *row_scale,
                                 int64_t n, int64_t padded)
{
    const sgmc_glm *glm = pass->glm;
    sgmc_scores *b = &pass->w->scores;
    const sgmc_real *y = glm->y;
    const uint8_t *small_y = pass->large ? glm->small_y : NULL;
    sgmc_real *eta = b->eta;
    for (int64_t i = 0; i < padded; i += SGMC_WIDTH) {
        sgmc_vector responses = {0};
        for (int r = 0; r < SGMC_WIDTH && (r < 8 || i + 8 < padded); r++)
            responses[r] = small_y ? small_y[rows[i + r]] : y[rows[i + r]];
        sgmc_store(b->y + i, responses);
    }
    for (int64_t i = 0; i < padded && pass->narrow; i += 8)
        sgmc_keep_eight(&pass->X, rows + i, pass->beta, pass->w->kept + i, eta + i);
    b->weight = row_scale;
    if (n == padded && !glm->weights) return;
    sgmc_real *weight = pass->w->weight;
    for (int64_t i = 0; i < padded; i += SGMC_WIDTH)
        sgmc_store(weight + i, sgmc_load_first(row_scale + i, n - i));
    for (int64_t i = 0; i < n && glm->weights; i++) weight[i] *= glm->weights[rows[i]];
    b->weight = weight;
}

SGMC_INLINE void sgmc_glm_score(const sgmc_glm *glm, sgmc_scores *b, const int64_t *rows, int64_t padded)
{
    if (glm->offset)
        for (int64_t i = 0; i < padded; i++) b->eta[i] += glm->offset[rows[i]];
    sgmc_scorers[glm->family](b);
}

/* Add the terms of n rows, which `rows` pads to a multiple of 8 with rows that count for nothing. */
SGMC_INLINE void sgmc_glm_block(sgmc_pass *pass, const int64_t *rows, const sgmc_real *row_scale,
                                int64_t n, const int64_t *coming)
{
    const sgmc_glm *glm = pass->glm;
    sgmc_glm_work *w = pass->w;
    sgmc_scores *b = &w->scores;
    const int64_t padded = b->n = sgmc_padded_rows(n), wide = pass->narrow ? 0 : pass->predictors;
    sgmc_glm_gather(pass, rows, row_scale, n, padded);
    for (int64_t i = 0; i < padded && pass->narrow && b->order; i += 8)
        sgmc_predict_eight(w->kept + i, pass->move, b->move + i);
    for (int64_t k = 0, at = 0; k < wide; k++, at += pass->padded) {
        sgmc_real *eta = b->eta + k * SGMC_ROWS, *move = b->move + k * SGMC_ROWS;
        if (b->order && pass->X.indptr) {
            sgmc_predict_both(&pass->X, rows, padded, w->beta + at, w->move + at, eta, move);
            continue;
        }
        sgmc_predict(&pass->X, rows, padded, w->beta + at, eta, k ? NULL : coming);
        if (b->order) sgmc_predict(&pass->X, rows, padded, w->move + at, move, NULL);
    }
    sgmc_glm_score(glm, b, rows, padded);
    if (pass->narrow) pass->partial = sgmc_accumulate_kept(w->kept, padded, b->score, pass->partial);
    for (int64_t k = 0, at = 0; k < wide; k++, at += pass->padded)
        sgmc_accumulate(&pass->X, rows, padded, b->score + k * SGMC_ROWS, w->partial + at,
                        k ? NULL : coming);
}

/* Move the partial sums into float64, before float32 ones grow too long to be exact. The `last`
 * time, move the totals back. */
SGMC_INLINE void sgmc_glm_flush(sgmc_pass *pass, int last)
{
    sgmc_glm_work *w = pass->w;
    if (pass->narrow) sgmc_store(w->partial, pass->partial);
    for (int64_t j = 0; j < pass->predictors * pass->padded; j++) {
        const double total = w->total[j] + w->partial[j];
        w->total[j] = last ? 0 : total;
        w->partial[j] = last ? (sgmc_real)total : 0;
    }
    if (pass->narrow) pass->partial = sgmc_load(w->partial);
}

SGMC_INLINE int sgmc_glm_is_due(const sgmc_pass *pass, int64_t row)
{
    return row - pass->flushed >= 1024 + pass->predictors * pass->padded;
}

/* Start fetching what a batch's rows `from` to `end` need: all of it, or all but X. */
SGMC_INLINE void sgmc_glm_prefetch(const sgmc_glm *glm, const sgmc_design *X, const int64_t *rows,
                                   int64_t from, int64_t end, int with_X)
{
    for (int64_t i = from; i < end; i++) {
        __builtin_prefetch(glm->small_y ? (const void *)(glm->small_y + rows[i]) : glm->y + rows[i]);
        if (glm->weights) __builtin_prefetch(glm->weights + rows[i]);
        if (glm->offset) __builtin_prefetch(glm->offset + rows[i]);
        if (with_X) sgmc_prefetch_row(X, rows[i]);
    }
}

SGMC_INLINE int64_t sgmc_glm_count(const sgmc_glm *glm, const sgmc_request *request)
{
    return request->batch ? request->batch : glm->X.n_rows;
}

/* Add the request's rows from `first`, a multiple of SGMC_ROWS, to `last`. */
SGMC_INLINE void sgmc_glm_sum_rows(sgmc_pass *pass, const sgmc_request *request, int64_t first,
                                   int64_t last)
{
    const int64_t count = sgmc_glm_count(pass->glm, request);
    const int64_t bytes = pass->narrow ? 0 : sgmc_row_bytes(&pass->X);
    const int64_t block = bytes > 1024 ? 8 : bytes > 256 ? 16 : SGMC_ROWS;
    const int64_t ahead = bytes > 1024 ? block : 2 * block;
    const int prefetch = pass->large && request->batch, spread = !pass->X.indptr && !pass->narrow;
    if (prefetch) sgmc_glm_prefetch(pass->glm, &pass->X, request->rows, 0, sgmc_min(ahead, count), 1);
    for (int64_t start = first; start < last; start += block) {
        int64_t n = sgmc_min(count - start, block), own[SGMC_ROWS];
        const int64_t *rows = own, *coming = NULL;
        if (!request->batch)
            for (int64_t i = 0; i < block; i++) own[i] = sgmc_min(start + i, count - 1);
        else if (n & 7)
            for (int64_t i = 0; i < block; i++) own[i] = request->rows[start + (i < n ? i : 0)];
        else
            rows = request->rows + start;
        if (prefetch) {
            const int64_t next = start + ahead, end = sgmc_min(next + block, count);
            /* A CSR row cannot be fetched until its place has come, so that goes a block earlier. */
            const int is_csr = pass->X.indptr && !pass->X.coded.records;
            for (int64_t i = end; is_csr && i < sgmc_min(end + block, count); i++)
                __builtin_prefetch(pass->X.indptr + request->rows[i]);
            if (spread && end == next + block) coming = request->rows + next;
            sgmc_glm_prefetch(pass->glm, &pass->X, request->rows, next, end, !coming);
        }
        const sgmc_real *row_scale = request->batch ? request->row_scale + start : pass->w->ones;
        /* A known length unrolls the loops. */
        if (pass->narrow && n == SGMC_ROWS)
            sgmc_glm_block(pass, rows, row_scale, SGMC_ROWS, NULL);
        else
            sgmc_glm_block(pass, rows, row_scale, n, coming);
        if (sgmc_glm_is_due(pass, start)) {
            sgmc_glm_flush(pass, 0);
            pass->flushed = start;
        }
    }
    if (pass->flushed && last == count) sgmc_glm_flush(pass, 1);
}

/* Whole vectors are read and written here and at the end, since a vector load would wait for single
 * values. What is read beyond a predictor's coefficients meets only zeros. */
SGMC_INLINE sgmc_pass sgmc_glm_begin(const sgmc_glm *glm, const sgmc_request *request, int narrow,
                                     int large)
{
    sgmc_glm_work *w = sgmc_glm_workspace(glm, request->scratch);
    sgmc_pass pass = {glm, w, glm->X, glm->predictors, w->padded, 0, large, narrow};
    if (narrow) pass.X.indptr = NULL, pass.predictors = 1, pass.padded = SGMC_WIDTH;
    sgmc_scores *b = &w->scores;
    const int64_t columns = pass.X.columns;
    b->order = request->batch ? glm->expansion.order : 0;
    b->wants_value = request->log_density != NULL;
    const sgmc_real *x = request->x, *base = b->order ? glm->expansion.centre : x;
    if (glm->has_scale) {
        b->shape = sgmc_shape_at(x[pass.predictors * columns], glm->df);
        b->centre_shape = sgmc_shape_at(base[pass.predictors * columns], glm->df);
    }
    if (narrow) {
        pass.beta = sgmc_load(base);
        pass.move = sgmc_load(x) - pass.beta;
        /* The prior goes first, so that the next step does not wait for it. */
        pass.partial = sgmc_prior_gradients(&glm->prior, x, 0);
        return pass;
    }
    for (int64_t k = 0; k < pass.predictors; k++)
        for (int64_t j = 0; j < pass.padded; j += SGMC_WIDTH) {
            const int64_t from = k * columns + j, to = k * pass.padded + j;
            sgmc_store(w->beta + to, sgmc_load(base + from));
            sgmc_store(w->move + to, sgmc_load(x + from) - sgmc_load(base + from));
            sgmc_store(w->partial + to, (sgmc_vector){0});
        }
    return pass;
}

/* Set the gradient in the coefficients, but for the prior's coupling. */
SGMC_INLINE void sgmc_glm_end(const sgmc_pass *pass, const sgmc_request *request)
{
    const int64_t columns = pass->X.columns;
    if (pass->narrow) {
        sgmc_store(request->gradient, pass->partial);
        return;
    }
    for (int64_t k = 0, at = 0; k < pass->predictors; k++, at += pass->padded)
        for (int64_t j = 0; j < columns; j += SGMC_WIDTH)
            sgmc_store(request->gradient + k * columns + j, sgmc_load(pass->w->partial + at + j));
    sgmc_add_independent_prior(&pass->glm->prior, request->x, pass->predictors * columns,
                               request->gradient);
}

/* Add the gradient of the full-data expansion, in each lane of a tile. A lane's workspace has its
 * shapes. `difference` and `inner` are scratch, as large as x. */
SGMC_INLINE void sgmc_add_expansion(const sgmc_glm *glm, sgmc_glm_work *const *w, sgmc_input x,
                                    sgmc_real *gradient, sgmc_real *difference, sgmc_real *inner,
                                    int64_t lanes)
{
    const sgmc_expansion *expansion = &glm->expansion;
    const int64_t n_beta = glm->predictors * glm->X.columns, last = n_beta * lanes;
    for (int64_t j = 0; j < n_beta; j++) {
        const sgmc_real centre = expansion->centre[j], whole = expansion->gradient[j];
        for (int64_t i = j * lanes; i < (j + 1) * lanes; i++)
            difference[i] = x[i] - centre, gradient[i] += whole;
    }
    sgmc_scale_move s[SGMC_GLM_LANES];
    sgmc_real rest[SGMC_GLM_LANES];
    const int64_t scales = glm->has_scale ? lanes : 0;
    for (int64_t l = 0; l < scales; l++) {
        const sgmc_scores *b = &w[l]->scores;
        s[l] = sgmc_scale_move_of(glm->family, b->order, b->shape, b->centre_shape);
        difference[last + l] = s[l].move, rest[l] = gradient[last + l], gradient[last + l] = 0;
    }
    sgmc_add_linear(&expansion->hessian, gradient, difference, lanes, inner);
    for (int64_t l = 0; l < scales; l++)
        gradient[last + l] =
            rest[l] + sgmc_expanded_scale_score(s[l], expansion->gradient[n_beta], gradient[last + l]);
}

SGMC_INLINE double sgmc_drain(double *sums)
{
    double total = 0;
    for (int i = 0; i < SGMC_ROWS; i++) total += sums[i], sums[i] = 0;
    return total;
}

/* What only some gradients have: a coupled prior, a scale, a log density, and if the chain is
 * `alone` in its tile, a control variate. */
SGMC_APART void sgmc_glm_finish(const sgmc_glm *glm, sgmc_glm_work *w, const sgmc_request *request,
                                int alone)
{
    sgmc_scores *b = &w->scores;
    const sgmc_real *x = request->x;
    sgmc_real *gradient = request->gradient;
    const int64_t n_beta = glm->predictors * glm->X.columns;
    double value = sgmc_finish_prior(&glm->prior, w, x, n_beta, gradient);
    if (glm->has_scale) {
        /* The prior is on exp(s), so the chain rule and the Jacobian apply. */
        sgmc_real scale = (sgmc_real)(1 / b->shape.inverse), by_scale = 0;
        const int jacobian = !glm->without_prior;
        value += sgmc_add_prior(&glm->scale_prior, w, &scale, 1, &by_scale) + jacobian * x[n_beta];
        gradient[n_beta] = (sgmc_real)(sgmc_drain(b->scale_score) + by_scale * scale + jacobian);
    }
    if (b->order && alone) sgmc_add_expansion(glm, &w, x, gradient, w->difference, w->inner, 1);
    if (b->wants_value) *request->log_density = value + sgmc_drain(b->value);
}

SGMC_INLINE int sgmc_glm_evaluate(const sgmc_glm *glm, const sgmc_request *request, int narrow,
                                  int large)
{
    sgmc_pass pass = sgmc_glm_begin(glm, request, narrow, large);
    const sgmc_scores *b = &pass.w->scores;
    sgmc_glm_sum_rows(&pass, request, 0, sgmc_glm_count(glm, request));
    sgmc_glm_end(&pass, request);
    if (b->order || glm->has_scale || b->wants_value || glm->prior.coupling.right.values)
        sgmc_glm_finish(glm, pass.w, request, 1);
    return 1;
}

/* On narrow data, loop overheads would be half of the work. Stating those cases apart lets the
 * compiler remove them. */
static int sgmc_glm_small_narrow(void *glm, const sgmc_request *request)
{
    return sgmc_glm_evaluate(glm, request, 1, 0);
}

static int sgmc_glm_large_narrow(void *glm, const sgmc_request *request)
{
    return sgmc_glm_evaluate(glm, request, 1, 1);
}

static int sgmc_glm_any(void *glm, const sgmc_request *request)
{
    return sgmc_glm_evaluate(glm, request, 0, sgmc_is_large(&((sgmc_glm *)glm)->X));
}

SGMC_INLINE int sgmc_is_narrow(const sgmc_glm *glm)
{
    const sgmc_design *X = &glm->X;
    return !X->indptr && glm->predictors == 1 && X->columns >= 1 && X->columns <= SGMC_WIDTH;
}

/* The request's x and gradient must have room for a vector beyond their ends, as a tile's do. */
static sgmc_evaluate sgmc_glm_kernel(const sgmc_glm *glm)
{
    if (!sgmc_is_narrow(glm)) return sgmc_glm_any;
    return sgmc_is_large(&glm->X) ? sgmc_glm_large_narrow : sgmc_glm_small_narrow;
}

#endif
