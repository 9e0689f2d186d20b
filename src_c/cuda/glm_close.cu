/* From the sums over a regression's rows to its gradient, with the prior and any control variate. */
#include "glm_priors.cuh"
#include "glm_sums.cuh"

/* The gradient comes in one part, and the log density in a part for each block. */
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
glm_close(const Layout layout, const Request request, const Regression model, const Sums sums,
          const real *prior_by_cublas, const real *hessian_by_cublas)
{
    __shared__ real inner[2][MOST_RANK];
    Grid team(layout);
    const Prior &prior = model.prior;
    const Expansion &expansion = model.expansion;
    const int n_beta = n_coefficients(model);
    const Coupled by_prior(team, sums.prior, sums.parts, prior.coupling, n_beta, prior_by_cublas, inner[0]);
    const Coupled by_hessian(team, sums.hessian, sums.parts, expansion.hessian, team.dim, hessian_by_cublas,
                             inner[1]);
    __syncthreads();   // `inner` is whole

    const double unit = sums.fixed ? fixed_unit(team, sums) : 0;
    auto of_rows = [&](int j) {
        const int64_t own = team.chain * n_beta + j;
        if (sums.fixed) return (int64_t)sums.fixed[own] * unit / sums.factors[j % (int)model.X.columns];
        double total = 0;
        _Pragma("unroll 4")
        for (int c = 0; c < sums.copies; c++) total += sums.floating[c * layout.chains * n_beta + own];
        return total;
    };
    const real *x = request.points + team.chain * team.dim;
    const Move move(model, x);
    auto hessian_times_move = [&](int j) {
        const real *diagonal = expansion.hessian.diagonal;
        return diagonal ? sgmc_fma(diagonal[j], move[j], by_hessian[j]) : by_hessian[j];
    };

    const bool wanted = request.density;
    const double scale_score = has_scale(model) ? row_sum(team, sums, SCALE_SCORE) : 0;
    double value = 0;
    team.each([&](int j) {
        real g;
        if (j < n_beta) {
            g = (real)of_rows(j) + prior_term(prior, j, x[j], wanted, value);
            if (prior.coupling.right) g += coupled_term(x[j] - prior.loc[j], by_prior[j], value);
            if (expansion.order) g += expansion.gradient[j] + hessian_times_move(j);
        } else {
            g = (real)(scale_score + scale_prior(model, shape_at(model, x), wanted, value));
            if (expansion.order)
                g += sgmc_expanded_scale_score(move.scale, expansion.gradient[j], hessian_times_move(j));
        }
        request.gradient[team.chain * team.dim + j] = g;
    });
    if (!wanted) return;
    value = team.sum(value);
    if (team.part == 0) value += row_sum(team, sums, VALUE);
    if (threadIdx.x == 0) request.density[blockIdx.x] = value;
}
