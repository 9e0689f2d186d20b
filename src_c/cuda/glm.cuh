/* The gradient of every regression family, as in targets/glm.h. Warps take 32 rows at a time.
 * Where blocks share a chain, each gives the terms of its own rows, and the first adds the rest. */
#pragma once

#include "design.cuh"
#include "priors.h"
#include "scores.cuh"

struct Glm {
    typedef Block Team;

    Block &team;
    const Regression &model;
    const uint64_t key;
    const uint32_t chain;
    const int n_beta;
    real *move, *difference, *product;
    double *totals;   // [warp][coefficient]
    Tile tile;
    Scores scores;

    SGMC_METHOD Glm(Block &team, const Regression &model, uint64_t key, uint32_t chain)
        : team(team), model(model), key(key), chain(chain),
          n_beta((int)(model.predictors * model.X.columns)), tile{model.X, team.lane, nullptr, 0}
    {
        move = team.vector(), difference = team.vector(), product = team.vector();
        totals = team.take<double>((int64_t)team.warps * n_beta);
        tile.starts = team.take<int64_t>(team.warps * 2 * WARP) + team.warp * 2 * WARP;
        const int each = (int)model.predictors * WARP;
        scores.eta = team.take<real>(team.warps * 3 * each) + team.warp * 3 * each + team.lane;
        scores.move = scores.eta + each;
        scores.score = scores.move + each;
        scores.family = (int)model.family;
        scores.predictors = (int)model.predictors;
        scores.order = (int)model.expansion.order;
        scores.shape = scores.centre_shape = sgmc_shape{0, 0, 1};
        if (has_scale() && scores.order)
            scores.centre_shape = sgmc_shape_at(model.expansion.centre[n_beta], (real)model.df);
    }

    SGMC_METHOD bool is_random() const { return model.batches.size; }
    SGMC_METHOD bool has_scale() const { return model.scale_prior.loc; }

    SGMC_METHOD void evaluate(const real *x, real *g, int64_t index, bool wanted, double &density)
    {
        const Expansion &expansion = model.expansion;
        if (scores.order) team.each([&](int j) { move[j] = x[j] - expansion.centre[j]; });
        double *total = totals + (int64_t)team.warp * n_beta;
        for (int j = team.lane; j < n_beta; j += WARP) total[j] = 0;
        __syncthreads();   // x is whole
        if (has_scale()) scores.shape = sgmc_shape_at(x[n_beta], (real)model.df);
        sum_rows(scores.order ? expansion.centre : x, index, total);
        __syncthreads();   // every warp has its totals

        team.each(n_beta, [&](int j) {
            double sum = 0;
            _Pragma("unroll 1")
            for (int w = 0; w < team.warps; w++) sum += totals[(int64_t)w * n_beta + j];
            g[j] = (real)sum;
        });
        double value = scores.value;
        if (has_scale()) {
            const double score = team.sum(scores.scale_score);
            if (n_beta % blockDim.x == threadIdx.x)
                g[n_beta] = (real)(team.part ? score : score + scale_prior(wanted, value));
        }
        if (team.part == 0) {
            add_prior(x, g, wanted, value);
            if (scores.order) add_expansion(g);
        }
        if (wanted) density = team.sum(value);
        __syncthreads();   // the totals may be cleared
    }

private:
    /* As sgmc_add_expansion. One thread owns the scale's place in `g` and `move`. */
    SGMC_METHOD void add_expansion(real *g)
    {
        const Expansion &expansion = model.expansion;
        const bool owns_scale = has_scale() && n_beta % blockDim.x == threadIdx.x;
        const sgmc_scale_move s =
            sgmc_scale_move_of(scores.family, scores.order, scores.shape, scores.centre_shape);
        real rest = 0;
        team.each(n_beta, [&](int j) { g[j] += expansion.gradient[j]; });
        if (owns_scale) move[n_beta] = s.move, rest = g[n_beta], g[n_beta] = 0;
        team.add_linear(expansion.hessian, g, move);
        if (owns_scale)
            g[n_beta] = rest + sgmc_expanded_scale_score(s, expansion.gradient[n_beta], g[n_beta]);
    }

    SGMC_METHOD void sum_rows(const real *beta, int64_t index, double *total)
    {
        const Batches &batches = model.batches;
        const int64_t n_rows = model.X.n_rows, count = batches.size ? batches.size : n_rows;
        const int64_t columns = model.X.columns;
        const real even_scale = (real)((double)n_rows / count);
        const int64_t stride = (int64_t)team.parts * blockDim.x;
        scores.value = scores.scale_score = 0;
        _Pragma("unroll 1")
        for (int64_t start = team.part * blockDim.x + team.warp * WARP; start < count; start += stride) {
            const int n = count - start < WARP ? (int)(count - start) : WARP;
            int64_t row = start + (team.lane < n ? team.lane : 0);
            real weight = even_scale;
            if (batches.size) row = draw_row(batches, n_rows, key, chain, index, row, weight);
            if (model.weights) weight *= __ldg(model.weights + row);
            const real y = __ldg(model.y + row), offset = model.offset ? __ldg(model.offset + row) : 0;
            tile.open(row, n);

            /* The predictors of the move follow those of beta, so one loop makes both. */
            const int K = scores.predictors;
            _Pragma("unroll 1")
            for (int k = 0; k < (scores.order ? 2 * K : K); k++)
                scores.eta[k * WARP] = tile.predict(k < K ? beta + k * columns : move + (k - K) * columns);
            *scores.eta += offset;
            if (team.lane < n)
                scores.add_row(y, weight);
            else
                for (int k = 0; k < K; k++) scores.score[k * WARP] = 0;
            __syncwarp();   // the scores are whole

            _Pragma("unroll 1")
            for (int k = 0; k < K; k++)
                tile.accumulate(scores.score - team.lane + k * WARP, total + k * columns);
            __syncwarp();   // the tile may be replaced
        }
    }

    /* The derivative of one independent term. Its log density is added to `value`, if wanted. */
    SGMC_INLINE real prior_term(const Prior &prior, int j, real x, bool wanted, double &value)
    {
        const real inverse = prior.inverse_scale[j], loc = prior.loc[j], df = prior.df[j];
        if (wanted) value += sgmc_prior_value((int)prior.kind, ((double)x - loc) * inverse, df);
        return inverse * sgmc_prior_gradient((int)prior.kind, (x - loc) * inverse, df);
    }

    /* The prior is on exp(s), so the chain rule and the Jacobian apply. */
    SGMC_METHOD real scale_prior(bool wanted, double &value) const
    {
        const Prior &prior = model.scale_prior;
        const real scale = (real)(1 / scores.shape.inverse);
        real by_scale = prior_term(prior, 0, scale, wanted, value);
        if (prior.coupling.right) {
            const real gap = scale - prior.loc[0];
            const real coupled = gap * prior.coupling.left[0] * prior.coupling.right[0];
            by_scale -= coupled;
            value -= .5 * coupled * gap;
        }
        value += scores.shape.s;
        return by_scale * scale + 1;
    }

    SGMC_METHOD void add_prior(const real *x, real *g, bool wanted, double &value)
    {
        const Prior &prior = model.prior;
        team.each(n_beta, [&](int j) {
            g[j] += prior_term(prior, j, x[j], wanted, value);
            difference[j] = x[j] - prior.loc[j];
            product[j] = 0;
        });
        if (!prior.coupling.right) return;
        team.add_linear(prior.coupling, product, difference, n_beta);
        team.each(n_beta, [&](int j) {
            g[j] -= product[j];
            value -= .5 * product[j] * difference[j];
        });
    }
};
