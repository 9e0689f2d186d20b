/* The gradient kernel of every regression family, for one chain. It takes the rows a block at a
 * time, so each row leaves memory once for both its linear predictor and its gradient. */
#ifndef SGMC_GLM_H
#define SGMC_GLM_H

#include "regression.h"

/* One gradient in the making. All that takes it is inlined, so what is known of it stays known. */
typedef struct {
    const sgmc_glm *glm;
    sgmc_glm_work *w;
    sgmc_design X;
    int64_t predictors, padded;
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
    for (int64_t i = 0; i < padded; i += 8) {
        int64_t row[8];
        sgmc_vector responses;
        for (int r = 0; r < 8; r++) row[r] = rows[i + r];
        for (int r = 0; r < 8 && pass->narrow; r += 4)
            sgmc_keep_four(&pass->X, row + r, pass->beta, pass->w->kept + i + r, eta + i + r);
        for (int at = 0; at < 8; at += SGMC_WIDTH) {
            for (int r = 0; r < SGMC_WIDTH; r++)
                responses[r] = small_y ? small_y[row[at + r]] : y[row[at + r]];
            sgmc_store(b->y + i + at, responses);
        }
    }
    b->weight = row_scale;
    if (n == padded && !glm->weights) return;
    sgmc_real *weight = pass->w->weight;
    for (int64_t i = 0; i < padded; i += SGMC_WIDTH)
        sgmc_store(weight + i, sgmc_load_first(row_scale + i, n - i));
    for (int64_t i = 0; i < n && glm->weights; i++) weight[i] *= glm->weights[rows[i]];
    b->weight = weight;
}

/* Add the terms of n rows, which `rows` pads to a multiple of 8 with rows that count for nothing. */
SGMC_INLINE void sgmc_glm_block(sgmc_pass *pass, const int64_t *rows, const sgmc_real *row_scale,
                                int64_t n, const int64_t *coming)
{
    const sgmc_glm *glm = pass->glm;
    sgmc_glm_work *w = pass->w;
    sgmc_scores *b = &w->scores;
    const int64_t padded = b->n = sgmc_whole_vectors(n), wide = pass->narrow ? 0 : pass->predictors;
    sgmc_glm_gather(pass, rows, row_scale, n, padded);
    for (int64_t i = 0; i < padded && pass->narrow && b->order; i += 4)
        sgmc_predict_four(w->kept + i, pass->move, b->move + i);
    for (int64_t k = 0, at = 0; k < wide; k++, at += pass->padded) {
        sgmc_predict(&pass->X, rows, padded, w->beta + at, b->eta + k * SGMC_ROWS, k ? NULL : coming);
        if (b->order) sgmc_predict(&pass->X, rows, padded, w->move + at, b->move + k * SGMC_ROWS, NULL);
    }
    if (glm->offset)
        for (int64_t i = 0; i < padded; i++) b->eta[i] += glm->offset[rows[i]];
    sgmc_scorers[glm->family](b);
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

SGMC_INLINE void sgmc_glm_sum_rows(sgmc_pass *pass, const sgmc_request *request)
{
    const int64_t count = request->batch ? request->batch : pass->X.n_rows;
    const int64_t bytes = pass->narrow ? 0 : sgmc_row_bytes(&pass->X);
    const int64_t block = bytes > 1024 ? 8 : bytes > 256 ? 16 : SGMC_ROWS;
    const int prefetch = pass->large && request->batch, spread = !pass->X.indptr && !pass->narrow;
    int64_t flushed = 0;
    if (prefetch) sgmc_glm_prefetch(pass->glm, &pass->X, request->rows, 0, sgmc_min(block, count), 1);
    for (int64_t start = 0; start < count; start += block) {
        int64_t n = sgmc_min(count - start, block), own[SGMC_ROWS];
        const int64_t *rows = own, *coming = NULL;
        if (!request->batch)
            for (int64_t i = 0; i < block; i++) own[i] = sgmc_min(start + i, count - 1);
        else if (n & 7)
            for (int64_t i = 0; i < block; i++) own[i] = request->rows[start + (i < n ? i : 0)];
        else
            rows = request->rows + start;
        if (prefetch) {
            const int64_t next = start + block, end = sgmc_min(next + block, count);
            if (spread && end == next + block) coming = request->rows + next;
            sgmc_glm_prefetch(pass->glm, &pass->X, request->rows, next, end, !coming);
        }
        const sgmc_real *row_scale = request->batch ? request->row_scale + start : pass->w->ones;
        /* A known length unrolls the loops. */
        if (pass->narrow && n == SGMC_ROWS)
            sgmc_glm_block(pass, rows, row_scale, SGMC_ROWS, NULL);
        else
            sgmc_glm_block(pass, rows, row_scale, n, coming);
        if (start - flushed >= 1024 + pass->predictors * pass->padded) {
            sgmc_glm_flush(pass, 0);
            flushed = start;
        }
    }
    if (flushed) sgmc_glm_flush(pass, 1);
}

/* Set the gradient in the coefficients, but for the prior's coupling. Whole vectors are read and
 * written, since a vector load would wait for single values. What is read beyond a predictor's
 * coefficients meets only zeros. */
SGMC_INLINE void sgmc_glm_coefficients(sgmc_pass *pass, const sgmc_request *request,
                                       const sgmc_real *base)
{
    sgmc_glm_work *w = pass->w;
    const sgmc_real *x = request->x;
    const int64_t columns = pass->X.columns;
    if (pass->narrow) {
        pass->beta = sgmc_load(base);
        pass->move = sgmc_load(x) - pass->beta;
        /* The prior goes first, so that the next step does not wait for it. */
        pass->partial = sgmc_prior_gradients(&pass->glm->prior, x, 0);
        sgmc_glm_sum_rows(pass, request);
        sgmc_store(request->gradient, pass->partial);
        return;
    }
    for (int64_t k = 0; k < pass->predictors; k++)
        for (int64_t j = 0; j < pass->padded; j += SGMC_WIDTH) {
            const int64_t from = k * columns + j, to = k * pass->padded + j;
            sgmc_store(w->beta + to, sgmc_load(base + from));
            sgmc_store(w->move + to, sgmc_load(x + from) - sgmc_load(base + from));
            sgmc_store(w->partial + to, (sgmc_vector){0});
        }
    sgmc_glm_sum_rows(pass, request);
    for (int64_t k = 0, at = 0; k < pass->predictors; k++, at += pass->padded)
        for (int64_t j = 0; j < columns; j += SGMC_WIDTH)
            sgmc_store(request->gradient + k * columns + j, sgmc_load(w->partial + at + j));
    sgmc_add_independent_prior(&pass->glm->prior, x, pass->predictors * columns, request->gradient);
}

/* Add the gradient of the full-data expansion at x. */
SGMC_INLINE void sgmc_add_expansion(const sgmc_glm *glm, sgmc_glm_work *w, const sgmc_real *x,
                                    sgmc_real *gradient)
{
    const sgmc_expansion *expansion = &glm->expansion;
    const sgmc_scores *b = &w->scores;
    const int64_t n_beta = glm->predictors * glm->X.columns;
    for (int64_t j = 0; j < n_beta; j++) {
        w->difference[j] = x[j] - expansion->centre[j];
        gradient[j] += expansion->gradient[j];
    }
    sgmc_scale_move s = {0, 0};
    sgmc_real rest = 0;
    if (glm->has_scale) {
        s = sgmc_scale_move_of(glm->family, b->order, b->shape, b->centre_shape);
        w->difference[n_beta] = s.move, rest = gradient[n_beta], gradient[n_beta] = 0;
    }
    sgmc_add_linear(&expansion->hessian, gradient, w->difference, 1, w->inner);
    if (glm->has_scale)
        gradient[n_beta] =
            rest + sgmc_expanded_scale_score(s, expansion->gradient[n_beta], gradient[n_beta]);
}

SGMC_INLINE double sgmc_drain(double *sums)
{
    double total = 0;
    for (int i = 0; i < SGMC_ROWS; i++) total += sums[i], sums[i] = 0;
    return total;
}

/* What only some gradients have: a coupled prior, a scale, a control variate or a log density. */
SGMC_APART void sgmc_glm_finish(const sgmc_glm *glm, sgmc_glm_work *w, const sgmc_request *request)
{
    sgmc_scores *b = &w->scores;
    const sgmc_real *x = request->x;
    sgmc_real *gradient = request->gradient;
    const int64_t n_beta = glm->predictors * glm->X.columns;
    double value = sgmc_finish_prior(&glm->prior, w, x, n_beta, gradient);
    if (glm->has_scale) {
        /* The prior is on exp(s), so the chain rule and the Jacobian apply. */
        sgmc_real scale = (sgmc_real)(1 / b->shape.inverse), by_scale = 0;
        value += sgmc_add_prior(&glm->scale_prior, w, &scale, 1, &by_scale) + x[n_beta];
        gradient[n_beta] = (sgmc_real)(sgmc_drain(b->scale_score) + by_scale * scale + 1);
    }
    if (b->order) sgmc_add_expansion(glm, w, x, gradient);
    if (b->wants_value) *request->log_density = value + sgmc_drain(b->value);
}

SGMC_INLINE int sgmc_glm_evaluate(const sgmc_glm *glm, const sgmc_request *request, int narrow,
                                  int large)
{
    sgmc_glm_work *w = sgmc_glm_workspace(glm, request->scratch);
    sgmc_pass pass = {glm, w, glm->X, glm->predictors, w->padded, large, narrow};
    if (narrow) pass.X.indptr = NULL, pass.predictors = 1, pass.padded = SGMC_WIDTH;
    sgmc_scores *b = &w->scores;
    const int order = b->order = request->batch ? glm->expansion.order : 0;
    const sgmc_real *base = order ? glm->expansion.centre : request->x;
    b->wants_value = request->log_density != NULL;
    if (glm->has_scale) {
        b->shape = sgmc_shape_at(request->x[pass.predictors * pass.X.columns], glm->df);
        b->centre_shape = sgmc_shape_at(base[pass.predictors * pass.X.columns], glm->df);
    }
    sgmc_glm_coefficients(&pass, request, base);
    if (order || glm->has_scale || b->wants_value || glm->prior.coupling.right)
        sgmc_glm_finish(glm, w, request);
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

/* The request's x and gradient must have room for a vector beyond their ends, as a tile's do. */
static sgmc_evaluate sgmc_glm_kernel(const sgmc_glm *glm)
{
    const sgmc_design *X = &glm->X;
    if (X->indptr || glm->predictors > 1 || X->columns < 1 || X->columns > SGMC_WIDTH)
        return sgmc_glm_any;
    return sgmc_is_large(X) ? sgmc_glm_large_narrow : sgmc_glm_small_narrow;
}

#endif
