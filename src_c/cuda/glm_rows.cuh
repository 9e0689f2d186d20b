/* The scores of the rows in a regression's batch, or of all its rows. Warps take 32 at a time. */
#pragma once

#include "design.cuh"
#include "scores.cuh"

struct ScoredRows {
    Block &team;
    const Regression &model;
    const uint64_t key;
    const uint32_t chain;
    Tile tile;
    Scores scores;

    SGMC_METHOD ScoredRows(Block &team, const Regression &model, uint64_t key, uint32_t chain)
        : team(team), model(model), key(key), chain(chain), tile{model.X, team.lane, nullptr, 0},
          scores(team, model)
    {
        tile.starts = team.take<int64_t>(team.warps * 2 * WARP) + team.warp * 2 * WARP;
    }

    /* Calls use(first, the 32 scores of `tile`) for each of this warp's tiles, and for each predictor,
     * whose coefficients begin at `first`. coefficients(first, of_move) gives those of x or, with a
     * control variate, those of its centre or of the move from there to x. */
    template <class C, class F> SGMC_METHOD void each_tile(const real *x, int64_t index, C coefficients, F use)
    {
        const Batches &batches = model.batches;
        const int64_t n_rows = model.X.n_rows, count = batches.size ? batches.size : n_rows;
        const int64_t columns = model.X.columns;
        const real even_scale = (real)((double)n_rows / count);
        const int64_t stride = (int64_t)team.parts * blockDim.x;
        scores.start(x);
        _Pragma("unroll 1")
        for (int64_t start = team.part * blockDim.x + team.warp * WARP; start < count; start += stride) {
            const int n = count - start < WARP ? (int)(count - start) : WARP;
            int64_t row = start + (team.lane < n ? team.lane : 0);
            real weight = even_scale;
            if (batches.size) row = draw_row(batches, n_rows, key, chain, index, row, weight);
            const Response response = response_of(model, row, weight);
            tile.open(row, n);

            /* The predictors of the move follow the others, so one loop makes both. */
            const int K = scores.predictors();
            _Pragma("unroll 1")
            for (int k = 0; k < (scores.order() ? 2 * K : K); k++)
                scores.eta[k * WARP] = tile.predict(coefficients((k < K ? k : k - K) * columns, k >= K));
            if (team.lane < n)
                scores.add_row(response);
            else
                for (int k = 0; k < K; k++) scores.score[k * WARP] = 0;
            __syncwarp();   // the scores are whole

            _Pragma("unroll 1")
            for (int k = 0; k < K; k++) use(k * columns, scores.score - team.lane + k * WARP);
            __syncwarp();   // the tile may be replaced
        }
    }
};
