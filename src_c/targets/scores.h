/* From the linear predictors of a block of rows to their weighted scores. */
#ifndef SGMC_SCORES_H
#define SGMC_SCORES_H

#include "families.h"
#include "vector.h"

#define SGMC_ROWS 32

/* The arrays behind the pointers have SGMC_ROWS values for each linear predictor. */
typedef struct {
    sgmc_real y[SGMC_ROWS];
    double value[SGMC_ROWS], scale_score[SGMC_ROWS];   /* running sums over the blocks */
    const sgmc_real *weight;
    sgmc_real *eta;     /* with a control variate: at its centre */
    sgmc_real *move;    /* with a control variate: from its centre to the position */
    sgmc_real *score;
    int64_t n, predictors;
    sgmc_shape shape, centre_shape;
    int order;          /* of the control variate; 0 for none */
    int wants_value;
} sgmc_scores;

SGMC_INLINE void sgmc_score_rows(const int family, sgmc_scores *__restrict b, sgmc_input eta,
                                 sgmc_input move, sgmc_input weight, sgmc_output score)
{
    const int has_scale = sgmc_family_has(family, SGMC_HAS_SCALE);
    const sgmc_shape shape = b->shape, centre = b->centre_shape;
    const int64_t n = b->n & -8;
    if (b->order) {
        const sgmc_real second = b->order == 2;
        const sgmc_scale_move scale_move = sgmc_scale_move_of(family, b->order, shape, centre);
        for (int64_t i = 0; i < n; i++) {
            sgmc_terms t = sgmc_less_taylor(sgmc_family(family, b->y[i], eta[i] + move[i], shape),
                                            sgmc_family(family, b->y[i], eta[i], centre),
                                            second * move[i], scale_move);
            score[i] = weight[i] * t.eta;
            if (has_scale) b->scale_score[i] += weight[i] * t.s;
        }
        return;
    }
    for (int64_t i = 0; i < n; i++) {
        sgmc_terms t = sgmc_family(family, b->y[i], eta[i], shape);
        score[i] = weight[i] * t.eta;
        if (has_scale) b->scale_score[i] += weight[i] * t.s;
    }
    if (b->wants_value)
        for (int64_t i = 0; i < n; i++)
            b->value[i] += weight[i] * sgmc_family(family, b->y[i], eta[i], shape).value;
}

/* Replace the logits of classes 1 and up by their probabilities. Class 0 has logit 0. */
static void sgmc_softmax(sgmc_output logits, int64_t classes, int64_t n, sgmc_output log_total)
{
    sgmc_real top[SGMC_ROWS] = {0}, total[SGMC_ROWS];
    sgmc_real *end = logits + classes * SGMC_ROWS;
    for (sgmc_real *z = logits; z < end; z += SGMC_ROWS)
        for (int64_t i = 0; i < n; i++) top[i] = z[i] < top[i] ? top[i] : z[i];
    for (int64_t i = 0; i < n; i++) total[i] = sgmc_exp(-top[i]);
    for (sgmc_real *z = logits; z < end; z += SGMC_ROWS)
        for (int64_t i = 0; i < n; i++) total[i] += z[i] = sgmc_exp(z[i] - top[i]);
    for (sgmc_real *z = logits; z < end; z += SGMC_ROWS)
        for (int64_t i = 0; i < n; i++) z[i] /= total[i];
    if (log_total)
        for (int64_t i = 0; i < n; i++) log_total[i] = top[i] + sgmc_log1p(total[i] - 1);
}

static void sgmc_score_softmax(sgmc_scores *__restrict b, sgmc_output eta, sgmc_input move,
                               sgmc_input weight, sgmc_output score)
{
    const int64_t n = b->n, end = b->predictors * SGMC_ROWS;
    if (b->order) {
        const sgmc_real second = b->order == 2;
        sgmc_real mean_move[SGMC_ROWS] = {0};
        for (int64_t k = 0; k < end; k++) score[k] = eta[k] + move[k];
        sgmc_softmax(score, b->predictors, n, NULL);
        sgmc_softmax(eta, b->predictors, n, NULL);
        for (int64_t k = 0; k < end; k += SGMC_ROWS)
            for (int64_t i = 0; i < n; i++) mean_move[i] += eta[k + i] * move[k + i];
        for (int64_t k = 0; k < end; k += SGMC_ROWS)
            for (int64_t i = 0; i < n; i++) {
                sgmc_real expanded = eta[k + i] * (1 + second * (move[k + i] - mean_move[i]));
                score[k + i] = weight[i] * (expanded - score[k + i]);
            }
        return;
    }
    sgmc_real log_total[SGMC_ROWS];
    memcpy(score, eta, end * sizeof(sgmc_real));
    sgmc_softmax(score, b->predictors, n, b->wants_value ? log_total : NULL);
    for (int64_t k = 0; k < end; k += SGMC_ROWS) {
        sgmc_real label = (sgmc_real)(k / SGMC_ROWS + 1);
        for (int64_t i = 0; i < n; i++)
            score[k + i] = weight[i] * ((b->y[i] == label ? 1 : 0) - score[k + i]);
    }
    if (b->wants_value)
        for (int64_t i = 0; i < n; i++) {
            int64_t label = (int64_t)b->y[i];
            sgmc_real logit = label ? eta[(label - 1) * SGMC_ROWS + i] : 0;
            b->value[i] += weight[i] * (logit - log_total[i]);
        }
}

/* Each family gets loops of its own, with its formulas inlined. */
#define SGMC_SCORER(code, function, traits)                             \
    static void function##_scores(sgmc_scores *b)                       \
    {                                                                   \
        sgmc_score_rows(code, b, b->eta, b->move, b->weight, b->score); \
    }
#define SGMC_SCORER_ENTRY(code, function, traits) [code] = function##_scores,

SGMC_EACH_FAMILY(SGMC_SCORER)

static void sgmc_score_classes(sgmc_scores *b)
{
    sgmc_score_softmax(b, b->eta, b->move, b->weight, b->score);
}

static void (*const sgmc_scorers[])(sgmc_scores *) = {
    SGMC_EACH_FAMILY(SGMC_SCORER_ENTRY) [SGMC_SOFTMAX] = sgmc_score_classes
};

#endif
