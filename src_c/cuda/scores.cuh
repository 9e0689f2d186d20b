/* From one row's linear predictors to its weighted scores, as in targets/scores.h. */
#pragma once

#include "families.h"
#include "teams.cuh"

/* A point holds the coefficients, a predictor at a time, and then the log of any scale. */
SGMC_INLINE int n_coefficients(const Regression &model) { return (int)(model.predictors * model.X.columns); }
SGMC_INLINE bool has_scale(const Regression &model) { return model.scale_prior.loc; }
SGMC_INLINE int n_parameters(const Regression &model) { return n_coefficients(model) + has_scale(model); }

SGMC_INLINE sgmc_shape shape_at(const Regression &model, const real *x)
{
    return has_scale(model) ? sgmc_shape_at(x[n_coefficients(model)], (real)model.df) : sgmc_shape{0, 0, 1};
}

/* What a row has besides X. */
struct Response {
    real y, offset, weight;
};

/* The weight includes the row's `factor` in a batch. */
SGMC_INLINE Response response_of(const Regression &model, int64_t row, real factor)
{
    return {__ldg(model.y + row), model.offset ? __ldg(model.offset + row) : 0,
            model.weights ? factor * __ldg(model.weights + row) : factor};
}

/* One thread's rows. Predictor k stands at [k * WARP] behind each pointer. */
struct Scores {
    const Regression &model;
    real *eta;     // with a control variate: at its centre
    real *move;    // with a control variate: from its centre to the position
    real *score;
    sgmc_shape shape, centre_shape;
    double value, scale_score;   // running sums

    SGMC_METHOD Scores(Block &team, const Regression &model) : model(model)
    {
        const int each = predictors() * WARP;
        eta = team.take<real>(team.warps * 3 * each) + team.warp * 3 * each + team.lane;
        move = eta + each;
        score = move + each;
        centre_shape = order() ? shape_at(model, model.expansion.centre) : sgmc_shape{0, 0, 1};
    }

    /* Copies of these would take registers, which the resident kernel has to spill. */
    SGMC_METHOD int family() const { return (int)model.family; }
    SGMC_METHOD int predictors() const { return (int)model.predictors; }
    SGMC_METHOD int order() const { return (int)model.expansion.order; }   // 0: no control variate

    /* Begins the sums at a point. */
    SGMC_METHOD void start(const real *x)
    {
        shape = shape_at(model, x);
        value = scale_score = 0;
    }

    SGMC_METHOD void add_row(const Response &response)
    {
        const real y = response.y, weight = response.weight;
        *eta += response.offset;
        if (family() == SGMC_SOFTMAX) return add_softmax_row((int)y, weight);
        const real shift = order() ? *move : 0, second = order() == 2;
        sgmc_terms t = terms(family(), y, *eta + shift, shape);
        if (order())
            t = sgmc_less_taylor(t, terms(family(), y, *eta, centre_shape), second * shift,
                                 sgmc_scale_move_of(family(), order(), shape, centre_shape));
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
        for (int k = 0; k < predictors() * WARP; k += WARP) f(k);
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
        each_class([&](int k) { score[k] = eta[k] + (order() ? move[k] : 0); });
        const real log_total = softmax(score);
        if (!order()) {
            const int own = (label - 1) * WARP;
            each_class([&](int k) { score[k] = weight * ((k == own ? 1 : 0) - score[k]); });
            value += weight * ((label ? eta[own] : 0) - log_total);
            return;
        }
        softmax(eta);
        const real second = order() == 2;
        real mean_move = 0;
        each_class([&](int k) { mean_move += eta[k] * move[k]; });
        each_class([&](int k) {
            score[k] = weight * (eta[k] * (1 + second * (move[k] - mean_move)) - score[k]);
        });
    }
};
