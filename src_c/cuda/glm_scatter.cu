/* The rows of a sparse regression, which add their terms to one vector of totals for each point.
 *
 * The totals are integers, so the order of the atomic additions changes no bit. Their unit depends on
 * all the scores, so one launch measures those, and a second, which `adds`, computes them again. That
 * takes no memory for each row, and a minibatch is still in cache. */
#include "glm_rows.cuh"
#include "glm_sums.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS, Block::BLOCKS_AT_ONCE)
glm_scatter(const Layout layout, const Request request, const Regression model, const Sums sums,
            const int64_t index, const int64_t adds)
{
    Block team(layout);
    ScoredRows rows(team, model, request.key, request.series ? 0 : (uint32_t)team.chain);
    const int n_beta = n_coefficients(model);
    const int64_t own = team.chain * (n_beta + has_scale(model));
    const double unit = adds ? fixed_unit(team, sums) : 1, units = 1 / unit;
    if (!isfinite(unit)) return;

    double magnitude = 0;
    auto measure_or_add = [&](const real *score, int64_t first) {
        magnitude += sgmc_abs(score[team.lane]);
        if (!adds) return;
        uint64_t *totals = sums.fixed + team.chain * n_beta + first;
        rows.tile.each_term(score, [&](int column, double term) {
            atomicAdd(totals + column, (uint64_t)llrint(term * __ldg(sums.factors + column) * units));
        });
    };
    const int64_t number = index + (request.series ? team.chain : 0);
    rows.each_tile(request.points + own, sums.move + own, number, measure_or_add);
    if (adds) return;
    keep_row_sum(team, sums, VALUE, rows.scores.value, false);
    keep_row_sum(team, sums, SCALE_SCORE, rows.scores.scale_score, false);
    keep_row_sum(team, sums, MAGNITUDE, magnitude, false);
}
