/* From the sums over a regression's rows to its gradient, with the prior and any control variate. */
#include "glm_priors.cuh"
#include "glm_sums.cuh"

/* `by_prior` is the prior's coupling applied to the differences, and `by_hessian` the Hessian's part
 * off its diagonal applied to the moves. Either may be null. The gradient comes in one part, and the
 * log density in a part for each block. */
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
glm_close(const Layout layout, const Request request, const Regression model, const Sums sums,
          const real *by_prior, const real *by_hessian)
{
    Grid team(layout);
    const Expansion &expansion = model.expansion;
    const int n_beta = n_coefficients(model);
    const int64_t own = team.chain * team.dim, own_beta = team.chain * n_beta;
    const real *x = request.points + own;
    const bool wanted = request.density;
    const double unit = sums.fixed ? fixed_unit(team, sums) : 0;
    const double scale_score = has_scale(model) ? row_sum(team, sums, SCALE_SCORE) : 0;

    auto of_rows = [&](int j) {
        if (sums.fixed)
            return (int64_t)sums.fixed[own_beta + j] * unit / sums.factors[j % (int)model.X.columns];
        double total = 0;
        _Pragma("unroll 4")
        for (int c = 0; c < sums.copies; c++) total += sums.floating[c * layout.chains * n_beta + own_beta + j];
        return total;
    };
    auto hessian_times_move = [&](int j) {
        const real *diagonal = expansion.hessian.diagonal, rest = by_hessian ? by_hessian[own + j] : 0;
        return diagonal ? sgmc_fma(diagonal[j], sums.move[own + j], rest) : rest;
    };
    double value = 0;
    team.each([&](int j) {
        real g;
        if (j < n_beta) {
            g = (real)of_rows(j) + prior_term(model.prior, j, x[j], wanted, value);
            if (by_prior) g += coupled_term(sums.difference[own_beta + j], by_prior[own_beta + j], value);
            if (expansion.order) g += expansion.gradient[j] + hessian_times_move(j);
        } else {
            g = (real)(scale_score + scale_prior(model, shape_at(model, x), wanted, value));
            if (expansion.order)
                g += sgmc_expanded_scale_score(scale_move(model, x), expansion.gradient[j],
                                               hessian_times_move(j));
        }
        request.gradient[own + j] = g;
    });
    if (!wanted) return;
    value = team.sum(value);
    if (team.part == 0) value += row_sum(team, sums, VALUE);
    if (threadIdx.x == 0) request.density[blockIdx.x] = value;
}
