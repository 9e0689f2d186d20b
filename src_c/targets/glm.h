/* The gradient kernel of every regression family, for one chain. It takes the rows a block at a
 * time, so each row leaves memory once for both its linear predictor and its gradient. */
#ifndef SGMC_GLM_H
#define SGMC_GLM_H

#include "design.h"
#include "linear.h"
#include "priors.h"
#include "scores.h"
#include "sgmc.h"

/* Independent priors on (x - loc) * inverse_scale, times exp(-(x - loc) coupling (x - loc) / 2). */
typedef struct {
    int32_t kind;
    const sgmc_real *loc, *inverse_scale, *df;
    sgmc_linear coupling;
} sgmc_prior;

/* The full-data log likelihood's expansion about a centre. The rows' own terms are worked out
 * again from the centre at each use, which costs less than the cache miss of looking them up. */
typedef struct {
    int32_t order;
    const sgmc_real *centre, *gradient;
    sgmc_linear hessian;
} sgmc_expansion;

typedef struct {
    sgmc_design X;
    const sgmc_real *y, *offset, *weights;   /* the last two may be NULL */
    int32_t family, has_scale;
    int64_t predictors;
    sgmc_real df;
    sgmc_prior prior, scale_prior;
    sgmc_expansion expansion;
} sgmc_glm;

/* `beta`, `move`, `partial` and `total` hold one padded row of coefficients a predictor. */
typedef struct {
    sgmc_scores scores;
    sgmc_real ones[SGMC_ROWS];
    int64_t padded;
    sgmc_real *beta, *move, *partial, *difference, *product, *inner;
    double *total;
} sgmc_glm_work;

/* The sizes that steer the loops, passed by value so that known ones stay known. */
typedef struct {
    sgmc_design X;
    int64_t predictors, padded, has_scale;
} sgmc_glm_layout;

SGMC_INLINE int64_t sgmc_glm_scratch_bytes(const sgmc_glm *glm)
{
    int64_t row = sgmc_round_up(glm->X.columns + 1, 8);
    return sgmc_round_up(sizeof(sgmc_glm_work), 64)
        + glm->predictors * (7 * row + 3 * SGMC_ROWS) * sizeof(double);
}

static sgmc_glm_work *sgmc_glm_workspace(const sgmc_glm *glm, void *scratch)
{
    sgmc_glm_work *w = scratch;
    if (w->padded) return w;
    w->padded = sgmc_round_up(glm->X.columns + glm->has_scale, SGMC_WIDTH);
    int64_t size = glm->predictors * w->padded, block = glm->predictors * SGMC_ROWS;
    w->total = (double *)((char *)scratch + sgmc_round_up(sizeof *w, 64));
    w->beta = (sgmc_real *)(w->total + size);
    w->move = w->beta + size;
    w->partial = w->move + size;
    w->difference = w->partial + size;
    w->product = w->difference + size;
    w->inner = w->product + size;
    w->scores.eta = w->inner + size;
    w->scores.move = w->scores.eta + block;
    w->scores.score = w->scores.move + block;
    w->scores.predictors = glm->predictors;
    for (int i = 0; i < SGMC_ROWS; i++) w->ones[i] = 1;
    return w;
}

/* Add the terms of n rows, which `rows` pads to a multiple of 8 with rows that count for nothing. */
SGMC_INLINE void sgmc_glm_block(const sgmc_glm *glm, const sgmc_glm_layout layout, sgmc_glm_work *w,
                                const int64_t *rows, const sgmc_real *row_scale, int64_t n,
                                const int64_t *coming)
{
    sgmc_scores *b = &w->scores;
    const int64_t padded = b->n = sgmc_round_up(n, 8);
    sgmc_input y = glm->y;
    for (int64_t i = 0; i < padded; i += SGMC_WIDTH) {
        sgmc_vector responses;
        for (int r = 0; r < SGMC_WIDTH; r++) responses[r] = y[rows[i + r]];
        sgmc_store(b->y + i, responses);
        sgmc_store(b->weight + i, n == SGMC_ROWS ? sgmc_load(row_scale + i)
                                                 : sgmc_load_first(row_scale + i, n - i));
    }
    if (glm->weights)
        for (int64_t i = 0; i < n; i++) b->weight[i] *= glm->weights[rows[i]];
    for (int64_t k = 0; k < layout.predictors; k++) {
        int64_t at = k * layout.padded;
        sgmc_predict(&layout.X, rows, padded, w->beta + at, b->eta + k * SGMC_ROWS, k ? NULL : coming);
        if (b->order)
            sgmc_predict(&layout.X, rows, padded, w->move + at, b->move + k * SGMC_ROWS, NULL);
    }
    if (glm->offset)
        for (int64_t i = 0; i < padded; i++) b->eta[i] += glm->offset[rows[i]];
    sgmc_score(glm->family, b);
    for (int64_t k = 0; k < layout.predictors; k++)
        sgmc_accumulate(&layout.X, rows, padded, b->score + k * SGMC_ROWS, w->partial + k * layout.padded,
                        k ? NULL : coming);
}

/* Move the partial sums into float64, before float32 ones grow too long to be exact. */
SGMC_INLINE void sgmc_glm_flush(sgmc_glm_work *w, int64_t size)
{
    for (int64_t j = 0; j < size; j++) {
        w->total[j] += w->partial[j];
        w->partial[j] = 0;
    }
}

SGMC_INLINE void sgmc_glm_sum_rows(const sgmc_glm *glm, const sgmc_glm_layout layout,
                                   sgmc_glm_work *w, const sgmc_request *request)
{
    const int64_t count = request->batch ? request->batch : layout.X.n_rows;
    const int64_t row_bytes = layout.X.indptr ? 64 : layout.X.columns * sizeof(sgmc_real);
    const int64_t block = row_bytes > 256 ? 8 : SGMC_ROWS, size = layout.predictors * layout.padded;
    const int prefetch = request->batch && layout.X.n_rows * row_bytes > 1 << 19;
    const int64_t flush_every = sgmc_round_up(1024 + size, SGMC_ROWS), lead = sgmc_round_up(16, block);
    for (int64_t start = 0, flushed = 0, fetched = 0; start < count; start += block) {
        int64_t n = sgmc_min(count - start, block), own[SGMC_ROWS];
        const int64_t *rows = own, *coming = NULL;
        if (!request->batch)
            for (int64_t i = 0; i < block; i++) own[i] = sgmc_min(start + i, count - 1);
        else if (n & 7)
            for (int64_t i = 0; i < block; i++) own[i] = request->rows[start + (i < n ? i : 0)];
        else
            rows = request->rows + start;
        if (prefetch) {
            int64_t end = sgmc_min(start + lead + block, count);
            if (!layout.X.indptr && end == start + lead + block) coming = request->rows + start + lead;
            for (; fetched < end; fetched++) {
                __builtin_prefetch(glm->y + request->rows[fetched]);
                if (!coming || fetched < start + lead)
                    sgmc_prefetch_row(&layout.X, request->rows[fetched]);
            }
        }
        const sgmc_real *row_scale = request->batch ? request->row_scale + start : w->ones;
        sgmc_glm_block(glm, layout, w, rows, row_scale, n, coming);
        if (start - flushed >= flush_every) {
            sgmc_glm_flush(w, size);
            flushed = start;
        }
    }
}

/* Add the prior's gradient at n coordinates. Returns its log density, if wanted. */
SGMC_INLINE double sgmc_add_prior(const sgmc_prior *prior, sgmc_glm_work *w, sgmc_input x,
                                  int64_t n, sgmc_output gradient)
{
    double value = 0;
    const int kind = prior->kind;
    sgmc_input loc = prior->loc, inverse = prior->inverse_scale, df = prior->df;
    for (int64_t j = 0; j < n; j++)
        gradient[j] += inverse[j] * sgmc_prior_slope(kind, (x[j] - loc[j]) * inverse[j], df[j]);
    if (w->scores.wants_value)
        for (int64_t j = 0; j < n; j++)
            value += sgmc_prior_value(kind, ((double)x[j] - loc[j]) * inverse[j], df[j]);
    if (!prior->coupling.right) return value;
    for (int64_t j = 0; j < n; j++) w->difference[j] = x[j] - loc[j], w->product[j] = 0;
    sgmc_add_linear(&prior->coupling, w->product, w->difference, 1, w->inner);
    for (int64_t j = 0; j < n; j++) gradient[j] -= w->product[j];
    if (w->scores.wants_value)
        for (int64_t j = 0; j < n; j++) value -= .5 * w->product[j] * w->difference[j];
    return value;
}

SGMC_INLINE double sgmc_drain(double *sums)
{
    double total = 0;
    for (int i = 0; i < SGMC_ROWS; i++) total += sums[i], sums[i] = 0;
    return total;
}

SGMC_INLINE void sgmc_glm_gradient(const sgmc_glm *glm, const sgmc_glm_layout layout,
                                   sgmc_glm_work *w, const sgmc_request *request)
{
    const sgmc_expansion *expansion = &glm->expansion;
    sgmc_scores *b = &w->scores;
    const sgmc_real *x = request->x;
    sgmc_real *gradient = request->gradient;
    const int64_t columns = layout.X.columns, n_beta = layout.predictors * columns;

    b->order = request->batch ? expansion->order : 0;
    b->wants_value = request->log_density != NULL;
    const sgmc_real *base = b->order ? expansion->centre : x;
    for (int64_t k = 0; k < layout.predictors; k++)
        for (int64_t j = 0; j < layout.padded; j += SGMC_WIDTH) {
            sgmc_vector beta = sgmc_load_first(base + k * columns + j, columns - j);
            sgmc_vector position = sgmc_load_first(x + k * columns + j, columns - j);
            sgmc_store(w->beta + k * layout.padded + j, beta);
            sgmc_store(w->move + k * layout.padded + j, position - beta);
        }
    if (layout.has_scale) {
        b->shape = sgmc_shape_at(x[n_beta], glm->df);
        b->centre_shape = sgmc_shape_at(base[n_beta], glm->df);
    }

    sgmc_glm_sum_rows(glm, layout, w, request);

    for (int64_t k = 0; k < layout.predictors; k++)
        for (int64_t j = 0, at = k * layout.padded; j < columns; j++)
            gradient[k * columns + j] = (sgmc_real)(w->total[at + j] + w->partial[at + j]);
    memset(w->total, 0, layout.predictors * layout.padded * sizeof(double));
    memset(w->partial, 0, layout.predictors * layout.padded * sizeof(sgmc_real));
    double value = sgmc_add_prior(&glm->prior, w, x, n_beta, gradient);
    if (layout.has_scale) {
        /* The prior is on exp(s), so the chain rule and the Jacobian apply. */
        sgmc_real scale = (sgmc_real)(1 / b->shape.inverse), slope = 0;
        value += sgmc_add_prior(&glm->scale_prior, w, &scale, 1, &slope) + x[n_beta];
        gradient[n_beta] = (sgmc_real)(sgmc_drain(b->scale_score) + slope * scale + 1);
    }
    if (b->order) {
        for (int64_t j = 0; j < n_beta + layout.has_scale; j++) {
            w->difference[j] = x[j] - base[j];
            gradient[j] += expansion->gradient[j];
        }
        sgmc_add_linear(&expansion->hessian, gradient, w->difference, 1, w->inner);
    }
    if (b->wants_value) *request->log_density = value + sgmc_drain(b->value);
}

static int sgmc_glm_evaluate(void *data, const sgmc_request *request)
{
    const sgmc_glm *glm = data;
    const sgmc_design X = glm->X;
    sgmc_glm_work *w = sgmc_glm_workspace(glm, request->scratch);
    /* Where a row fits one register, loop overheads would be a third of the work. Stating that
     * case apart lets the compiler remove them. */
    if (X.columns > 0 && X.columns <= SGMC_WIDTH && !X.indptr && glm->predictors == 1) {
        sgmc_glm_layout narrow = {{X.n_rows, X.columns, X.values}, 1, SGMC_WIDTH, glm->has_scale};
        sgmc_glm_gradient(glm, narrow, w, request);
    } else {
        sgmc_glm_layout any = {X, glm->predictors, w->padded, glm->has_scale};
        sgmc_glm_gradient(glm, any, w, request);
    }
    return 1;
}

#endif
