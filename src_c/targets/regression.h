/* A regression as its kernels see it: the data, the prior, and one chain's working memory. */
#ifndef SGMC_REGRESSION_H
#define SGMC_REGRESSION_H

#include "design.h"
#include "linear.h"
#include "priors.h"
#include "scores.h"
#include "sgmc.h"

/* Independent priors on (x - loc) * inverse_scale, times exp(-(x - loc) coupling (x - loc) / 2).
 * The arrays are padded to a whole vector. */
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
    const uint8_t *small_y;                  /* y again, or NULL: bytes stay in cache for longer */
    int32_t family, has_scale;
    int32_t without_prior;                   /* both priors are flat, and there is no Jacobian */
    int64_t predictors;
    sgmc_real df;
    sgmc_prior prior, scale_prior;
    sgmc_expansion expansion;
} sgmc_glm;

/* `beta`, `move`, `partial` and `total` hold one padded row of coefficients a predictor. */
typedef struct {
    sgmc_scores scores;
    sgmc_real ones[SGMC_ROWS], weight[SGMC_ROWS];
    sgmc_vector kept[SGMC_ROWS];
    int64_t padded;
    sgmc_real *beta, *move, *partial, *difference, *product, *inner;
    double *total;
} sgmc_glm_work;

/* Returns whether every value came through unchanged. */
static int sgmc_to_bytes(uint8_t *__restrict to, sgmc_input values, int64_t n)
{
    for (int64_t start = 0; start < n; start += 1024) {
        int64_t changed = 0;
        for (int64_t i = start; i < sgmc_min(start + 1024, n); i++) {
            const int32_t whole = (int32_t)(values[i] >= 0 && values[i] < 256 ? values[i] : 0);
            changed += whole != values[i];
            to[i] = (uint8_t)whole;
        }
        if (changed) return 0;
    }
    return 1;
}

SGMC_INLINE int64_t sgmc_glm_scratch_bytes(const sgmc_glm *glm)
{
    int64_t row = sgmc_round_up(glm->X.columns + 1, SGMC_WIDTH);
    return sgmc_round_up(sizeof(sgmc_glm_work), 64)
        + glm->predictors * (7 * row + 3 * SGMC_ROWS) * sizeof(double);
}

SGMC_APART sgmc_glm_work *sgmc_glm_lay_out(const sgmc_glm *glm, void *scratch)
{
    sgmc_glm_work *w = scratch;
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

SGMC_INLINE sgmc_glm_work *sgmc_glm_workspace(const sgmc_glm *glm, void *scratch)
{
    return ((sgmc_glm_work *)scratch)->padded ? scratch : sgmc_glm_lay_out(glm, scratch);
}

/* The prior's gradient in the vector of coordinates from j on, but for its coupling. */
SGMC_INLINE sgmc_vector sgmc_prior_gradients(const sgmc_prior *prior, const sgmc_real *x, int64_t j)
{
    const sgmc_vector inverse = sgmc_load(prior->inverse_scale + j), df = sgmc_load(prior->df + j);
    sgmc_vector z = (sgmc_load(x + j) - sgmc_load(prior->loc + j)) * inverse;
#define SGMC_PRIOR_CASE(kind) \
    case kind: for (int r = 0; r < SGMC_WIDTH; r++) z[r] = sgmc_prior_gradient(kind, z[r], df[r]); break
    switch (prior->kind) {
        SGMC_PRIOR_CASE(SGMC_PRIOR_FLAT);
        SGMC_PRIOR_CASE(SGMC_PRIOR_NORMAL);
        SGMC_PRIOR_CASE(SGMC_PRIOR_STUDENT_T);
        SGMC_PRIOR_CASE(SGMC_PRIOR_LAPLACE);
    }
    return inverse * z;
}

SGMC_INLINE void sgmc_add_independent_prior(const sgmc_prior *prior, const sgmc_real *x, int64_t n,
                                            sgmc_real *gradient)
{
    const sgmc_real *loc = prior->loc, *inverse = prior->inverse_scale, *df = prior->df;
    int64_t j = 0;
    for (; j + SGMC_WIDTH <= n; j += SGMC_WIDTH)
        sgmc_store(gradient + j, sgmc_load(gradient + j) + sgmc_prior_gradients(prior, x, j));
    for (; j < n; j++)
        gradient[j] += inverse[j] * sgmc_prior_gradient(prior->kind, (x[j] - loc[j]) * inverse[j], df[j]);
}

/* Add the rest of the prior's gradient, after its independent terms. Returns its log density, if wanted. */
SGMC_APART double sgmc_finish_prior(const sgmc_prior *prior, sgmc_glm_work *w, sgmc_input x,
                                    int64_t n, sgmc_output gradient)
{
    double value = 0;
    const int kind = prior->kind;
    sgmc_input loc = prior->loc, inverse = prior->inverse_scale, df = prior->df;
    if (w->scores.wants_value)
        for (int64_t j = 0; j < n; j++)
            value += sgmc_prior_value(kind, ((double)x[j] - loc[j]) * inverse[j], df[j]);
    if (!prior->coupling.right.values) return value;
    for (int64_t j = 0; j < n; j++) w->difference[j] = x[j] - loc[j], w->product[j] = 0;
    sgmc_add_linear(&prior->coupling, w->product, w->difference, 1, w->inner);
    for (int64_t j = 0; j < n; j++) gradient[j] -= w->product[j];
    if (w->scores.wants_value)
        for (int64_t j = 0; j < n; j++) value -= .5 * w->product[j] * w->difference[j];
    return value;
}

SGMC_INLINE double sgmc_add_prior(const sgmc_prior *prior, sgmc_glm_work *w, const sgmc_real *x,
                                  int64_t n, sgmc_real *gradient)
{
    sgmc_add_independent_prior(prior, x, n, gradient);
    return sgmc_finish_prior(prior, w, x, n, gradient);
}

#endif
