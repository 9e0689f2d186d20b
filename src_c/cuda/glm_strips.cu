/* Adds up, in float64, the products of each strip of a regression's rows with its scores. */
#include "glm_sums.cuh"

/* The layout's one "chain" is all of the totals, copy after copy. The `count` terms are laid out as
 * they are, with a strip for a copy, so copy c gets strips c, c + copies and so on. */
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
glm_strips(const Layout layout, const Sums sums, const real *terms, const int64_t count, const int64_t adds)
{
    Grid team(layout);
    team.each([&](int j) {
        double total = adds ? sums.floating[j] : 0;
        _Pragma("unroll 4")
        for (int64_t k = j; k < count; k += team.dim) total += __ldg(terms + k);
        sums.floating[j] = total;
    });
}
