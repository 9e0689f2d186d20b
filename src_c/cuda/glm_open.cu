/* The work on each coordinate that comes before a regression's rows. */
#include "glm_sums.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
glm_open(const Layout layout, const Request request, const Regression model, const Sums sums)
{
    Grid team(layout);
    const int n_beta = n_coefficients(model);
    const real *x = request.points + team.chain * team.dim;
    team.each([&](int j) {
        real *move = sums.move + team.chain * team.dim;
        if (j == n_beta) {
            if (sums.move) move[j] = scale_move(model, x).move;
            return;
        }
        const real own = x[j];
        if (sums.move) move[j] = own - __ldg(model.expansion.centre + j);
        if (sums.difference) sums.difference[team.chain * n_beta + j] = own - __ldg(model.prior.loc + j);
        if (sums.fixed) sums.fixed[team.chain * n_beta + j] = 0;
    });
}
