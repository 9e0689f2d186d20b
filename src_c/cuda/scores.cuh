/* From one row's linear predictors to its weighted scores, as in targets/scores.h. */
#pragma once

#include "families.h"
#include "teams.cuh"

/* One thread's rows. Predictor k stands at [k * WARP] behind each pointer. */
struct Scores {
    real *eta;     // with a control variate: at its centre
    real *move;    // with a control variate: from its centre to the position
    real *score;
    int family, predictors;
    int order;     // of the control variate; 0 for none
    sgmc_shape shape, centre_shape;
    double value, scale_score;   // running sums

    SGMC_METHOD void add_row(real y, real weight)
    {
        if (family == SGMC_SOFTMAX) return add_softmax_row((int)y, weight);
        const real shift = order ? *move : 0, second = order == 2;
        sgmc_terms t = terms(family, y, *eta + shift, shape);
        if (order)
            t = sgmc_less_taylor(t, terms(family, y, *eta, centre_shape), second * shift,
                                 sgmc_scale_move_of(family, order, shape, centre_shape));
        *score = weight * t.eta;
        scale_score += weight * t.s;
        value += weight * t.value;
    }

private:
    /* One copy of the formulas serves both uses. It runs once for 32 rows, so a call costs little. */
    static __device__ __noinline__ sgmc_terms terms(int family, real y, real eta, sgmc_shape shape)
    {
        return sgmc_family(family, y, eta, shape);
    }

    template <class F> SGMC_METHOD void each_class(F f) const
    {
        _Pragma("unroll 1")
        for (int k = 0; k < predictors * WARP; k += WARP) f(k);
    }

    /* Replace the logits of classes 1 and up by their probabilities. Returns the log of the total. */
    SGMC_METHOD real softmax(real *z) const
    {
        real top = 0;
        each_class([&](int k) { top = z[k] < top ? top : z[k]; });
        real total = sgmc_exp(-top);
        each_class([&](int k) { total += z[k] = sgmc_exp(z[k] - top); });
        each_class([&](int k) { z[k] /= total; });
        return top + sgmc_log1p(total - 1);
    }

    SGMC_METHOD void add_softmax_row(int label, real weight)
    {
        each_class([&](int k) { score[k] = eta[k] + (order ? move[k] : 0); });
        const real log_total = softmax(score);
        if (!order) {
            const int own = (label - 1) * WARP;
            each_class([&](int k) { score[k] = weight * ((k == own ? 1 : 0) - score[k]); });
            value += weight * ((label ? eta[own] : 0) - log_total);
            return;
        }
        softmax(eta);
        const real second = order == 2;
        real mean_move = 0;
        each_class([&](int k) { mean_move += eta[k] * move[k]; });
        each_class([&](int k) {
            score[k] = weight * (eta[k] * (1 + second * (move[k] - mean_move)) - score[k]);
        });
    }
};
