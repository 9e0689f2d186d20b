/* A binary regression split into a surrogate and each row's remainder, as in subsampling.py.
 * The remainders are far below float32's rounding error, so only float64 builds are of use. */
#ifndef SGMC_REMAINDERS_H
#define SGMC_REMAINDERS_H

#include "glm.h"

/* The prior's log density and the log likelihood's expansion. Overwrites `spare`, a vector. */
static double sgmc_glm_surrogate(const sgmc_glm *glm, void *scratch, const sgmc_real *x,
                                 sgmc_real *spare)
{
    sgmc_glm_work *w = sgmc_glm_workspace(glm, scratch);
    const int64_t dim = glm->X.columns;
    w->scores.wants_value = 1;
    double value = sgmc_add_prior(&glm->prior, w, x, dim, spare);
    for (int64_t j = 0; j < dim; j++) w->difference[j] = x[j] - glm->expansion.centre[j], spare[j] = 0;
    sgmc_add_linear(&glm->expansion.hessian, spare, w->difference, 1, w->inner);
    for (int64_t j = 0; j < dim; j++)
        value += (glm->expansion.gradient[j] + spare[j] / 2) * w->difference[j];
    return value;
}

/* Name the move that sgmc_glm_changes measures. */
static void sgmc_glm_set_move(const sgmc_glm *glm, void *scratch, const sgmc_real *from,
                              const sgmc_real *to)
{
    sgmc_glm_work *w = sgmc_glm_workspace(glm, scratch);
    for (int64_t j = 0; j < glm->X.columns; j++) {
        w->beta[j] = glm->expansion.centre[j];
        w->move[j] = from[j] - w->beta[j];
        w->difference[j] = to[j] - w->beta[j];
    }
}

SGMC_INLINE void sgmc_remainder_changes(const int family, int64_t n, sgmc_input y, sgmc_input eta,
                                        sgmc_input from, sgmc_input to, sgmc_output change)
{
    const sgmc_shape none = {0};
    for (int64_t i = 0; i < n; i++) {
        const sgmc_terms anchor = sgmc_family(family, y[i], eta[i], none);
        change[i] = sgmc_family(family, y[i], eta[i] + from[i], none).value
            - sgmc_family(family, y[i], eta[i] + to[i], none).value
            + (to[i] - from[i]) * (anchor.eta + anchor.eta_eta * (to[i] + from[i]) / 2);
    }
}

/* D_i for the first n of SGMC_ROWS rows. */
static void sgmc_glm_changes(const sgmc_glm *glm, void *scratch, const int64_t *rows, int64_t n,
                             sgmc_real *change)
{
    const sgmc_glm_work *w = scratch;
    sgmc_real y[SGMC_ROWS], eta[SGMC_ROWS], from[SGMC_ROWS], to[SGMC_ROWS];
    n = sgmc_round_up(n, 8);
    for (int64_t i = 0; i < n; i++) {
        __builtin_prefetch(glm->y + rows[i]);
        sgmc_prefetch_row(&glm->X, rows[i]);
    }
    sgmc_predict(&glm->X, rows, n, w->beta, eta, NULL);
    sgmc_predict(&glm->X, rows, n, w->move, from, NULL);
    sgmc_predict(&glm->X, rows, n, w->difference, to, NULL);
    for (int64_t i = 0; i < n; i++) {
        y[i] = glm->y[rows[i]];
        if (glm->offset) eta[i] += glm->offset[rows[i]];
    }
    if (glm->family == SGMC_LOGISTIC)
        sgmc_remainder_changes(SGMC_LOGISTIC, n, y, eta, from, to, change);
    else
        sgmc_remainder_changes(SGMC_PROBIT, n, y, eta, from, to, change);
    if (glm->weights)
        for (int64_t i = 0; i < n; i++) change[i] *= glm->weights[rows[i]];
}

#endif
