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
    const real *x = request.points + team.chain * n_parameters(model), *centre = model.expansion.centre;
    uint64_t *totals = sums.fixed + team.chain * n_coefficients(model);
    if (!adds) {
        each_of(team, n_coefficients(model), [&](int j) { totals[j] = 0; });
        begin_couplings(team, model, sums, x);
    }
    const double unit = adds ? fixed_unit(team, sums) : 1, units = 1 / unit;
    if (!isfinite(unit)) return;

    ScoredRows rows(team, model, request.key, request.series ? 0 : (uint32_t)team.chain);
    auto coefficients = [&](int64_t first, bool of_move) {
        if (of_move) return Offset{x + first, centre + first};
        return Offset{(centre ? centre : x) + first, nullptr};
    };
    double magnitude = 0;
    auto measure_or_add = [&](int64_t first, const real *score) {
        magnitude += sgmc_abs(score[team.lane]);
        if (!adds) return;
        rows.tile.each_term(score, [&](int column, double term) {
            const double in_units = term * __ldg(sums.factors + column) * units;
            atomicAdd(totals + first + column, (uint64_t)llrint(in_units));
        });
    };
    rows.each_tile(x, index + (request.series ? team.chain : 0), coefficients, measure_or_add);
    if (adds) return;
    keep_row_sum(team, sums, VALUE, rows.scores.value, false);
    keep_row_sum(team, sums, SCALE_SCORE, rows.scores.scale_score, false);
    keep_row_sum(team, sums, MAGNITUDE, magnitude, false);
}
