/* The gradient of every regression family, as in targets/glm.h, by a block that holds all of it.
 * Where blocks share a chain, each gives the terms of its own rows, and the first adds the rest. */
#pragma once

#include "glm_priors.cuh"
#include "glm_rows.cuh"

struct Glm : ScoredRows {
    typedef Block Team;

    const int n_beta;
    real *move, *difference, *product;
    double *totals;   // [warp][coefficient]

    SGMC_METHOD Glm(Block &team, const Regression &model, uint64_t key, uint32_t chain)
        : ScoredRows(team, model, key, chain), n_beta(n_coefficients(model))
    {
        move = team.vector(), difference = team.vector(), product = team.vector();
        totals = team.take<double>((int64_t)team.warps * n_beta);
    }

    SGMC_METHOD bool is_random() const { return model.batches.size; }

    SGMC_METHOD void evaluate(const real *x, real *g, int64_t index, bool wanted, double &density)
    {
        const Expansion &expansion = model.expansion;
        if (scores.order()) team.each([&](int j) { move[j] = x[j] - expansion.centre[j]; });
        double *total = totals + (int64_t)team.warp * n_beta;
        for (int j = team.lane; j < n_beta; j += WARP) total[j] = 0;
        __syncthreads();   // x is whole
        const real *beta = scores.order() ? expansion.centre : x;
        each_tile(x, index, [&](int64_t first, bool of_move) { return (of_move ? move : beta) + first; },
                  [&](int64_t first, const real *score) { tile.accumulate(score, total + first); });
        __syncthreads();   // every warp has its totals

        team.each(n_beta, [&](int j) {
            double sum = 0;
            _Pragma("unroll 1")
            for (int w = 0; w < team.warps; w++) sum += totals[(int64_t)w * n_beta + j];
            g[j] = (real)sum;
        });
        double value = scores.value;
        if (has_scale(model)) {
            const double score = team.sum(scores.scale_score);
            if (n_beta % blockDim.x == threadIdx.x)
                g[n_beta] = (real)(score + (team.part ? 0 : scale_prior(model, scores.shape, wanted, value)));
        }
        if (team.part == 0) {
            add_prior(x, g, wanted, value);
            if (scores.order()) add_expansion(g);
        }
        if (wanted) density = team.sum(value);
        __syncthreads();   // the totals may be cleared
    }

private:
    /* As sgmc_add_expansion. One thread owns the scale's place in `g` and `move`. */
    SGMC_METHOD void add_expansion(real *g)
    {
        const Expansion &expansion = model.expansion;
        const bool owns_scale = has_scale(model) && n_beta % blockDim.x == threadIdx.x;
        const sgmc_scale_move s =
            sgmc_scale_move_of(scores.family(), scores.order(), scores.shape, scores.centre_shape);
        real rest = 0;
        team.each(n_beta, [&](int j) { g[j] += expansion.gradient[j]; });
        if (owns_scale) move[n_beta] = s.move, rest = g[n_beta], g[n_beta] = 0;
        team.add_linear(expansion.hessian, g, move);
        if (owns_scale)
            g[n_beta] = rest + sgmc_expanded_scale_score(s, expansion.gradient[n_beta], g[n_beta]);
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
        team.each(n_beta, [&](int j) { g[j] += coupled_term(difference[j], product[j], value); });
    }
};
